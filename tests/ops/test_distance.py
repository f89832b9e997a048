import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, given, suite

TestDistance = suite(
    case("F.normalize(a), F.normalize(a, 1, -1), F.normalize(a, 3, (0, 2), 9.0)", (2, 3, 2)),
    case("F.normalize(a), F.normalize(b, dim=0)", (0, 3), ()),
    case("F.normalize(a)", given([[0.0, 0], [3, 4]]), order=0, dtypes=WIDE),
    case("F.cosine_similarity(a, b), F.cosine_similarity(a, b, -1)", (2, 1, 3), (4, 3)),
    case("F.cosine_similarity(a, a * 2)", (0, 3)),
    case("F.cosine_similarity(a, b, 0)", given([0.0, 0]), (2,), order=0, dtypes=WIDE),
    case("F.pairwise_distance(a, b, 3), F.pdist(a)", (3, 2), (2,), dtypes=WIDE),
    case("F.bilinear(a, b, c, d)", (2, 2), (2, 3), (2, 2, 3), (2,), dtypes=WIDE),
    in_databases=True,
)


def test_bad_input():
    with pytest.raises(ShapeError, match=r"cosine_similarity.*\(2, 3\) and \(2, 4\)"):
        F.cosine_similarity(nove.ones(2, 3), nove.ones(2, 4))
    with pytest.raises(ArgumentError, match="out"):
        F.normalize(nove.ones(2, 3), 2, 1, 1e-12, nove.ones(2, 3))
