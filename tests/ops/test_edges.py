"""Values at the edges of ops' domains. The expected ones are PyTorch's."""

import math

import pytest

import nove
import nove.nn.functional as F
from nove.errors import ArgumentError, AutogradError


@pytest.mark.parametrize("dtype", [nove.bfloat16, nove.float16])
@pytest.mark.parametrize("name", ["relu", "sigmoid", "tanh", "silu", "gelu"])
def test_an_activation_takes_a_0d_half_precision_tensor(name, dtype):
    x, vector = (nove.full(shape, 2, dtype=dtype, requires_grad=True) for shape in [(), (1,)])
    y, expected = getattr(F, name)(x), getattr(F, name)(vector)
    (y + expected).backward()
    assert (y.shape, y.dtype, y.item()) == ((), dtype, expected.item())
    assert x.grad.item() == vector.grad.item()


def test_alpha_may_be_a_tensor():
    half = nove.tensor(0.5)
    assert nove.ones(2).add_(nove.ones(2), alpha=half).tolist() == [1.5, 1.5]
    assert nove.ones(2).sub(nove.ones(2), alpha=half).tolist() == [0.5, 0.5]
    with pytest.raises(AutogradError, match="alpha has no gradient"):
        nove.ones(2).add(nove.ones(2), alpha=half.requires_grad_())


def test_addcmul_and_addcdiv_compute_in_the_common_dtype():
    large, two = nove.tensor([60000.0]).half(), nove.tensor([2.0]).half()
    assert nove.zeros(1).addcmul(large, two).item() == 120000
    assert nove.zeros(1).addcdiv_(large, 1 / two).item() == 120000
    assert nove.zeros(1).long().addcmul(*[nove.tensor([200]).byte()] * 2).item() == 40000


@pytest.mark.parametrize(
    ("equation", "expected"), [("i->", 400), ("i,j->", 160000), ("i,j->j", [80000, 80000])]
)
def test_einsum_sums_integers_in_int64(equation, expected):
    x = nove.tensor([200, 200], dtype=nove.uint8)
    assert nove.einsum(equation, *[x] * (equation.count(",") + 1)).tolist() == expected


def test_atan2_has_a_gradient_of_0_at_the_origin():
    y, x = nove.zeros(1, requires_grad=True), nove.zeros(1, requires_grad=True)
    nove.atan2(y, x).backward()
    assert (y.grad.item(), x.grad.item()) == (0, 0)


def test_arange_of_int64_drops_fractions_first():
    assert nove.arange(3.1, dtype=nove.int64).tolist() == [0, 1, 2]
    assert nove.arange(-1.5, 2.5, dtype=nove.int64).tolist() == [-1, 0, 1]
    with pytest.raises(ArgumentError, match="in steps of 0"):
        nove.arange(0, 2, 0.5, dtype=nove.int64)


@pytest.mark.parametrize("function", [F.elu, F.selu])
def test_a_nan_reaches_the_gradient_of_elu(function):
    x = nove.tensor([math.nan, math.inf], requires_grad=True)
    function(x).sum().backward()
    assert x.grad.isnan().tolist() == [True, False]


def test_linspace_of_integers_drops_the_fractions_of_its_ends():
    assert nove.linspace(0.9, 4.9, 3, dtype=nove.int64).tolist() == [0, 2, 4]
    assert nove.linspace(-2.0, 4.3, 8, dtype=nove.int64).tolist() == [-2, -1, 0, 0, 1, 2, 3, 4]


def test_an_empty_batch_is_counted_and_changes_no_statistic():
    norm = nove.nn.BatchNorm1d(2)
    norm(nove.zeros(0, 2))
    assert (norm.num_batches_tracked.item(), norm.running_var.tolist()) == (1, [1, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.layer_norm(x, [2], eps=-1e-5),
        lambda x: F.rms_norm(x, [2], eps=-1e-5),
        lambda x: F.group_norm(x, 1, eps=-1e-5),
        lambda x: F.batch_norm(x, None, None, training=True, eps=-1e-5),
        lambda x: x.isclose(x, rtol=-1e-5),
    ],
)
def test_a_negative_tolerance_is_refused(call):
    with pytest.raises(ArgumentError, match="at least 0"):
        call(nove.ones(2, 2))


@pytest.mark.parametrize(
    "function",
    [
        nove.nn.functional.leaky_relu,
        nove.nn.functional.elu,
        nove.nn.functional.softplus,
        lambda h: h.std(0),
        lambda h: h.logsumexp(0),
        lambda h: nove.nn.functional.mse_loss(h, nove.ones(4, 3)),
    ],
)
def test_what_version_1_never_saved_may_change_before_backward(function):
    x = nove.randn(4, 3, requires_grad=True)
    (wanted,) = nove.autograd.grad(function(x * 1).sum(), x)
    hidden = x * 1
    y = function(hidden)
    hidden.mul_(-2)
    assert nove.autograd.grad(y.add_(1).sum(), x)[0].equal(wanted)


@pytest.mark.parametrize(
    "function",
    [
        nove.nn.functional.elu,
        nove.nn.functional.softplus,
        lambda x, delta: nove.nn.functional.huber_loss(x, x * 0, delta=delta),
        lambda x, beta: nove.nn.functional.smooth_l1_loss(x, x * 0, beta=beta),
    ],
)
def test_an_option_that_is_a_tensor_gets_its_gradient(function):
    x = nove.tensor([-2.0, -0.3, 0.4, 1.5], dtype=nove.float64, requires_grad=True)
    option = nove.tensor(0.7, dtype=nove.float64, requires_grad=True)
    assert nove.autograd.gradcheck(function, (x, option))
    assert nove.autograd.gradgradcheck(function, (x, option))
