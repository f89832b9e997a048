from tests.op_table import case, given, ints, suite

TestJoining = suite(
    case("lib.cat([a, b]), lib.concat((a, a, c), -1)", (2, 3), (1, 3), (2, 0)),
    case("lib.cat([b, a], 1), lib.cat([a, c])", (2, 3), (0,), ints((1, 3), 5)),
    case("lib.stack([a, b]), lib.stack((a, b, a), -1), lib.stack([c, c])", (2, 3), (2, 3), ()),
    case("lib.vstack([a, b]), lib.hstack([a, a]), lib.hstack([b, b])", (3,), (2, 3)),
    case("lib.flip(a, [0]), a.flip(0, -1), a.flip(dims=(1,)), b.flip(0)", (3, 4), ()),
    case("lib.roll(a, 1), a.roll(-1, 0), a.roll((1, 2), (0, 1))", (3, 4)),
    case("a.repeat(2, 1), a.repeat(2, 1, 3), a.repeat(0, 1), b.repeat(2)", (2, 3), ()),
    case("lib.tile(a, (2,)), a.tile(2, 1, 2)", (2, 3)),
    case("lib.repeat_interleave(a, 2), a.repeat_interleave(3, dim=-1)", (2, 3)),
    case("a.repeat_interleave(b, 1), lib.repeat_interleave(b)", (2, 3), given([2, 0, 1], "int64")),
    case("lib.diag(a), a.diag(-1), b.diag(), b.diag(1)", (3,), (3, 4)),
    case("lib.meshgrid(a, b, indexing='ij'), lib.meshgrid([a, b, a], indexing='xy')", (2,), (3,)),
    in_databases=True,
)
