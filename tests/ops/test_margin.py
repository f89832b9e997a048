import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, given, positive, suite

ROWS, SIGNS = (2, 3), given([1, -1], "int64")

TestMargin = suite(
    case("F.margin_ranking_loss(a, b, c, 0.5), F.hinge_embedding_loss(a, c)", (2,), (2,), SIGNS),
    case("F.cosine_embedding_loss(a, b, c, -0.9)", ROWS, ROWS, SIGNS, dtypes=WIDE),
    case("F.triplet_margin_loss(a, b, c, 2.0, swap=True)", ROWS, ROWS, ROWS, dtypes=WIDE),
    case(
        "F.multi_margin_loss(a, b, 2, 1.0, c)",
        ROWS,
        given([2, 0], "int64"),
        positive((3,), grad=False),
        dtypes=WIDE,
    ),
    case(
        "F.multilabel_margin_loss(a, b)",
        ROWS,
        given([[2, -1, 0], [0, 1, -1]], "int64"),
        dtypes=WIDE,
    ),
    in_databases=True,
)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.margin_ranking_loss(x, x, x[0]), ShapeError, r"\(2, 3\), \(3,\)"),
        (lambda x: F.cosine_embedding_loss(x, x, x), ShapeError, r"\(N,\)"),
        (lambda x: F.triplet_margin_loss(x, x, x, 0), ArgumentError, "positive margin"),
        (lambda x: F.multi_margin_loss(x, nove.tensor([0, 3])), IndexError, "label 3"),
        (lambda x: F.multi_margin_loss(x, nove.tensor([0])), ShapeError, "a label for each row"),
        (lambda x: F.multilabel_margin_loss(x, -2 * x.long()), IndexError, "label -2"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(ROWS))
