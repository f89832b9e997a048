import itertools
import math

import pytest

import nove
from nove.errors import ArgumentError, AutogradError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, given, suite

FRAMES = (4, 2, 3)

TestCTC = suite(
    case(
        "F.ctc_loss(a.log_softmax(2), b, (4, 3), (2, 1))",
        FRAMES,
        given([[1, 1], [2, -1]], "int64"),
        order=1,
        dtypes=WIDE,
    ),
    case(
        "F.ctc_loss(a.log_softmax(2), b, c, c.new_tensor([3, 1]), 2, 'none', True)",
        FRAMES,
        given([0, 0, 0, 1], "int64"),
        given([4, 2], "int32"),
        order=1,
        dtypes=WIDE,
    ),
)


@pytest.mark.parametrize("target", [[], [1], [1, 1], [2, 1, 2], [1, 1, 1]])
def test_it_sums_over_every_path_that_spells_the_target(target):
    logs = nove.randn(4, 3, dtype=nove.float64).log_softmax(1)
    chances, total = logs.exp().tolist(), 0
    for path in itertools.product(range(3), repeat=4):
        if [label for label, _ in itertools.groupby(path) if label] == target:
            total += math.prod(row[label] for row, label in zip(chances, path, strict=True))
    labels = nove.tensor(target, dtype=nove.int64)
    loss = F.ctc_loss(logs, labels, 4, len(target), reduction="none")
    assert loss.shape == () and math.exp(-loss) == pytest.approx(total, rel=1e-12)


def test_a_second_derivative_is_refused():
    x = nove.randn(FRAMES, requires_grad=True)
    loss = F.ctc_loss(x.log_softmax(2), nove.tensor([1, 2]), [4, 4], [1, 1])
    (grad,) = nove.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(AutogradError, match="second derivative"):
        grad.square().sum().backward()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[1], [3]], [4, 4], [1, 1]), IndexError, "label 3"),
        (([[1], [1]], [4, 5], [1, 1]), IndexError, "input length 5"),
        (([[1], [1]], [4, 4], [1, 2]), IndexError, "target length 2"),
        (([[1], [1]], [4], [1, 1]), ShapeError, "2 of input lengths"),
        (([[1]] * 4, [2] * 4, [1] * 4), ShapeError, "time first"),
        (([1, 1, 1], [4, 4], [1, 1]), ShapeError, "add up to 2"),
        (([[1], [1]], [4, 4], [1, 1], 3), ArgumentError, "blank"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        F.ctc_loss(nove.zeros(FRAMES), nove.tensor(arguments[0]), *arguments[1:])
