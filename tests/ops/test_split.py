from tests.op_table import case, suite

TestSplitting = suite(
    case("lib.narrow(a, 1, 1, 2), a.narrow(0, -2, 1), lib.select(a, 1, -1)", (3, 4)),
    case("lib.split(a, 2), a.split([1, 0, 3], 1), a.split(2, -1)[1], b.split(2)", (3, 4), (0, 2)),
    case("lib.chunk(a, 3, 1), a.chunk(2), b.chunk(2)", (3, 4), (0, 2)),
    case("lib.tensor_split(a, 3, 1), a.tensor_split([1, 5])", (3, 4)),
    case("lib.unbind(a), a.unbind(-1)[2], list(a[0])", (3, 4)),
    in_databases=True,
)
