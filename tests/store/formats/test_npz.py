import io

import numpy as np
import pytest

import nove
from nove.store import Placeholder, open_source
from tests.store.formats.samples import Marker
from tests.store.models import Counting, store_of

ARRAYS = {
    "layer.weight": np.arange(6.0).reshape(2, 3).T,
    "big_endian": np.arange(3, dtype=">i4"),
    "scalar": np.float16(2),
    "empty": np.zeros((0, 2), bool),
}
each_writer = pytest.mark.parametrize("write", [np.savez, np.savez_compressed])


@each_writer
def test_arrays_load_as_tensors_and_no_object_is_unpickled(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.npz", **ARRAYS, note="text", objects=np.array([Marker()]))
    loaded = nove.load("a.npz")
    assert loaded.pop("note") == "text" and isinstance(loaded.pop("objects"), Placeholder)
    store = store_of({name: nove.ones_like(tensor) for name, tensor in loaded.items()})
    store.transfer(tmp_path)
    for name, array in ARRAYS.items():
        assert loaded[name].tolist() == store[name].tolist() == array.tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@each_writer
def test_only_headers_are_read_and_damage_is_found(write):
    write(file := io.BytesIO(), w=np.random.default_rng(0).normal(size=50_000))
    data = bytearray(file.getvalue())
    data[200_000] ^= 1
    source = open_source(counted := Counting(data))
    assert source.info("w") == ((50_000,), nove.float64) and counted.count < 10_000
    with pytest.raises(nove.CorruptFileError, match="damaged"):
        source["w"]
