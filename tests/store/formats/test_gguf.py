import io
import struct
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind

import nove
from nove.store import open_source
from tests.models.gguf.writing import write_arrays
from tests.store.models import Counting, store_of

VALUES = np.random.default_rng(0).normal(size=(3, 700, 64)).astype("f")


def test_plain_types_stay_and_quantised_ones_are_read_as_float32(tmp_path):
    plain = {
        code: VALUES[0, :2].astype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
    }
    halved = VALUES[0].astype(ml_dtypes.bfloat16)
    packed = {k.name: (gguf.quantize(VALUES, k), k) for k in (Kind.Q4_1, Kind.Q5_0, Kind.Q8_0)}
    arrays = plain | packed | {"bf16": (halved.view(np.uint8), Kind.BF16)}
    expected = plain | {"bf16": halved} | {k: gguf.dequantize(*pair) for k, pair in packed.items()}
    loaded = nove.load(path := write_arrays(tmp_path / "a.bin", "any", {}, arrays))
    store = store_of({name: nove.zeros_like(tensor) for name, tensor in loaded.items()})
    store.load(path)
    for name, array in expected.items():
        assert loaded[name].dtype is getattr(nove, array.dtype.name)
        assert nove.equal(loaded[name], nove.tensor(array)) and store[name].equal(loaded[name])


def test_only_the_header_and_then_one_tensor_are_read(tmp_path):
    arrays = {name: (gguf.quantize(VALUES, Kind.Q8_0), Kind.Q8_0) for name in "abc"}
    file = Counting(write_arrays(tmp_path / "a.gguf", "any", {}, arrays).read_bytes())
    source = open_source(file)
    assert source.info("b") == (VALUES.shape, nove.float32) and file.count < 10_000
    assert abs(source["b"].numpy() - VALUES).max() < 0.03
    assert file.count < 10_000 + arrays["b"][0].nbytes


def test_a_split_file_needs_all_of_its_parts(tmp_path):
    write_arrays(
        tmp_path / "m.gguf", "any", {}, dict.fromkeys("abc", VALUES[0]), split_max_tensors=2
    )
    first, second = sorted(tmp_path.iterdir())
    assert list(nove.load(first)) == list(open_source(tmp_path)) == ["a", "b", "c"]
    second.unlink()
    with pytest.raises(FileNotFoundError, match=second.name):
        nove.load(first)
    with pytest.raises(nove.StoreError, match="first of 2 parts"):
        nove.load(first.rename(tmp_path / "renamed.gguf"))


def raw(values=(), tensors=(), version=3):
    text = struct.pack("<Q", 1) + b"a"
    entries = [text + struct.pack("<IQIQ", 1, size, kind, 0) for size, kind in tensors]
    start = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(values))
    return b"".join([start, *(text + value for value in values), *entries, bytes(400)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (raw(version=1), "of version 1"),
        (raw(version=3 << 24), "big-endian"),
        (raw([struct.pack("<IQ", 8, 1 << 60)]), "limit of 100,000,000 bytes"),
        (raw([struct.pack("<IIQ", 9, 8, 1 << 60)]), "cut short"),
        (raw([b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 200]), "100 levels"),
        (raw(tensors=[(1000, 0)]), "cut short"),
        (raw(tensors=[(1, 0), (1, 0)]), "name twice"),
        (raw(tensors=[(33, 8)]), "whole blocks"),
        (raw(tensors=[(32, 200)]), "type 200.*Upgrade"),
        (raw(tensors=[(256, Kind.Q8_K)]), "type Q8_K"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_and_the_limits(data, message):
    with pytest.raises(nove.StoreError, match=message):
        nove.load(io.BytesIO(data))


def test_the_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ModuleNotFoundError, match='"gguf" extra'):
        nove.load(io.BytesIO(raw(tensors=[(1, 0)])))
