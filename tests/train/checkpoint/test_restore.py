import functools
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import nove
from nove import Checkpointer, nn, optim
from nove.data.seeds import read_streams
from nove.store.files.format import digest
from tests.train.runs import advance, bits, build, flip, steps_in


def saved_run(folder, total=3, **options):
    state = build()
    with Checkpointer(folder, state, **options) as checkpoints:
        advance(state, 0, total, checkpoints.save)
    return state


@functools.cache
def undisturbed(device):
    state = build(0, device)
    advance(state, 0, 11)
    return bits(state)


def step_all(optimizer):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    sum((param * param).sum() for param in params).backward()
    optimizer.step()


@pytest.mark.parametrize(("stop", "workers"), [(2, 0), (4, 0), (4, 2), (7, 2)])
@pytest.mark.parametrize("wait", [True, False])
def test_a_resumed_run_has_the_same_bits(tmp_path, device, stop, workers, wait):
    """Within the warm-up: in mid-epoch, and on an epoch's last batch."""
    first = build(0, device, workers)
    with Checkpointer(tmp_path, first) as checkpoints:
        assert checkpoints.restore() == 0
        advance(first, 0, 9, lambda step: step == stop and checkpoints.save(step, wait=wait))
    second = build(1, device, workers)
    assert Checkpointer(tmp_path, second).restore() == stop
    advance(second, stop, 11)
    assert bits(second) == undisturbed(device)


def test_optimizer_state_follows_names_and_keeps_its_dtype(tmp_path, device):
    def make(order):
        model = nn.ModuleDict({name: nn.Linear(3, 3) for name in order}).to(device).half()
        return {"model": model, "optimizer": optim.Adam(model.named_parameters())}

    def moments(state):
        named = state["model"].named_parameters()
        return {name: state["optimizer"].state[param] for name, param in named}

    first, second = make("ab"), make("ba")
    step_all(first["optimizer"])
    with Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(1)
    Checkpointer(tmp_path, second).restore()
    assert bits(moments(second)) == bits(moments(first))
    assert moments(second)["a.weight"]["exp_avg"].dtype is nove.float32
    assert second["optimizer"].param_groups[0]["param_names"][0] == "b.weight"


def test_unfreezing_and_added_groups_are_restored_and_undone(tmp_path):
    def make():
        model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
        model.store.freeze("0")
        return {"model": model, "optimizer": optim.Adam(model[1].parameters())}

    first, second = make(), make()
    with Checkpointer(tmp_path, first) as checkpoints:
        checkpoints.save(1)
        first["model"].store.unfreeze("0")
        first["optimizer"].add_param_group({"params": first["model"][0].parameters(), "lr": 0.5})
        step_all(first["optimizer"])
        checkpoints.save(2)
    checkpoints, norm = Checkpointer(tmp_path, second), second["model"][0]
    checkpoints.restore()
    assert bits(second) == bits(first)
    assert norm.weight.requires_grad and not norm.store.frozen
    checkpoints.restore(1)
    assert len(second["optimizer"].param_groups) == 1
    assert norm.store.frozen and not norm.weight.requires_grad


def test_an_optimizer_must_have_nameable_and_the_same_parameters(tmp_path):
    model = nn.Linear(2, 2)
    checkpoints = Checkpointer(tmp_path, {"o": optim.SGD(model.parameters())})
    with checkpoints, pytest.raises(nove.StoreError, match="Cannot name parameter 0"):
        checkpoints.save(1)
    with Checkpointer(tmp_path, {"m": model, "o": optim.SGD([model.weight])}) as checkpoints:
        checkpoints.save(1)
    with pytest.raises(nove.MismatchError) as caught:
        Checkpointer(tmp_path, {"m": model, "o": optim.SGD([model.bias])}).restore()
    assert (caught.value.missing, caught.value.unexpected) == (["m.bias"], ["m.weight"])


DAMAGE = {
    "flipped weight": lambda folder: flip(folder / "model.safetensors"),
    "flipped moment": lambda folder: flip(folder / "optimizer.safetensors"),
    "flipped manifest": lambda folder: flip(folder / "manifest.json", 25),
    "no manifest": lambda folder: (folder / "manifest.json").unlink(),
    "no file": lambda folder: (folder / "loader.safetensors").unlink(),
    "empty file": lambda folder: (folder / "scheduler.safetensors").write_bytes(b""),
    "another's file": lambda folder: build()["model"].store.save(folder),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_passed_over_and_saved_over_but_never_a_fresh_start(tmp_path, damage):
    whole = saved_run(tmp_path)
    damage(tmp_path / "step-00000003")
    state = build(1)
    with Checkpointer(tmp_path, state) as checkpoints:
        with pytest.raises(nove.CorruptFileError, match="step-00000003"):
            checkpoints.restore(3)
        with pytest.warns(UserWarning, match="step-00000003"):
            assert checkpoints.restore() == 2
        advance(state, 2, 3, checkpoints.save)
        assert checkpoints.restore() == 3
    assert bits(state) == bits(whole)
    for folder in tmp_path.glob("step-*"):
        damage(folder)
    with pytest.raises(nove.CorruptFileError, match="No good checkpoint"):
        Checkpointer(tmp_path, state).restore()
    assert bits(state) == bits(whole)


def test_any_flip_in_a_manifest_raises_or_changes_nothing(tmp_path):
    expected = bits(saved_run(tmp_path, 1)), read_streams()
    path, chance, state = tmp_path / "step-00000001/manifest.json", random.Random(0), build(1)
    size, refused = path.stat().st_size, 0
    for place in [*range(0, 300, 3), *(chance.randrange(size) for _ in range(50))]:
        flip(path, place)
        try:
            Checkpointer(tmp_path, state).restore()
            assert (bits(state), read_streams()) == expected
        except nove.StoreError:
            refused += 1
        flip(path, place)
    assert refused > 140


def test_a_misfit_is_raised_and_changes_nothing(tmp_path):
    saved_run(tmp_path)
    state = build(1)
    state["model"][3] = nn.Linear(8, 5)
    before = bits(state)
    with pytest.raises(nove.MismatchError, match=r"3\.weight"):
        Checkpointer(tmp_path, state).restore()
    with pytest.raises(nove.MismatchError, match="ema  not in the checkpoint"):
        Checkpointer(tmp_path, {**state, "ema": {}}).restore()
    assert bits(state) == before


class Fussy:
    def __init__(self, items):
        self.items = items

    def state_dict(self):
        return {"items": self.items}

    def load_state_dict(self, state):
        self.items[:] = state["items"]
        self.touched = np.random.rand()
        raise KeyError("refused")


def test_an_object_that_refuses_rolls_everything_back(tmp_path, device):
    first = {**build(), "notes": {"a": 1}, "fussy": Fussy([1])}
    with Checkpointer(tmp_path, first) as checkpoints:
        advance(first, 0, 2, checkpoints.save)

    def history(restore):
        state = {**build(1, device), "notes": {"b": 2}, "fussy": Fussy([2])}
        advance(state, 0, 1)
        if restore:
            with pytest.raises(KeyError, match="refused"):
                Checkpointer(tmp_path, state).restore()
        advance(state, 1, 6)
        return bits(state), vars(state["fussy"]), read_streams()

    assert history(True) == history(False)


def test_a_partial_restore_runs_hooks_leaves_the_streams_and_writes_nothing(tmp_path):
    whole, model, calls = saved_run(tmp_path), build(1)["model"], []
    model[0].store.register_load_hook(lambda path, store: calls.append((path, bits(store))))
    before = read_streams(), sorted(tmp_path.rglob("*"))
    assert Checkpointer(tmp_path, {"model": model}).restore() == 3
    assert (read_streams(), sorted(tmp_path.rglob("*"))) == before
    assert calls == [("model.0", bits(whole["model"][0]))]


def test_trainable_only_leaves_out_only_what_a_new_process_has(tmp_path, device):
    def make(seed):
        model = build(seed, device)["model"]
        model.store.freeze(["0", "1"])
        return model

    model = make(0)
    with Checkpointer(tmp_path, {"model": model}, trainable_only=True) as checkpoints:
        checkpoints.save(1)
        model[3].bias.data.add_(1)
        model.store.freeze("3")
        file = checkpoints.save(2) / "model.safetensors"
    assert list(nove.load(file)) == ["model.3.weight", "model.3.bias"]
    again = make(0)
    Checkpointer(tmp_path, {"model": again}).restore()
    assert bits(again) == bits(model)
    with pytest.raises(nove.MismatchError, match=r"0\.weight"):
        Checkpointer(tmp_path, {"model": make(1)}).restore()


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "golden" / "v1", tmp_path, dirs_exist_ok=True)
    model = nn.Linear(2, 1)
    optimizer = optim.SGD(model.parameters(), lr=9, momentum=0.1)
    trainer = nove.Trainer(model, optimizer, nn.MSELoss(), folder=tmp_path, progress=False)
    loader = nove.data.DataLoader([(nove.tensor([1.0, 2.0]), nove.ones(1))])
    # From zeros, the gradient is -2 x, and the rate was 0.25.
    with pytest.warns(UserWarning, match=r"lr: 9 -> 0.25\n.*momentum: 0.1 -> 0.5"):
        assert trainer.fit(loader) == [{"step": 1, "epoch": 1, "lr": 0.25, "loss": 1.0}]
    assert model.weight.tolist() == [[0.5, 1.0]]
    assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[-2.0, -4.0]]
    assert random.random() == random.Random(5).random()
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert nove.initial_seed() == 5
    assert len(trainer.fit(loader, epochs=2)) == 2 and steps_in(tmp_path) == [1, 2]
    manifest = tmp_path / "step-00000002/manifest.json"
    fields = json.loads(manifest.read_text()) | {"version": 2}
    del fields["digest"]
    manifest.write_text(json.dumps(fields | {"digest": digest(fields)}))
    with pytest.raises(nove.StoreError, match="version 2"):
        Checkpointer(tmp_path, {"model": model}).restore()


class Labelled(nn.Linear):
    labels = ()

    def state_dict(self, *args, prefix="", **kwargs):
        state = super().state_dict(*args, prefix=prefix, **kwargs)
        state[prefix + "labels"] = self.labels
        return state

    def _load_from_state_dict(self, state, prefix, *args):
        self.labels = state.pop(prefix + "labels")
        super()._load_from_state_dict(state, prefix, *args)


class Wrapper(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})
        self.inner = optim.SGD(self.param_groups, lr=9, momentum=0.5)
        self.param_groups = self.inner.param_groups


@pytest.mark.filterwarnings("ignore:.*CPU thread")
def test_the_first_checkpoints_of_the_kinds_module_and_wrapper_open(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "golden" / "kinds-1", tmp_path, dirs_exist_ok=True)
    manifest = json.loads((tmp_path / "step-00000001/manifest.json").read_text())
    assert manifest["kinds"] == {"model": "module", "optimizer": "wrapper"}
    model = nn.Sequential(Labelled(2, 1, bias=False))
    optimizer = Wrapper(model.parameters())
    with Checkpointer(tmp_path, {"model": model, "optimizer": optimizer}) as checkpoints:
        assert checkpoints.restore() == 1
    # From zeros, one step at a rate of 0.25, with a gradient of [-2, -4].
    assert (model[0].weight.tolist(), model[0].labels) == ([[0.5, 1.0]], ("cat", "dog"))
    assert optimizer.inner.state[model[0].weight]["momentum_buffer"].tolist() == [[-2.0, -4.0]]
    assert optimizer.inner.param_groups[0]["lr"] == 0.25


def test_trainable_only_keeps_a_frozen_tensor_that_changes(tmp_path):
    def make():
        return {"average": build()["model"].requires_grad_(False)}

    first, second = make(), make()
    with Checkpointer(tmp_path, first, trainable_only=True) as checkpoints:
        first["average"][0].weight.data.mul_(0.5)
        saved = nove.load(checkpoints.save(1) / "average.safetensors")
    assert "model.0.weight" in saved and "model.0.bias" not in saved
    Checkpointer(tmp_path, second).restore()
    assert bits(second) == bits(first)


def test_values_that_a_restore_would_not_reach_are_refused(tmp_path):
    class Counting(nn.Linear):
        def state_dict(self):
            return {**super().state_dict(), "calls": 3}

    model, optimizer, *_ = build().values()
    for value in model.state_dict(), optimizer.state_dict(), dict(model.named_parameters()):
        with pytest.raises(nove.errors.DTypeError, match="itself"):
            Checkpointer(tmp_path, {"a": value})
    with pytest.raises(nove.errors.DTypeError, match="buffers"):
        Checkpointer(tmp_path, {"a": Counting(1, 1)})
    assert Checkpointer(tmp_path, {"a": {"weights": model.state_dict()}}).restore() == 0


def test_a_checkpoint_is_not_taken_for_a_run(tmp_path):
    state = saved_run(tmp_path, 1)
    with pytest.raises(nove.StoreError, match=r"restore\(1\)"):
        Checkpointer(tmp_path / "step-00000001", state).restore()


def test_weights_left_in_a_pruned_folder_are_not_a_damaged_checkpoint(tmp_path):
    with Checkpointer(tmp_path, {"notes": {}}, keep=1) as checkpoints:
        export = checkpoints.save(1) / "export.safetensors"
        nove.save({"a": 1}, export)
        checkpoints.save(2)
        assert steps_in(tmp_path) == [2] and checkpoints.restore() == 2
        checkpoints.save(1)
    assert steps_in(tmp_path) == [1] and nove.load(export) == {"a": 1}


def test_going_back_drops_later_gradients_and_keeps_the_order_of_options(tmp_path):
    state = saved_run(tmp_path)
    options = list(state["optimizer"].param_groups[0])
    Checkpointer(tmp_path, state).restore(1)
    assert all(param.grad is None for param in state["model"].parameters())
    assert list(state["optimizer"].param_groups[0]) == options
