import io

import numpy as np
import pytest

import nove
from nove import nn
from nove.store import Source, TensorInfo, open_source
from tests.store.models import Counting, bits, classifier, store_of, tied


def test_every_kind_of_source_tells_shapes_and_gives_copies(tmp_path):
    store = classifier()
    flat = tmp_path / "flat"
    nove.save(store.state_dict(), flat)
    kinds = [store, store.state_dict(), flat, [flat], io.BytesIO(flat.read_bytes())]
    for given in [*kinds, store.save(tmp_path / "shards", 40), tmp_path / "shards"]:
        source, before = open_source(given), bits(store)
        start = f"{source.root}." if source.root else ""
        assert list(source) == [start + name for name in before] and open_source(source) is source
        assert source.info(start + "head.weight") == ((3, 4), nove.float32)
        assert list(bits(source).values()) == list(before.values())
        source[start + "head.bias"].zero_()
        (other := classifier()).transfer(source)
        assert bits(other) == bits(store) == before
        assert source.get("absent") is None


def test_only_the_header_and_the_tensors_asked_for_are_read(tmp_path):
    nove.save({"large": nove.ones(100_000), "small": nove.ones(4)}, path := tmp_path / "a")
    source = open_source(file := Counting(path.read_bytes()))
    assert source.info("large").shape == (100_000,)
    assert source["small"].tolist() == [1] * 4
    assert file.count < 2000


def test_a_tensor_is_checked_when_it_is_read(tmp_path):
    nove.save({"a": nove.ones(2), "b": nove.ones(2)}, path := tmp_path / "a")
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    assert open_source(path)["a"].tolist() == [1, 1]
    with pytest.raises(nove.CorruptFileError, match="'b'"):
        open_source(path)["b"]


def test_ties_are_listed(tmp_path):
    assert open_source(tied()).tied == {"head.weight": "embed.weight"}
    assert open_source(tied().save(tmp_path)).tied == {"model.head.weight": "model.embed.weight"}


def test_a_source_of_ones_own_may_give_the_stores_own_tensors():
    store = store_of({"a": nove.zeros(2), "b": nove.ones(2), "c": nove.ones(2)})

    class Swapped(Source):
        def info(self, name):
            return TensorInfo((2,), nove.float32)

        def read(self, name):
            return {"a": store["b"], "b": store["a"], "c": np.array([3.0, 4.0])}[name]

    store.transfer(Swapped("abc"))
    assert [t.tolist() for t in store.state_dict().values()] == [[1, 1], [0, 0], [3, 4]]


def test_a_nested_mapping_reads_as_dotted_names():
    saved, store = classifier(), classifier()
    nested = {"epoch": 3, "all": {"state_dict": saved.state_dict(), "rate": 0.1}}
    store.transfer(nested, prefix="all.state_dict")
    assert bits(store) == bits(saved)
    with pytest.raises(ValueError, match=r"'a\.b'"):
        open_source({"a.b": nove.ones(1), "a": {"b": nove.ones(1)}})
    nested["again"] = nested
    with pytest.raises(ValueError, match="100 levels"):
        open_source(nested)


@pytest.mark.parametrize("key", ["model", "net"])
def test_a_run_is_its_last_model(tmp_path, key):
    model, fresh = nn.Linear(2, 2), nn.Linear(2, 2)
    state = {key: model, "optimizer": nove.optim.Adam(model.parameters())}
    with nove.Checkpointer(tmp_path, state) as checkpoints:
        for step in 5, 9:
            model.bias.data += 1
            checkpoints.save(step)
    for load in fresh.store.load, fresh.store.transfer:
        fresh.reset_parameters()
        load(tmp_path)
        assert bits(fresh.store) == bits(model.store)
    (final := nn.Linear(2, 2)).store.save(tmp_path)
    fresh.store.load(tmp_path)
    assert bits(fresh.store) == bits(final.store)


def test_an_index_is_known_by_its_bytes(tmp_path):
    saved, store = classifier(), classifier()
    store.load(saved.save(tmp_path, 40).rename(tmp_path / "index"))
    assert bits(store) == bits(saved)
