import math

import nove
from tests.op_table import case, given, ints, mask, suite

SPECIAL = given([0.0, 0.1, math.inf, -math.inf, math.nan])

TestComparison = suite(
    case("a == b, a != b, a < b, a <= b, a > b, a >= b", ints((3, 4), 3), ints((4,), 3), order=0),
    case(
        "lib.eq(a, b), lib.ne(a, 1), lib.lt(a, 0.5), lib.le(b, a)", ints((3, 4), 3), (4,), order=0
    ),
    case("lib.gt(a, b), lib.ge(a, b), lib.greater(a, 0), lib.less(a, 0)", (), (0, 2), order=0),
    case("a == a, a == 0.1, a > 0, 0 > a, a != a", SPECIAL, order=0),
    case("lib.isnan(a), lib.isinf(a), lib.isfinite(a), b.isnan()", SPECIAL, ints((2,), 3), order=0),
    case("lib.isclose(a, a + 0.01, 0.05), a.isclose(a, equal_nan=True)", SPECIAL, order=0),
    case("a & b, a | b, a ^ b, ~a, a & True", mask((3, 4)), mask((4,)), order=0),
    case("lib.bitwise_and(a, 5), lib.bitwise_or(a, b)", ints((5,), 99), mask((5,)), order=0),
    case("lib.bitwise_xor(a, 5), lib.bitwise_not(a)", ints((5,), 99), order=0),
    case("a.clone().__iand__(b).__ior__(~a).__ixor__(b)", mask((5,)), mask((5,)), order=0),
    case("lib.logical_and(a, b), lib.logical_or(a, b)", ints((6,), 2), mask((6,)), order=0),
    case("lib.logical_xor(a, b), lib.logical_not(a)", ints((6,), 2), mask((6,)), order=0),
    in_databases=True,
)


def test_whole_tensor_comparisons(device):
    x = nove.tensor([1.0, 2.0], device=device)
    assert nove.equal(x, x.clone())
    assert not nove.equal(x, x[None])
    assert nove.allclose(x, x + 1e-6)
    assert not nove.allclose(x, x + 1e-3)


def test_equality_with_other_objects_is_left_to_python():
    x = nove.ones(2)
    assert (x == None) is False  # noqa: E711
    assert x != "text"
    assert {x: 1}[x] == 1
