from tests.op_table import case, ints, suite

TestLinalg = suite(
    case("a @ b, lib.mm(a, b), b.T.mm(a.T)", (3, 4), (4, 2)),
    case("a @ a, a @ b, b.mT @ a, lib.dot(a, a), lib.outer(a, b[0, 0])", (3,), (2, 3, 4)),
    case("lib.matmul(a, b), a @ b[0], a[0, 0] @ b", (2, 1, 3, 2), (3, 2, 2)),
    case("lib.bmm(a, b)", (2, 3, 4), (2, 4, 2)),
    case("a @ b, b @ b.T", (2, 0), (0, 3)),
    case("a @ b", ints((3, 4), 9), ints((4, 2), 9), order=0),
)
