import pytest

import nove
from nove.errors import ArgumentError
from tests.op_table import WIDE, case, given, ints, normal, suite

VALUES, LABELS = normal((20,), grad=False), ints((20,), 4)

TestHistogram = suite(
    case("b.bincount(minlength=6), b.bincount(a)", VALUES, LABELS, order=0, dtypes=WIDE),
    case("a.histc(4, -1, 1), a.histogram(3, density=True)", VALUES, order=0, dtypes=WIDE),
    case("lib.bucketize(a, b), lib.isin(a, b)", LABELS, given([1, 3], "int64"), order=0),
    case(
        "a.unique_consecutive(True, True), a.view(10, 2).unique_consecutive(dim=0)", LABELS, order=0
    ),
    case(
        "lib.histogramdd(a.view(10, 2), [2, 3], weight=a[:10].abs(), density=True)",
        VALUES,
        order=0,
        dtypes=WIDE,
    ),
    in_databases=True,
)


def test_values_that_have_no_bin_are_named():
    with pytest.raises(IndexError, match="bincount: value -1 is out of range"):
        nove.tensor([2, -1]).bincount()
    with pytest.raises(ArgumentError, match="finite range"):
        nove.tensor([0, nove.inf]).histc()
