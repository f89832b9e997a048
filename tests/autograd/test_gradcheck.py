import pytest

import nove
from nove.autograd import gradcheck, gradgradcheck


@pytest.fixture
def x():
    return nove.rand(3, dtype=nove.float64).add(1).requires_grad_()


def test_a_wrong_gradient_is_rejected(x):
    def wrong(x):
        return x * x.detach()

    assert not gradcheck(wrong, x, raise_exception=False)
    with pytest.raises(RuntimeError, match="3 of 9 derivatives differ"):
        gradcheck(wrong, x)


def test_a_wrong_second_derivative_is_rejected(x):
    def square(x):
        return 2 * x * x.detach() - x.detach() ** 2

    assert gradcheck(square, x)
    assert not gradgradcheck(square, x, raise_exception=False)


def test_float32_is_refused():
    with pytest.raises(RuntimeError, match="float64"):
        gradcheck(nove.exp, nove.ones(1, requires_grad=True))
