import io

import numpy as np
import pytest

import nove
from nove.utils import dlpack


class Foreign:
    """An array of a library that speaks nothing but DLPack."""

    def __init__(self, tensor):
        self.__tensor = tensor

    def __dlpack__(self, **options):
        return self.__tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.__tensor.__dlpack_device__()


def check_every_way_in(foreign, x):
    """`foreign(tensor)` gives another library's array on the tensor's memory."""
    other = foreign(x)
    assert nove.as_tensor(other).data_ptr() == nove.from_dlpack(other).data_ptr() == x.data_ptr()
    assert nove.tensor(other).data_ptr() != x.data_ptr()
    model = nove.nn.Linear(2, 3, bias=False, dtype=x.dtype)
    model.load_state_dict({"weight": other})
    nove.save({"x": other}, file := io.BytesIO())
    taken = [
        nove.tensor(other), nove.tensor([other])[0], nove.zeros_like(x) + other, model.weight,
        nove.data.default_collate([other])[0], x[foreign(nove.arange(3))],
        nove.load(io.BytesIO(file.getvalue()))["x"],
    ]  # fmt: skip
    assert [each.dtype is x.dtype and nove.equal(each, x) for each in taken] == [True] * 7


@pytest.mark.parametrize("dtype", [nove.float32, nove.bfloat16])
def test_another_librarys_array_goes_wherever_numpys_does(dtype):
    check_every_way_in(Foreign, nove.randn(2, 3, dtype=dtype).t())


@pytest.mark.parity
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_tensors_go_to_pytorch_and_come_back(name):
    import torch

    x = nove.randn(2, 3).to(getattr(nove, name)).t()
    theirs = torch.from_dlpack(x)
    assert theirs.dtype is getattr(torch, name) and theirs.float().tolist() == x.tolist()
    check_every_way_in(torch.from_dlpack, x)
    nove.as_tensor(theirs).zero_()
    assert not theirs.float().any() and not x.float().any()
    with pytest.raises(RuntimeError, match="detach"):
        x + torch.ones(1, requires_grad=True)


def test_a_capsule_is_used_once():
    capsule = dlpack.to_dlpack(nove.ones(2, dtype=nove.bfloat16, requires_grad=True))
    assert dlpack.from_dlpack(capsule).tolist() == [1, 1]
    for source in capsule, [1, 2]:
        with pytest.raises(BufferError, match="unused capsule"):
            dlpack.from_dlpack(source)


def test_an_array_that_dlpack_cannot_describe_is_copied():
    class Scattered(Foreign):
        def __dlpack__(self, **options):
            raise BufferError

        def __array__(self, *args, **kwargs):
            return np.arange(3)[::-1]

    assert nove.as_tensor(Scattered(np.ones(1))).tolist() == [2, 1, 0]
