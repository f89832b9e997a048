import math
from statistics import NormalDist

import pytest

import nove
from nove.errors import ArgumentError
from tests.op_table import WIDE, between, case, given, ints, positive, suite

OFF_POLES = given([-2.6, -0.4, 0.7, 1.0, 3.5, 25.0])
INSIDE = between((4,), 0.2, 0.8)

TestSpecial = suite(
    case("a.lgamma(), a.digamma(), lib.lgamma(b)", OFF_POLES, positive(())),
    case("lib.polygamma(1, a), a.polygamma(2), b.mvlgamma(2)", OFF_POLES, INSIDE, dtypes=WIDE),
    case("a.erfc(), a.i0(), lib.special.ndtr(a)", (4,)),
    case("lib.special.erfcx(a)", OFF_POLES, dtypes=WIDE),
    case("lib.special.i0e(a), lib.special.i1e(a), lib.special.i1(a / 9)", OFF_POLES, dtypes=WIDE),
    case("a.erfinv(), a.logit(), a.logit(0.3), lib.special.entr(a)", INSIDE),
    case("lib.special.ndtri(a), a[0].erfinv()", INSIDE, dtypes=WIDE),
    case("a.logaddexp(b), a.logaddexp2(b)", (2, 3), (3,)),
    case("a.xlogy(b), lib.xlogy(2, b), a.xlogy(3), lib.special.xlog1py(a, b)", (4,), INSIDE),
    case("a.xlogy(a), a.lgamma(), a.erfinv()", ints((6,), 3), order=0),
    case("lib.special.log_ndtr(a), lib.special.log_ndtr(-a)", given([-0.3, 2.5, 6.0]), dtypes=WIDE),
    in_databases=True,
)


@pytest.mark.parametrize(
    ("function", "reference", "low", "high"),
    [
        (nove.lgamma, math.lgamma, -20.123, 200),
        (nove.erfc, math.erfc, -5, 26),
        (nove.special.log_ndtr, lambda x: math.log(math.erfc(-x / 2**0.5) / 2), -35, 1),
        (nove.special.ndtri, NormalDist().inv_cdf, 1e-300, 1 - 1e-15),
        (lambda x: x.erfinv().erf(), float, -1, 1),
        (nove.asinh, math.asinh, -1e3, 1e10),
        (nove.acosh, math.acosh, 1, 1e10),
    ],
)
def test_float64_is_accurate(function, reference, low, high):
    x = nove.linspace(low, high, 1000, dtype=nove.float64)
    assert function(x).tolist() == pytest.approx(list(map(reference, x.tolist())), rel=1e-12, abs=0)


def test_a_negative_order_is_refused():
    with pytest.raises(ArgumentError, match="polygamma: n must be a whole number from 0"):
        nove.polygamma(-1, nove.ones(1))
