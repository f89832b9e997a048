from math import inf

import pytest

import nove
from nove.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import between, case, given, ints, positive, suite

WEIGHT = positive((3,), grad=False)
LABELS = given([2, -100, 0, 1], "int64")


def reductions(call):
    return ", ".join(f"F.{call}, reduction={how!r})" for how in ("mean", "sum", "none"))


TestClassification = suite(
    *(
        each
        for name in ("cross_entropy", "nll_loss")
        for each in (
            case(reductions(f"{name}(a, b"), (4, 3), ints((4,), 3)),
            case(reductions(f"{name}(a, b"), (3,), ints((), 3)),
            case(reductions(f"{name}(a, b"), (4, 3), LABELS),
            case(reductions(f"{name}(a, b, c"), (4, 3), LABELS, WEIGHT),
            case(reductions(f"{name}(a, b, ignore_index=1"), (2, 3, 2, 2), ints((2, 2, 2), 3)),
            case(reductions(f"{name}(a, b"), (0, 3), ints((0,), 3), order=0),
            case(reductions(f"{name}(a, b"), (2, 3), given([-100, -100], "int64"), order=0),
            case(f"F.{name}(a.expand(4, 3), b)", (3,), ints((4,), 3, dtype="uint8")),
        )
    ),
    case(reductions("cross_entropy(a, b, label_smoothing=0.2"), (4, 3), LABELS),
    case(
        reductions("cross_entropy(a, b, c, label_smoothing=0.2"), (2, 3, 2), ints((2, 2), 3), WEIGHT
    ),
    case(reductions("cross_entropy(a, b"), (4, 3), between((4, 3), 0, 1)),
    case(reductions("cross_entropy(a, b"), (3,), between((3,), 0, 1)),
    case(
        reductions("cross_entropy(a, b, c, label_smoothing=0.2"),
        (2, 3, 2),
        positive((2, 3, 2)),
        WEIGHT,
    ),
    case("F.cross_entropy(a, b)", given([[1000.0, -inf, 999]]), given([2], "int64"), order=0),
    case("F.one_hot(a), F.one_hot(a[0, 0], 7), F.one_hot(a[:0], 2)", ints((2, 3), 5), order=0),
    in_databases=True,
)


def test_the_plain_cross_entropy_is_one_node_that_keeps_its_labels():
    logits, labels = nove.zeros(2, 2, requires_grad=True), nove.tensor([0, -100])
    loss = F.cross_entropy(logits, labels)
    assert [edge[0].name for edge in loss.grad_fn.edges] == ["leaf"]
    assert labels.tolist() == [0, -100]
    labels.fill_(1)
    loss.backward()
    assert logits.grad.tolist() == [[-0.5, 0.5], [0, 0]]


@pytest.mark.parametrize("function", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("bad", [3, -1])
def test_a_label_out_of_range_is_named_with_the_limit(function, bad, device):
    with pytest.raises(IndexError, match=f"{function.__name__}: label {bad} .* below 3"):
        function(nove.ones(3, 3, device=device), nove.tensor([0, -100, bad], device=device)).cpu()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, y: F.cross_entropy(x, y[:, None]), ShapeError, r"\(2, 3\).*\(2, 1\)"),
        (lambda x, y: F.cross_entropy(x, y.float()), DTypeError, "long"),
        (lambda x, y: F.cross_entropy(x, x.long()), ShapeError, r"labels of shape \(2,\)"),
        (lambda x, y: F.cross_entropy(x, y, nove.ones(2)), ShapeError, r"weight of shape \(3,\)"),
        (lambda x, y: F.cross_entropy(x, y, label_smoothing=2), ArgumentError, "label_smoothing"),
        (lambda x, y: F.cross_entropy(x, x, ignore_index=0), ArgumentError, "ignore_index"),
        (lambda x, y: F.cross_entropy(x, y.to("strict")), DeviceError, "cpu and strict"),
        (lambda x, y: F.cross_entropy(x.to("strict"), y), DeviceError, "cpu and strict"),
        (lambda x, y: F.nll_loss(x.sum(), y), ShapeError, "nll_loss"),
        (lambda x, y: F.one_hot(y, 1), IndexError, "label 1 .* below 1"),
        (lambda x, y: F.one_hot(-y), IndexError, "label -1"),
        (lambda x, y: F.one_hot(y[:0]), ArgumentError, "num_classes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(2, 3), nove.tensor([0, 1]))
