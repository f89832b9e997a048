import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, ShapeError


def test_a_view_as_another_dtype_has_the_same_bits(device):
    x = nove.ones(2, 2, device=device, requires_grad=True)
    bits = x.view(nove.int32)
    assert bits[0, 0] == 0x3F800000 and not x.view(dtype=nove.float32).requires_grad
    assert x.view(nove.uint8).shape == (2, 8) and x.view(nove.int64).shape == (2, 1)
    square = (x * x).sum()
    bits += 1 << 23
    assert x.eq(2).all()
    with pytest.raises(RuntimeError, match=r"in.place|changed"):
        square.backward()
    with pytest.raises(ShapeError):
        x.t().view(nove.uint8)


def test_tensors_on_bytes():
    data = bytearray([9, 9, 1, 0, 2, 0])
    x = nove.frombuffer(data, dtype=nove.int16, offset=2)
    x += 1
    assert nove.asarray(data, dtype=nove.uint8).tolist() == list(data) == [9, 9, 2, 0, 3, 0]


def test_asarray_copies_as_it_is_told():
    array = np.zeros(2)
    shared, copied = nove.asarray(array, copy=False), nove.asarray(array, copy=True)
    array += 1
    assert (shared.tolist(), copied.tolist()) == ([1, 1], [0, 0])
    assert nove.asarray(shared, requires_grad=True).requires_grad and not shared.requires_grad
    for data, dtype in (array, nove.float32), ([1], None):
        with pytest.raises(ArgumentError, match="copy=False"):
            nove.asarray(data, dtype=dtype, copy=False)


def test_views_tell_the_memory_under_them():
    x = nove.zeros(4, 3)
    storage = x[2:].t().detach().untyped_storage()
    assert (storage.data_ptr(), storage.nbytes()) == (x.data_ptr(), 48)
    assert x.clone().untyped_storage().data_ptr() != x.data_ptr()
