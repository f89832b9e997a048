import pytest

import nove
from nove.errors import DeviceError
from tests.op_table import case, ints, suite

TestConversion = suite(
    case("lib.clone(a), a.t().contiguous(), a.double(), a.to(lib.float64, copy=True)", (3, 4)),
    case("a.contiguous(memory_format=lib.channels_last), a.cpu()", (2, 3, 2, 2)),
    case("a.float()", (3,), order=0, dtypes=("float32", "float16", "bfloat16")),
    case("a.half(), a.bfloat16(), a.type(lib.FloatTensor).cpu()", (3,), order=0),
    case("(a * 5).long(), (a * 5).int(), a.short(), a.bool(), a.abs().byte()", (6,), order=0),
    case("b.type_as(a), b.to(a), b.to(dtype=lib.bool), b.to(float)", (2,), ints((4,), 3), order=0),
)


def test_questions(device):
    x = nove.zeros(2, 3, device=device).t()
    assert (x.size(), x.size(-1), x.dim(), x.numel(), x.stride()) == ((3, 2), 2, 2, 6, (1, 3))
    assert (x.shape[:1].numel(), x.element_size(), x.type()) == (3, 4, "nove.FloatTensor")
    assert nove.is_tensor(x) and x.is_floating_point() and not x.is_contiguous()
    assert x.to(device, nove.float32) is x
    assert (x.shape[:1] + (4,)).numel() == 12


def test_gradients_follow_a_move_back():
    x = nove.ones(2, requires_grad=True)
    (x.to("strict") * 3).sum().backward()
    assert (x.grad.tolist(), x.grad.device) == ([3, 3], nove.device("cpu"))


@pytest.mark.parametrize("name", ["tpu", "cpu:x", ""])
def test_unknown_devices_are_refused(name):
    with pytest.raises(DeviceError):
        nove.ones(1).to(name)
