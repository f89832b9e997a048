import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DeviceError, DTypeError, ShapeError


def test_numpy_scalars_do_not_make_float64():
    x = nove.ones(2)
    assert (x / np.sqrt(64)).dtype is (np.float64(2) * x).dtype is nove.float32


def test_an_array_on_the_left_gives_a_tracked_tensor():
    x = nove.ones(3, requires_grad=True)
    for y in np.ones(3, "f") + x, np.ones((1, 3), "f") @ x:
        assert (type(y), y.dtype, y.requires_grad) == (nove.Tensor, nove.float32, True)


@pytest.mark.parametrize("name", ["add", "mul", "div", "pow", "eq", "maximum", "matmul"])
def test_a_shape_error_names_the_op_and_both_shapes(name, device):
    with pytest.raises(ShapeError, match=rf"{name} .*\(2, 3\) and \(4, 5\)"):
        getattr(nove, name)(nove.ones(2, 3, device=device), nove.ones(4, 5, device=device))


@pytest.mark.parametrize("call", [nove.add, nove.matmul, nove.lt, lambda *xs: nove.cat(xs)])
def test_mixed_devices_are_refused(call):
    here, there = nove.ones(2), nove.ones(2, device="strict")
    for pair in (here, there), (there, here):
        with pytest.raises(DeviceError, match="cpu and strict:0"):
            call(*pair)


def test_a_single_value_on_the_cpu_joins_another_device():
    assert (nove.tensor(2.0) * nove.ones(2, device="strict")).tolist() == [2, 2]


def test_wrong_types_are_named():
    with pytest.raises(DTypeError, match="relu needs a Tensor, not ndarray"):
        nove.relu(np.ones(2))
    with pytest.raises(DTypeError, match="not list"):
        nove.ones(1) + [1]
    with pytest.raises(DTypeError, match="float32 and float64"):
        nove.ones(1) @ nove.ones(1).double()


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("write", [lambda x: x.add_(1), nove.Tensor.relu_, nove.Tensor.zero_])
def test_read_only_memory_is_named_at_any_size(write, size):
    x = nove.from_numpy(np.frombuffer(bytes(4 * size), np.float32))
    with pytest.raises(ArgumentError, match="memory is read-only"):
        write(x)


def test_another_librarys_tensor_is_named_in_full():
    foreign = type("Tensor", (), {"__module__": "other"})()
    with pytest.raises(nove.errors.DTypeError, match=r"needs a Tensor, not other\.Tensor"):
        nove.view_as_real(foreign)
