import pytest

import nove
from nove.errors import AutogradError, ShapeError
from tests.op_table import case, suite

TestStrides = suite(
    case(
        "a.contiguous().as_strided((2, 3), (1, 1), 1), a.contiguous()[1].as_strided((2,), (2,))",
        (2, 3),
    ),
    case("(a * 1).unsqueeze_(0).transpose_(0, 2).squeeze_().t_().mul_(2)", (2, 3)),
    case("(y := a * 1)[0], y.t_().mul_(2), (a * 1)[1].unsqueeze_(0).mul_(3)", (2, 3)),
)


def test_as_strided_stays_within_the_memory():
    x = nove.arange(6.0)
    for arguments in ((7,), (1,)), ((2,), (5,), 1), ((2,), (1,), -1), ((2,), (-1,)):
        with pytest.raises(ShapeError):
            x.as_strided(*arguments)
    x[2:].as_strided((2,), (3,)).zero_()
    assert x.tolist() == [0, 1, 0, 3, 4, 0]


def test_as_strided_has_a_gradient_outside_the_view_that_it_was_given():
    x = nove.zeros(4, requires_grad=True)
    x[2:].as_strided((2,), (3,), 0).sum().backward()
    assert x.grad.tolist() == [1, 0, 0, 1]


def test_as_strided_refuses_a_layout_that_pytorch_would_not_have():
    with pytest.raises(ShapeError, match="contiguous"):
        nove.ones(1, 2, 3, 3).contiguous(nove.channels_last).as_strided((2,), (9,))


def test_a_leaf_changes_its_shape_only_without_gradients():
    x = nove.ones(3, requires_grad=True)
    x.sum().backward()
    with pytest.raises(AutogradError, match="no_grad"):
        x.unsqueeze_(0)
    with nove.no_grad():
        x.unsqueeze_(0)
    x.sum().backward()
    assert x.is_leaf and x.grad.tolist() == [[2, 2, 2]]
