"""Loads into the meta device's tensors, `assign`, and the memory that loads take."""

import sys
import tracemalloc
import warnings
from pathlib import Path

import pytest

import nove
from nove import nn
from nove.errors import DeviceError
from nove.store.files import system
from nove.store.load import sources


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.norm, self.head = nn.Embedding(7, 4), nn.BatchNorm1d(4), nn.Linear(4, 7)
        self.head.weight = self.emb.weight

    def forward(self, ids):
        return self.head(self.norm(self.emb(ids)))


class Overriding(Net):
    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)


class Scaled(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", nove.full((7,), 2.0), persistent=False)

    def forward(self, ids):
        return super().forward(ids) * self.scale


IDS = nove.arange(5)


def on_meta(kind=Net):
    with nove.device("meta"):
        return kind()


@pytest.mark.parametrize("kind", [Net, Overriding])
@pytest.mark.parametrize(
    "load",
    [
        lambda model, saved, path: model.store.load(path),
        lambda model, saved, path: model.store.transfer(saved),
        lambda model, saved, path: model.load_state_dict(saved.state_dict()),
        lambda model, saved, path: model.load_state_dict(nove.store.open_source(saved)),
        lambda model, saved, path: model.load_state_dict(saved.snapshot(), assign=True),
        lambda model, saved, path: model.to_empty(device="cpu").store.load(path),
    ],
)
def test_a_load_fills_the_same_tensors_with_memory_of_their_own(kind, load, tmp_path):
    saved, model = Net(), on_meta(kind)
    optimizer = nove.optim.SGD(model.parameters(), 0.1)
    load(model, saved.store, saved.store.save(tmp_path))
    assert model.head.weight is model.emb.weight
    y, expected = model(IDS), saved(IDS)
    assert y.equal(expected)
    y.square().sum().backward()
    optimizer.step()
    assert not model(IDS).equal(expected) and saved(IDS).equal(expected)


def test_the_device_is_the_one_given_or_the_default_and_the_dtype_stays(device, tmp_path):
    path = Net().bfloat16().store.save(tmp_path)
    given, default = on_meta(), on_meta()
    assert "emb.weight" in given.store.load(path, device=device).cast
    with nove.device(device):
        default.store.load(path)
    with nove.device("meta"):
        (inside := Net()).store.load(path)
    for model, where in (given, device), (default, device), (inside, "cpu"):
        assert (model.emb.weight.device.type, model.emb.weight.dtype) == (where, nove.float32)


@pytest.mark.parametrize("kind", [Net, Overriding])
@pytest.mark.parametrize("assign", [False, True])
def test_a_load_that_fails_leaves_it_all_on_meta(kind, assign):
    model = on_meta(kind)
    for bad in nove.ones(8), nove.ones(7, device="meta"), nove.ones(7).long():
        with pytest.raises(nove.MismatchError, match=r"head\.bias"):
            model.load_state_dict(Net().state_dict() | {"head.bias": bad}, assign=assign)
        assert all(tensor.is_meta for tensor in model.state_dict().values())


def test_assign_takes_the_memory_dtype_and_device(device):
    state, model = Net().to(device, nove.float16).state_dict(), Net()
    model(IDS).sum().backward()
    model.norm.bias.requires_grad_(False)
    model.load_state_dict(state, assign=True)
    assert all(x.data_ptr() == state[name].data_ptr() for name, x in model.state_dict().items())
    assert [p.requires_grad for p in model.parameters()] == [True, True, False, True]
    assert all(p.grad is None and p.dtype is nove.float16 for p in model.parameters())


def test_what_is_skipped_stays_on_meta_and_cannot_be_used(device):
    model = on_meta()
    assert model.store.transfer(Net(), skip="head.bias").skipped == ["head.bias"]
    with pytest.raises(DeviceError, match="meta device has no values"):
        model(IDS)
    model.head.to_empty(device="cpu", recurse=False)
    assert model(IDS).shape == (5, 7)


@pytest.mark.parametrize("emptied", [False, True])
def test_a_buffer_that_is_not_saved_is_named(emptied, tmp_path):
    saved, model = Scaled(), on_meta(Scaled)
    path = saved.store.save(tmp_path)
    with pytest.warns(UserWarning, match="without values: scale") as caught:
        (model.to_empty(device="cpu") if emptied else model).store.load(path, device="cpu")
    assert caught[0].filename == __file__
    if emptied:
        model.scale.fill_(2)
    else:
        with pytest.raises(DeviceError):
            model(IDS)
        model.store.register_load_hook(lambda *_: setattr(model, "scale", saved.scale))
    with warnings.catch_warnings(action="error"):
        model.store.load(path)
    assert model(IDS).equal(saved(IDS))


def test_a_run_resumes_on_a_meta_model(tmp_path):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(IDS).square().sum().backward()
        optimizer.step()

    runs = [{"model": m, "optimizer": nove.optim.Adam(m.parameters())} for m in (Net(), on_meta())]
    step(**runs[0])
    with nove.Checkpointer(tmp_path, runs[0]) as checkpoints:
        checkpoints.save(1)
    with nove.Checkpointer(tmp_path, runs[1]) as checkpoints:
        checkpoints.restore()
    for run in runs:
        step(**run)
    assert runs[0]["model"].emb.weight.equal(runs[1]["model"].emb.weight)


def test_all_the_damage_is_named_although_the_load_goes_in_batches(tmp_path):
    def layers():
        return nn.ParameterList(nove.rand(4) for _ in range(3))

    path = layers().store.save(tmp_path)
    path.write_bytes(path.read_bytes()[:-48] + bytes(48))
    with pytest.raises(nove.CorruptFileError, match=r"model\.0.*model\.2"):
        on_meta(layers).store.load(path)


def large(dtype, device="cpu"):
    return nn.ParameterList(nove.rand(1024, 1024, dtype=dtype, device=device) for _ in range(8))


@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize("dtypes", [(nove.bfloat16, nove.float32), (nove.float64, nove.float32)])
def test_a_load_that_casts_holds_no_second_copy(dtypes, where, tmp_path):
    saved, model = large(dtypes[0]), large(dtypes[1], where)
    path, size = saved.store.save(tmp_path), sum(p.nbytes for p in model)
    tracemalloc.start()
    model.store.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (0.15 + (where == "meta")) * size
    assert all(a.equal(b.float()) for a, b in zip(model, saved, strict=True))


def test_an_overflow_in_the_last_piece_changes_nothing(tmp_path):
    saved, model = nn.Linear(1024, 1024), nn.Linear(1024, 1024).half()
    saved.weight.data[-1, -1], before = 1e6, model.weight.clone()
    with pytest.raises(nove.MismatchError, match="overflow"):
        model.store.load(saved.store.save(tmp_path))
    assert model.weight.equal(before)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_pages_of_a_file_are_given_back_and_other_memory_is_left_alone(tmp_path):
    def resident_kilobytes():
        entry = Path("/proc/self/smaps").read_text().partition(str(tmp_path))[2]
        return int(entry.partition("Rss:")[2].split()[0])

    saved = large(nove.bfloat16)
    source = sources.open_source(saved.store.save(tmp_path))
    assert source["model.0"].equal(saved[0]) and resident_kilobytes() >= 2048
    large(nove.float32, "meta").store.transfer(source)
    assert resident_kilobytes() == 0
    pooled = nove.ones(1 << 20) + 1
    system.release_pages(pooled.numpy())
    assert pooled.eq(2).all()
