import math

import pytest

import nove
from nove.errors import ArgumentError
from tests.op_table import WIDE, case, given, ints, positive, suite

GAPS = given([[3.0, math.nan, 1.0, 2.0], [0.5, 4.0, -1.0, 2.5]])

TestStatistics = suite(
    case("a.median(), a.median(0), a.kthvalue(2, 1, True), a.msort()", (3, 4), dtypes=WIDE),
    case("lib.var_mean(a, 1), lib.std_mean(a), a.aminmax(dim=0)", (2, 3)),
    case("a.quantile(0.3), a.quantile(b, 1, True)", (2, 4), given([0.1, 0.9]), dtypes=WIDE),
    case("a.median(1), a.nanmedian(), a.nansum(0), a.nanmean(1)", GAPS, order=0),
    case("a.quantile(0.5, 1), a.nanquantile(0.4, 1)", GAPS, order=0, dtypes=WIDE),
    case("a.mode().values, a.mode(0, True).values", ints((4, 7), 3), order=0),
    case("a.cov(aweights=b), a.corrcoef()", (2, 4), positive((4,)), dtypes=WIDE),
    case("a.cummax(0), a.cummin(1), a.logcumsumexp(1)", (2, 5)),
    case("lib.trapezoid(a, b), lib.cumulative_trapezoid(a, dx=2, dim=0)", (2, 3), (3,)),
    case("lib.gradient(a, spacing=[b.cumsum(0)], edge_order=2)", (4,), positive((4,)), dtypes=WIDE),
    in_databases=True,
)


def test_a_share_outside_0_to_1_is_refused(device):
    with pytest.raises(ArgumentError, match="q must be from 0 to 1"):
        nove.ones(3, device=device).quantile(50)


def test_masked_scores_leave_the_gradient_of_logcumsumexp_finite():
    x = nove.zeros(4, requires_grad=True)
    (x + nove.tensor([-math.inf, -math.inf, 0, 0])).logcumsumexp(0)[-1].backward()
    assert x.grad.tolist() == pytest.approx([0, 0, 0.5, 0.5])
