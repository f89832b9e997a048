import math

import pytest

import nove
from nove.errors import DTypeError
from tests.op_table import WIDE, case, given, ints, positive, suite

SPECIAL = given([0.0, -0.0, -1.5, math.inf, -math.inf, math.nan], grad=False)

TestBinary = suite(
    case("a.copysign(b), a.hypot(b), a.fmax(b), a.fmin(b), lib.rsub(a, b, alpha=2)", (2, 3), (3,)),
    case("a.ldexp(b), a.frexp().mantissa, a.float_power(2)", positive((3,)), ints((3,), 4)),
    case("a.signbit(), a.isposinf(), a.isneginf(), a.heaviside(a.flip(0))", SPECIAL, order=0),
    case("a.nextafter(a.flip(0)) != a", SPECIAL, order=0, dtypes=WIDE),
    case("a.gcd(b), a.lcm(b), a << b, a >> 1, 1 << b", ints((5,), 40, -9), ints((5,), 9), order=0),
    case("a ** b, 2 ** b", ints((9,), 3, -2), ints((9,), 3, -3), order=0),
    case("a.bitwise_left_shift(a), a.bitwise_right_shift(1), a.positive()", ints((5,), 5), order=0),
    in_databases=True,
)


def test_floats_cannot_be_shifted():
    with pytest.raises(DTypeError, match="needs integers, not float32"):
        nove.ones(2) << 1
