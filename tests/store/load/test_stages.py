import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nove
from nove.backend import devices
from nove.errors import AutogradError
from nove.store import flags
from nove.store.files import store_file, writer
from nove.store.load import sources, stages
from tests.store.models import bits, classifier, store_of, tied


@pytest.mark.parametrize("max_shard_size", [None, 40])
def test_round_trip_fills_the_existing_tensors(tmp_path, device, max_shard_size):
    saved, store = classifier(device=device), classifier(device=device)
    weight = store["head.weight"]
    path = saved.save(tmp_path / "new" / "out", max_shard_size)
    for place in path, path.parent, str(path.parent / "model.safetensors"):
        assert store.load(place).loaded == list(store.state_dict())
    assert bits(store) == bits(saved)
    assert store["head.weight"] is weight and weight.device.type == device


def test_roots(tmp_path):
    saved, other = classifier(), classifier(name="other")
    path = saved["encoder"].save(tmp_path)
    assert path == tmp_path / "encoder.safetensors"
    assert set(load_file(path)) == {"encoder.weight", "encoder.bias", "encoder.steps"}
    other.load(saved.save(tmp_path))
    assert bits(other) == bits(saved)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors.*other\.safetensors"):
        other.load(tmp_path)


@pytest.mark.parametrize("name", ["model.w", "w"])
def test_another_writers_keys_lose_the_stores_name_only_if_they_must(tmp_path, name):
    save_file({"model.w": np.ones(2, "f")}, tmp_path / "model.safetensors")
    store = store_of({name: nove.zeros(2)})
    store.load(tmp_path)
    assert store[name].tolist() == [1, 1]


def test_one_error_tells_everything_and_nothing_changes(tmp_path):
    saved, store = classifier(10), classifier(3)
    saved["encoder"].remove("bias")
    saved.set_buffer("extra", nove.ones(1))
    saved["encoder"].set_buffer("steps", nove.tensor(1.0))
    before, path = bits(store), saved.save(tmp_path)
    with pytest.raises(nove.MismatchError) as caught:
        store.load(tmp_path)
    error = caught.value
    assert (error.missing, error.unexpected) == (["encoder.bias"], ["extra"])
    assert error.mismatched == ["encoder.steps", "head.weight", "head.bias"]
    for part in str(path), "file: 5 tensors, store: 5", "file (10, 4), store (3, 4)", 'skip="head"':
        assert part in str(error)
    assert bits(store) == before


@pytest.mark.parametrize(
    ("value", "saved", "held", "fits"),
    [
        (1.5, nove.bfloat16, nove.float32, True),
        (float("inf"), nove.float64, nove.float16, True),
        (7, nove.int64, nove.int8, True),
        (1e5, nove.float32, nove.float16, False),
        (1e300, nove.float64, nove.bfloat16, False),
        (1000, nove.float32, nove.float8_e4m3fn, False),
        (-1, nove.int64, nove.uint8, False),
        (1, nove.int64, nove.float32, False),
        (1, nove.float32, nove.int32, False),
    ],
)
def test_casts(tmp_path, device, value, saved, held, fits):
    if device != "cpu" and held is nove.float8_e4m3fn:
        pytest.skip("CuPy has no float8")
    store_of({"w": nove.tensor([0, value], dtype=saved)}).save(tmp_path)
    store = store_of({"w": nove.ones(2).to(device, held)})
    if fits:
        assert store.load(tmp_path).cast == ["w"]
    else:
        with pytest.raises(nove.MismatchError, match=r"overflow|wrong dtype"):
            store.load(tmp_path)
    assert (store["w"].tolist(), store["w"].dtype) == ([0, value] if fits else [1, 1], held)


def test_ties_are_written_once_and_stay(tmp_path, device):
    saved, store = tied(device), tied(device)
    assert set(load_file(saved.save(tmp_path))) == {"model.bias", "model.embed.weight"}
    assert len(store.load(tmp_path).loaded) == 3
    assert store["head.weight"] is store["embed.weight"] and bits(store) == bits(saved)
    untied = store_of({name: t.detach() * 0 for name, t in saved.state_dict().items()})
    untied.load(tmp_path)
    assert bits(untied) == bits(saved)
    untied["head.weight"].data.add_(1)
    with pytest.raises(nove.MismatchError, match=r"tied +head.weight"):
        store.load(untied.save(tmp_path))
    untied.remove("embed")
    store.load(untied.save(tmp_path))
    assert nove.equal(store["embed.weight"], untied["head.weight"])


def test_device_moves_everything_and_a_failed_move_nothing(tmp_path, monkeypatch):
    saved, store = tied(), tied()
    store.set_buffer("cache", nove.ones(1), persistent=False)
    store["bias"].grad = nove.ones(2)
    before, path = bits(store), saved.save(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "create", lambda *args: (_ for _ in ()).throw(MemoryError()))
        with pytest.raises(MemoryError):
            store.load(path, device="strict")
    assert bits(store) == before
    store.load(path, device="strict")
    moved = [*store.state_dict().values(), store["cache"], store["bias"].grad]
    assert {tensor.device.type for tensor in moved} == {"strict"}
    store.load(path, device="cpu")
    assert bits(store) == bits(saved)
    store["head.weight"].data.zero_()
    assert not store["embed.weight"].any()


def test_expanded_and_read_only_tensors_get_memory_of_their_own(tmp_path):
    fixed = np.zeros(2, "f")
    fixed.flags.writeable = False
    saved = store_of({"a": nove.randn(3, 2), "b": nove.randn(2)})
    store = store_of({"a": nove.zeros(2).expand(3, 2), "b": nove.from_numpy(fixed)})
    store.load(saved.save(tmp_path))
    assert bits(store) == bits(saved)


def test_hooks_run_in_order_after_the_commit_with_the_lock_released(tmp_path):
    saved, store, calls = classifier(), classifier(), []

    def registered(path, part):
        other = threading.Thread(target=part.snapshot, daemon=True)
        other.start()
        other.join(10)
        calls.append((path, not other.is_alive() and bits(store) == bits(saved)))

    handle = store["head"].register_load_hook(registered)
    store.load(saved.save(tmp_path), hook=lambda path, part: calls.append(path))
    assert calls == ["model", "model.encoder", ("model.head", True), "model.head"]
    store.transfer(saved, skip="head")
    handle.remove()
    store.load(tmp_path)
    assert len(calls) == 4


def test_a_hook_that_raises_leaves_the_store_loaded(tmp_path):
    saved, store = classifier(), classifier()
    with pytest.raises(ZeroDivisionError):
        store.load(saved.save(tmp_path), hook=lambda path, part: 1 / 0)
    assert bits(store) == bits(saved)


def test_ctrl_c_during_the_commit_takes_effect_after_it(tmp_path, monkeypatch):
    saved, store, move = classifier(), classifier(), devices.move
    saved.save(tmp_path)

    def interrupted(*args):
        os.kill(os.getpid(), signal.SIGINT)
        return move(*args)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(devices, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        store.load(tmp_path)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    monkeypatch.undo()
    assert bits(store) == bits(saved)


@pytest.mark.parametrize("device", [None, "strict"])
def test_a_load_between_forward_and_backward_is_noticed(tmp_path, device):
    store = classifier()
    loss = (store["head.weight"] * store["head.weight"]).sum()
    store.load(store.save(tmp_path), device=device)
    with pytest.raises(AutogradError):
        loss.backward()


def test_a_load_makes_no_second_copy(tmp_path):
    store = store_of({f"w{n}": nove.ones(2**18) for n in range(8)})
    store.load(store.save(tmp_path))
    tracemalloc.start()
    store.load(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**19


def prepared(store, path):
    source = sources.open_source(path, store.name)
    return stages.prepare(stages.LoadRequest(store, source, source.root))


def test_several_loads_commit_together_even_if_a_store_moved_meanwhile(tmp_path):
    saved, stores = classifier(), [classifier(), classifier()]
    before = list(map(bits, stores))
    plans = [prepared(store, saved.save(tmp_path)) for store in stores]
    assert list(map(bits, stores)) == before
    stores[1].load(classifier().save(tmp_path), device="strict")
    stages.commit(plans)
    assert bits(stores[0]) == bits(stores[1]) == bits(saved)


def test_frozen_tensors_can_be_left_out_and_are_then_checked(tmp_path):
    saved, store = classifier(), classifier()
    saved.freeze("encoder")
    contents = store_file.contents_of(saved, flags.frozen_names(saved), extra={"epoch": 2})
    path = writer.write(tmp_path / "model.safetensors", contents)
    assert set(load_file(path)) == {"model.head.weight", "model.head.bias"}
    with pytest.raises(nove.MismatchError, match=r"changed +encoder.weight"):
        store.load(path)
    store.transfer(saved, skip="head")
    assert store.load(path).loaded == ["head.weight", "head.bias"]
    assert bits(store) == bits(saved)


def test_scratch_copies_into_the_same_memory_each_time(device):
    store, scratch = classifier(device=device), writer.Scratch()
    first = scratch.copy(store_file.contents_of(store)).arrays["model.head.bias"]
    store["head.bias"].data.fill_(7)
    assert 7 not in first
    assert scratch.copy(store_file.contents_of(store)).arrays["model.head.bias"] is first
    assert first.tolist() == [7, 7, 7]
