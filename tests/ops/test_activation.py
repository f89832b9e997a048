from math import inf, nan

import pytest

import nove
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import FLOATS, between, case, given, suite

IN_PLACE = "relu silu leaky_relu hardtanh relu6 hardsigmoid hardswish elu selu mish".split()  # noqa: SIM905
OTHERS = ["gelu", "sigmoid", "tanh", "logsigmoid", "softplus"]
KINKS = given([-100.0, -3, -1, 0, 1, 3, 6, 100])


def floats(name):
    """PyTorch's slope for hardsigmoid is 1/6 rounded to float32, in float64 too."""
    return FLOATS[1:] if name == "hardsigmoid" else FLOATS


TestActivations = suite(
    *(
        case(
            f"F.{name}(a), F.{name}(b), F.{name}(c)",
            between((2, 4), -7, 7),
            (),
            (0, 2),
            dtypes=floats(name),
        )
        for name in IN_PLACE + OTHERS
    ),
    *(case(f"F.{name}(a)", KINKS, order=0, dtypes=("float32",)) for name in IN_PLACE + OTHERS),
    *(
        case(f"F.{name}(x := a * 3, inplace=True), x", (5,), dtypes=floats(name))
        for name in IN_PLACE
    ),
    case("F.leaky_relu(a, -2), F.elu(a, 0.5), F.hardtanh(a, -0.5, 0.25)", (3, 4)),
    case("F.softplus(a, 2, 1), F.softplus(a, beta=-0.5)", (3, 4)),
    case(
        "F.leaky_relu(a), F.softplus(a), F.relu6(a), F.elu(a)",
        given([inf, -inf, nan], grad=False),
        order=0,
    ),
    case("F.prelu(a, b), F.prelu(a, b[:1]), F.prelu(a[0, 0, 0], b[:1])", (2, 3, 2), (3,)),
    case("F.glu(a), F.glu(a, 0), F.glu(b)", (2, 4), (0, 2)),
    case("F.softmax(a, 0), F.log_softmax(a, dim=-1)", (3, 4)),
    case("F.softmax(a, 1, dtype=lib.float64)", (3, 4)),
    case("F.linear(a, b, c)", (2, 3), (4, 3), (4,)),
    case("F.celu(a, 0.5), F.threshold(a, 0.1, 2), F.rrelu(a), F.softmin(a, 0)", (5,)),
    case("F.hardshrink(a), F.softshrink(a, 0.3), F.softsign(a), F.tanhshrink(a)", (5,)),
    in_databases=True,
)


@pytest.mark.parametrize("name", IN_PLACE)
def test_inplace_writes_through_a_view_and_refuses_a_leaf(name):
    function, base = getattr(F, name), nove.linspace(-7, 7, 8).reshape(2, 4)
    expected, row = function(base[0]), base[0]
    assert function(row, inplace=True) is row
    assert nove.equal(base[0], expected)
    with pytest.raises(AutogradError, match="leaf"):
        function(nove.ones(2, requires_grad=True), inplace=True)


def test_softmax_without_a_dim_warns_at_the_caller():
    with pytest.warns(UserWarning, match="dim=1") as caught:
        assert F.softmax(nove.zeros(4, 2))[0, 0] == 0.5
    assert caught[0].filename == __file__


def test_bad_input():
    x = nove.ones(2, 3)
    with pytest.raises(ShapeError, match=r"glu.*\(2, 3\)"):
        F.glu(x)
    with pytest.raises(ShapeError, match=r"prelu.*\(2, 3\).*\(2,\)"):
        F.prelu(x, nove.ones(2))
    with pytest.raises(ArgumentError, match="min_val"):
        F.hardtanh(x, 1, 0)
    with pytest.raises(DTypeError, match="elu"):
        F.elu(x.long())


def test_random_slopes_lie_in_their_range_and_are_the_gradient(device):
    x = nove.tensor([-1.0, 2.0], device=device).repeat(500).requires_grad_()
    (y := F.rrelu(x, 0.1, 0.3, training=True)).sum().backward()
    assert x.grad.equal(y / x) and (y[1::2] == 2).all()
    assert 0.1 <= x.grad[::2].min() < 0.11 and 0.29 < x.grad[::2].max() <= 0.3


def test_gumbel_draws_follow_the_logits_and_pass_on_a_gradient(device):
    chances = nove.tensor([0.1, 0.2, 0.7], device=device)
    logits = chances.log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(4000, 3), tau=0.5, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1} and draws.mean(0).allclose(chances, atol=0.03)
    draws[:, 0].sum().backward()
    assert (logits.grad > 0).tolist() == [True, False, False]


def test_a_trailing_underscore_means_in_place():
    x = nove.tensor([-2.0, 1.0])
    assert F.leaky_relu_(x, 0.5) is x and x.tolist() == [-1, 1]
