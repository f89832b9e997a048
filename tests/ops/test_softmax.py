import math

from tests.op_table import case, given, ints, suite

TestActivation = suite(
    *(
        case(f"lib.{f}(a), b.{f}(), c.{f}()", (3, 4), (), (0, 2))
        for f in ("relu", "sigmoid", "tanh")
    ),
    case("(a * 1).relu_(), (a * 1).sigmoid_(), (a * 1).tanh_()", (3, 4)),
    case("a.relu(), a.sigmoid(), a.tanh()", given([0.0, -200.0, 200.0]), order=0),
    case("a.relu(), a.sigmoid()", given([math.nan, math.inf, -math.inf], grad=False), order=0),
    case("a.relu(), a.sigmoid(), a.tanh()", ints((5,), 3, -3), order=0),
    case("a.softmax(-1), lib.softmax(a, 0), a.softmax(dim=1)", (2, 3, 4)),
    case("a.log_softmax(-1), lib.log_softmax(a, 0)", (2, 3, 4)),
    case("a.softmax(0), b.softmax(1), a.log_softmax(-1)", (), (2, 0), order=0),
    case("a.softmax(1, dtype=lib.float64)", (2, 3)),
    case("a.softmax(0)", given([1000.0, -math.inf, 999.0]), order=0),
    in_databases=True,
)
