import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, between, case, given, ints, normal, positive, suite

DISTANCES = ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"]
BINARY = ["binary_cross_entropy", "binary_cross_entropy_with_logits"]


def chance(shape):
    return between(shape, 0.1, 0.9)


def reductions(name):
    return ", ".join(f"F.{name}(a, b, reduction={how!r})" for how in ("mean", "sum", "none"))


TestLosses = suite(
    *(case(reductions(name), shape, shape) for name in DISTANCES for shape in [(2, 3), ()]),
    *(case(reductions(name), chance(s), chance(s)) for name in BINARY for s in [(2, 3), ()]),
    *(case(reductions(name), (0, 2), (0, 2), order=0) for name in DISTANCES + BINARY),
    *(
        case(f"F.{name}(a, b, weight=c)", (2, 3), (2, 3), positive((2, 3)))
        for name in ("mse_loss", "l1_loss", "huber_loss")
    ),
    case("F.l1_loss(a, b)", (4,), ints((4,), 3)),
    case("F.smooth_l1_loss(a, b, beta=0.3), F.smooth_l1_loss(a, b, beta=0)", (8,), (8,)),
    case("F.huber_loss(a, b, 'none', 0.5)", (8,), (8,)),
    case("F.binary_cross_entropy(a, b, c)", chance((2, 3)), chance((2, 3)), positive((3,), False)),
    case(
        "F.binary_cross_entropy(a, b, reduction='none')",
        given([0.0, 1, 0, 1]),
        given([0.0, 1, 1, 0], grad=False),
        order=0,
        dtypes=("float32",),
    ),
    case(
        "F.binary_cross_entropy_with_logits(a, b, c, pos_weight=d)",
        *((2, 3), chance((2, 3)), positive((2, 1), False), positive((3,), False)),
    ),
    case("F.binary_cross_entropy_with_logits(a, b)", given([-200.0, 0, 200]), chance((3,))),
    case(
        "F.kl_div(a, b, reduction='batchmean'), F.kl_div(a, b, reduction='none')",
        (2, 3),
        chance((3,)),
    ),
    case("F.kl_div(a, b, reduction='sum', log_target=True)", (2, 3), (2, 3)),
    case("F.kl_div(a, b, reduction='batchmean')", (), chance(())),
    case("F.kl_div(a, b, reduction='sum')", (3,), given([0.0, 0.25, 0.75], grad=False)),
    case("F.mse_loss(a, b)", (3,), normal((3,), "float64", False), dtypes=WIDE),
    case(
        "F.soft_margin_loss(a, b.detach().sign()), F.multilabel_soft_margin_loss(a, b)",
        (2, 3),
        (2, 3),
        dtypes=WIDE,
    ),
    case(
        "F.poisson_nll_loss(a, b, full=True), F.gaussian_nll_loss(a, b, c)",
        (2, 3),
        positive((2, 3)),
        positive((2,)),
        dtypes=WIDE,
    ),
    in_databases=True,
)


@pytest.mark.parametrize("name", DISTANCES)
def test_shapes_that_only_broadcast_warn_at_the_caller(name):
    with pytest.warns(UserWarning, match=rf"{name}.*\(3,\).*\(3, 1\)") as caught:
        assert getattr(F, name)(nove.ones(3), nove.ones(3, 1), reduction="none").shape == (3, 3)
    assert caught[0].filename == __file__


def test_the_mean_of_kl_div_warns():
    with pytest.warns(UserWarning, match="batchmean") as caught:
        assert F.kl_div(-nove.ones(2, 3), nove.ones(2, 3)) == 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", DISTANCES + BINARY)
def test_shapes_that_do_not_fit_are_both_named(name):
    with pytest.raises(ShapeError, match=rf"{name}.*\(3,\).*\(2,\)"):
        getattr(F, name)(nove.ones(3), nove.ones(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.mse_loss(x, x, reduction="batchmean"), ArgumentError, "batchmean"),
        (lambda x: F.mse_loss(x, x, size_average="no"), ArgumentError, "size_average"),
        (lambda x: F.gaussian_nll_loss(x, x, -x), ArgumentError, "negative"),
        (lambda x: F.gaussian_nll_loss(x, x, x[:2]), ShapeError, r"var.*\(2,\)"),
        (lambda x: F.huber_loss(x, x, delta=0), ArgumentError, "delta"),
        (lambda x: F.smooth_l1_loss(x, x, beta=-1), ArgumentError, "beta"),
        (lambda x: F.binary_cross_entropy(x * 2, x), ArgumentError, "input.*not 2.0"),
        (lambda x: F.binary_cross_entropy(x, -x), ArgumentError, "target.*not -1.0"),
        (lambda x: F.binary_cross_entropy(x, x, x[:, None]), ShapeError, r"weight.*\(3, 1\)"),
        (lambda x: F.binary_cross_entropy_with_logits(x, x[:, None]), ShapeError, r"\(3, 1\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(3))


def test_many_losses_on_one_target_take_linear_work_and_leave_little_behind(monkeypatch):
    checked = []
    monkeypatch.setattr("nove.autograd.graph.call", lambda ref: checked.append(ref) or ref())
    x, target = nove.zeros(1, requires_grad=True), nove.ones(1)
    total = sum(F.mse_loss(x, target) for _ in range(100))
    assert len(checked) < 500
    target.zero_()
    total.backward()
    assert x.grad.item() == -200
    for _ in range(100):
        F.mse_loss(x, target)
    assert len(target._storage.before_write) < 5


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"size_average": False}, 8), ({"size_average": True}, 4), ({"reduce": False}, [4, 4])],
)
def test_the_older_spelling_of_a_reduction(options, expected):
    x, target = nove.full((2,), 2.0), nove.zeros(2)
    with pytest.warns(UserWarning, match="use reduction="):
        assert F.mse_loss(x, target, **options).tolist() == expected
    with pytest.warns(UserWarning, match="use reduction="):
        assert nove.nn.MSELoss(**options)(x, target).tolist() == expected
