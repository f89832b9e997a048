"""Modules that override `state_dict` or `_load_from_state_dict`, below the top of a model."""

import copy
import io
import itertools
import pickle
import random

import pytest

import nove
from nove import nn, optim
from nove.store.files.layout import read_manifest
from tests.train.runs import bits


def build(lib=nove, width=2):
    class Annealed(lib.nn.Linear):
        """It has a plain number, a buffer that grows, and a value derived from its weight."""

        _version = 3

        def __init__(self):
            super().__init__(2, 2)
            self.temperature, self.total = 1.0, None
            self.register_buffer("seen", lib.zeros(0))

        def forward(self, x):
            if self.training:
                self.temperature *= 0.75
                self.seen = lib.cat([self.seen, x.detach().sum()[None]])
            return super().forward(x) / self.temperature

        def state_dict(self, *args, **kwargs):
            state = super().state_dict(*args, **kwargs)
            state[kwargs.get("prefix", "") + "temperature"] = lib.tensor(self.temperature)
            return state

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            self.temperature = state.pop(prefix + "temperature").item()
            self.seen = lib.zeros_like(state[prefix + "seen"])
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            self.total = self.weight.sum().item()
            self.version = metadata.get("version")

    layers = lib.nn.Linear(2, 2), lib.nn.Sequential(Annealed()), lib.nn.Linear(2, width)
    return lib.nn.Sequential(*layers)


def used(model, lib=nove):
    model(lib.ones(2))
    return model


def everything(model):
    layer = model[1][0]
    return bits(model), layer.total, [id(tensor) for tensor in model.store.state_dict().values()]


def test_a_childs_overrides_are_called(device):
    old, new, calls, file = used(build()), build().to(device), [], io.BytesIO()
    new.store.register_load_hook(lambda path, store: calls.append(path))
    nove.save(old.state_dict(), file)
    state = nove.load(io.BytesIO(file.getvalue()))
    assert new.load_state_dict(state) == ([], [])
    assert bits(new) == bits(old) == bits(state)
    layer = new[1][0]
    assert (layer.temperature, layer.version, calls) == (0.75, 3, ["model"])
    assert layer.total == pytest.approx(old[1][0].weight.sum().item())


@pytest.mark.parity
def test_the_keys_and_the_reports_are_pytorchs():
    import torch

    def report(lib):
        state = used(build(lib), lib).state_dict()
        keys = list(state)
        state["1.0.odd"] = state["3.x"] = state.pop("1.0.bias")
        result = (model := build(lib)).load_state_dict(state, strict=False)
        return keys, result[0], sorted(result[1]), model[1][0].version

    assert report(nove) == report(torch)


SPOILERS = {
    r"wrong shape +2\.bias": lambda state: state.update({"2.bias": nove.ones(5)}),
    r"missing +2\.bias": lambda state: state.pop("2.bias"),
    r"unexpected +1\.0\.odd": lambda state: state.update({"1.0.odd": nove.ones(1)}),
    r"'1\.0\.seen'": lambda state: state.pop("1.0.seen"),
}


@pytest.mark.parametrize("message", SPOILERS)
def test_a_load_that_fails_changes_nothing(message):
    state, model = used(build()).state_dict(), build()
    before = everything(model)
    SPOILERS[message](state)
    with pytest.raises((nove.MismatchError, KeyError), match=message):
        model.load_state_dict(state)
    assert everything(model) == before


def test_an_override_may_refuse_or_forgive():
    class Lenient(nn.Linear):
        def _load_from_state_dict(self, state, prefix, metadata, strict, missing, extra, errors):
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, extra, errors)
            missing[:] = [key for key in missing if key != prefix + "bias"]
            if self.weight.isnan().any():
                errors.append("The weight is NaN.")

    model = nn.Sequential(Lenient(1, 1))
    model.load_state_dict({"0.weight": nove.ones(1, 1)})
    with pytest.raises(nove.MismatchError, match="The weight is NaN"):
        model.load_state_dict({"0.weight": nove.full((1, 1), float("nan"))})
    with pytest.raises(nove.MismatchError, match="No name is on both sides"):
        nn.Sequential(Lenient(1, 1, bias=False)).load_state_dict({}, strict=False)
    assert model[0].weight.item() == 1


def test_ties_hold_across_modules():
    model = build()
    model[2].weight = model[0].weight
    state = copy.deepcopy(model.state_dict())
    state["2.weight"] = nove.ones(2, 2)
    with pytest.raises(nove.MismatchError, match=r"tied +2\.weight"):
        model.load_state_dict(state)
    del state["0.weight"]
    assert model.load_state_dict(state) == ([], [])
    assert model[0].weight.tolist() == [[1, 1], [1, 1]]


def test_an_entry_that_cannot_reach_the_parent_is_named():
    class Detached(nn.Module):
        def state_dict(self, **options):
            return {**super().state_dict(**options), "count": 1}

    with pytest.warns(UserWarning, match="Detached.state_dict returned 'count'"):
        nn.Sequential(Detached()).state_dict()


@pytest.mark.parametrize("options", [{}, {"trainable_only": True}], ids=str)
@pytest.mark.parametrize("wrap", [lambda model: model, nn.parallel.DistributedDataParallel])
def test_a_checkpoint_keeps_their_entries(tmp_path, wrap, options):
    old = build()
    old.store.freeze("0")
    new, misfit = copy.deepcopy(old), build(width=3)
    with nove.Checkpointer(tmp_path, {"model": wrap(old)}, **options) as checkpoints:
        used(old)
        folder = checkpoints.save(1, wait=False)
    nove.Checkpointer(tmp_path, {"model": wrap(new)}).restore()
    assert bits(wrap(new)) == bits(old)
    assert (new[1][0].temperature, new[1][0].version) == (0.75, 3)
    assert not new[0].weight.requires_grad
    assert read_manifest(folder).kinds == {"model": "module"}
    assert old.store.load(folder).unexpected == []  # it is still a store's file
    before = everything(misfit)
    with pytest.raises(nove.MismatchError):
        nove.Checkpointer(tmp_path, {"model": misfit}).restore()
    assert everything(misfit) == before


def test_they_are_undone_when_another_value_refuses(tmp_path):
    def state(model, kind):
        return {"model": model, "optimizer": kind(model.parameters())}

    with nove.Checkpointer(tmp_path, state(used(build()), optim.SGD)) as checkpoints:
        checkpoints.save(1)
    before = everything(model := build())
    with pytest.raises(nove.MismatchError, match="another kind of optimizer"):
        nove.Checkpointer(tmp_path, state(model, optim.Adam)).restore()
    assert everything(model) == before


def test_the_top_modules_own_pair_of_methods_is_called(tmp_path):
    class Seeded(nn.Linear):
        def state_dict(self):
            return {"net": super().state_dict(), "random": self.random.getstate()}

        def load_state_dict(self, state):
            self.random.setstate(state["random"])
            super().load_state_dict(state["net"])

    old, new = Seeded(1, 1), Seeded(1, 1)
    old.random, new.random = random.Random(1), random.Random(2)
    with nove.Checkpointer(tmp_path, {"model": old}) as checkpoints:
        checkpoints.save(1)
    nove.Checkpointer(tmp_path, {"model": new}).restore()
    assert bits(new) == bits(old)


def test_an_entry_that_nothing_would_load_is_refused(tmp_path):
    class Counting(nn.Module):
        def state_dict(self, *, destination, prefix, keep_vars):
            destination[prefix + "calls"] = 3

    with pytest.raises(nove.errors.DTypeError, match=r"'1\.calls'.*_load_from_state_dict"):
        nove.Checkpointer(tmp_path, {"model": nn.Sequential(nn.Linear(1, 1), Counting())})


def test_a_checkpoint_of_the_tensors_alone_is_restored_with_a_warning(tmp_path):
    old, new = build(), build()
    with nove.Checkpointer(tmp_path, {"model": old.store}) as checkpoints:
        checkpoints.save(1)
    with pytest.warns(UserWarning, match="holds only tensors"):
        nove.Checkpointer(tmp_path, {"model": new}).restore()
    assert bits(new.store) == bits(old.store)


def test_a_trainer_resumes_with_them(tmp_path):
    def fit(folder, epochs):
        nove.manual_seed(0)
        model = build()
        optimizer = optim.SGD(model.parameters(), 0.01)
        trainer = nove.Trainer(model, optimizer, nn.MSELoss(), folder=folder, progress=False)
        trainer.fit([(nove.ones(1, 2), nove.zeros(1, 2))], epochs=epochs)
        return bits(model)

    fit(tmp_path / "stopped", 2)
    assert fit(tmp_path / "stopped", 4) == fit(tmp_path / "whole", 4)


class Counted(nn.Linear):
    """Keeps a number in its state_dict by hooks alone."""

    def __init__(self, count):
        super().__init__(2, 2)
        self.count = count
        self.register_state_dict_post_hook(Counted.save_count)
        self.register_load_state_dict_pre_hook(Counted.load_count)

    def save_count(self, state, prefix, metadata):
        state[prefix + "count"] = self.count

    def load_count(self, state, prefix, *others):
        self.count = state.pop(prefix + "count")


def test_what_hooks_add_is_loaded_and_restored(tmp_path):
    first, second, third = (nn.Sequential(Counted(count)) for count in (1, 2, 3))
    second.load_state_dict(first.state_dict())
    with nove.Checkpointer(tmp_path, {"model": first}) as checkpoints:
        checkpoints.save(1)
    nove.Checkpointer(tmp_path, {"model": third}).restore()
    for model in second, third, copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
        assert model.state_dict()["0.count"] == 1 and model[0].weight.equal(first[0].weight)


def test_hooks_run_in_pytorchs_order_and_may_excuse_keys():
    model, seen = nn.Sequential(nn.Linear(2, 2)), []
    for name, module in ("outer", model), ("inner", model[0]):
        for call, time in itertools.product(["state_dict", "load_state_dict"], ["pre", "post"]):
            register = getattr(module, f"register_{call}_{time}_hook")
            register(lambda *_, note=f"{name} {time}": seen.append(note))
    state = model.state_dict()
    model._register_load_state_dict_pre_hook(lambda state, *_: state.pop("0.bias"))
    with model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.clear()):
        assert model.load_state_dict(state) == ([], [])
    order = ["outer pre", "inner pre", "inner post", "outer post"]
    assert seen[:4] == seen[-4:] == order and "0.bias" in state
    with pytest.raises(nove.MismatchError, match=r"0\.bias"):
        model.load_state_dict(state)


def test_a_hook_that_raises_undoes_the_load():
    model, other = nn.Sequential(Counted(1)), nn.Sequential(Counted(2))
    before = model[0].weight.clone()
    model.register_load_state_dict_post_hook(lambda module, keys: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.load_state_dict(other.state_dict())
    assert model[0].count == 1 and model[0].weight.equal(before)
