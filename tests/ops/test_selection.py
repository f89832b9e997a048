import math

from tests.op_table import case, given, ints, mask, suite

TestMasking = suite(
    case("lib.where(c, a, b), a.where(c, b)", (3, 4), (4,), mask((3, 1))),
    case("lib.where(b, a, 0), lib.where(b, 2.5, a)", (3, 4), mask((4,))),
    case("lib.where(a, 1.0, 0.0), lib.where(a, 1, 0), lib.where(a)", mask((3, 4)), order=0),
    case("a.masked_fill(b, 2), lib.masked_fill(a, b, c)", (3, 4), mask((4,)), ()),
    case("(a * 1).masked_fill_(b, -float('inf')).softmax(1)", (3, 2), given([True, False], "bool")),
    case("a.masked_fill(b, 2.5), b.masked_fill(b, 0)", ints((4,), 5), mask((4,)), order=0),
    case("lib.maximum(a, b), lib.minimum(a, b)", (3, 4), (4,)),
    case("a.maximum(b), a.minimum(b)", given([1, 2, math.nan]), given([1, 3, 0.0]), order=0),
    case("lib.clamp(a, -0.5, 0.5), lib.clip(a, min=0), a.clamp(max=0)", (3, 4)),
    case("lib.clamp_min(a, 0.2), lib.clamp_max(a, b), a.clamp(b, b + 1)", (3, 4), (4,)),
    case("a.clamp(0, 1), a.clamp(1, 0)", given([0.0, 1.0, math.nan, 0.5]), order=0),
    case("a.clamp(1, 3), a.clamp(0.5, 2.5)", ints((6,), 5), order=0),
    case("(a * 1).clamp_(-1, 1).clamp_min_(-0.5).clamp_max_(0.5)", (3, 4)),
    case(
        "lib.nan_to_num(a, 1, 2, 3), a.nan_to_num()",
        given([1, math.nan, math.inf, -math.inf]),
        order=0,
    ),
    case("(a * 1).nan_to_num_()", (3,)),
    case("lib.tril(a), lib.triu(a, 1), a.tril(-1), (a * 1).triu_().tril_(1)", (2, 3, 4)),
    case("a.tril(), b.triu()", mask((3, 3)), ints((0, 2), 4), order=0),
    in_databases=True,
)
