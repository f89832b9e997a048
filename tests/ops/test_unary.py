import math

import pytest

import nove
from tests.op_table import WIDE, between, case, given, ints, mask, positive, suite

ANYWHERE = "neg abs sign square exp expm1 sin cos atan sinh cosh erf floor ceil trunc round"
POSITIVE = "reciprocal sqrt rsqrt log log1p log2 log10"
INSIDE_ONE = "tan asin acos atanh"
SPECIAL = given([0.0, -0.0, -1.0, math.inf, -math.inf, math.nan], grad=False)

TestUnary = suite(
    *(
        case(f"lib.{name}(a), b.{name}(), c.{name}()", (3, 4), (), (0, 2))
        for name in ANYWHERE.split()
    ),
    *(
        case(f"lib.{name}(a), b.{name}()", positive((3, 4)), positive(()))
        for name in POSITIVE.split()
    ),
    *(case(f"lib.{name}(a)", between((3, 4), -0.8, 0.8)) for name in INSIDE_ONE.split()),
    *(
        case(f"a.{name}(), b.{name}()", SPECIAL, ints((4,), 3, -3), order=0)
        for name in f"{ANYWHERE} {POSITIVE} {INSIDE_ONE}".split()
    ),
    case("a.asinh(), (a * a + 1.5).acosh(), a.exp2(), a.frac(), a.deg2rad(), a.rad2deg()", (4,)),
    case("a.sinc()", given([0.0, 0.3, -2.0]), order=1),
    case("a.abs(), a.sign()", given([0.0, -2.0]), order=0),
    case("a.exp(), a.sign()", mask((4,)), order=0),
    case("a.round()", given([0.5, 1.5, 2.5, -0.5]), order=0),
    case("lib.round(a, decimals=1)", (5,), dtypes=WIDE),
    case("(a * 1).square_()", (3,)),
    case("-a, +a, abs(a)", (3,)),
    case("(a * 1).neg_().abs_().sqrt_() * 1, (a * 1).exp_() * 1, (a * 1).log_()", positive((3,))),
    case("(a * 1).sign_(), (a * 1).floor_(), (a * 1).round_()", (3,)),
    in_databases=True,
)


def test_erf_is_accurate_in_float64():
    x = nove.linspace(-7, 7, 2001, dtype=nove.float64)
    assert x.erf().tolist() == pytest.approx([math.erf(v) for v in x.tolist()], rel=1e-14, abs=0)
