import math

import pytest

import nove
from tests.op_table import WIDE, case, given, ints, mask, positive, suite

TestReduction = suite(
    case("a.sum(), lib.sum(a, 1), a.sum((0, -1), keepdim=True), a.sum(axis=0)", (2, 3, 4)),
    case(
        "a.mean(), lib.mean(a, 1), a.mean([0, 2], True), a.mean(axis=0, keepdims=True)", (2, 3, 4)
    ),
    case("a.sum(), a.sum(0), a.mean(-1), b.sum(), b.sum(0)", (), (0, 3)),
    case("a.mean(), a.mean(1)", (0, 3), order=0),
    case("a.sum(0), a.mean(0)", (5000, 2), order=0),
    case(
        "a.sum(), b.sum(0), a.sum(dtype=lib.float32), a.prod()",
        mask((9,)),
        ints((3, 2), 9, 0, "int8"),
        order=0,
    ),
    case("a.sum_to_size(3, 1), a.sum_to_size((2, 1, 4))", (2, 3, 4)),
    case("a.prod(), lib.prod(a, 1), a.prod(0, True), b.prod(), b.prod(0)", (2, 3), ()),
    case("a.prod(1), a.cumprod(1)", given([[1.5, 0, 2, 3], [0, 0, 2, 1], [1, 2, 3, 0]])),
    case("lib.cumsum(a, 0), a.cumsum(-1), b.cumsum(0), c.cumsum(0)", (3, 4), (), (0, 2)),
    case("lib.cumprod(a, 0), a.cumprod(-1), b.cumprod(0)", (3, 5), ()),
    case("a.cumsum(0), b.cumprod(0)", mask((5,)), ints((4,), 4, 1, "int32"), order=0),
    case("lib.diff(a), a.diff(2, 0), a.diff(prepend=b, append=b)", (3, 4), (3, 1)),
    case("a.diff()", mask((6,)), order=0),
    case("a.var(), lib.var(a, 1), a.var((0, 2), unbiased=False, keepdim=True)", (2, 3, 4)),
    case("a.std(), lib.std(a, 1, correction=0), a.std(False), a.std(0, True, True)", (3, 4)),
    case("a.std()", given([2.0, 2.0, 2.0]), order=0),
    case("a.norm(), lib.norm(a, 1), a.norm(dim=1), a.norm(3, (0, 1), True)", (3, 4)),
    case("a.norm(float('inf')), a.norm(-float('inf'), 1)", (3, 4)),
    case("a.norm(0.5), a.norm(-1, 0)", positive((3, 2)), dtypes=WIDE),
    case("a.norm(), a.norm(1), a.norm(3)", given([0.0, 0.0]), order=0),
    case("a.norm(0)", given([0.0, 2.0, -1.0], grad=False), order=0),
    case("lib.logsumexp(a, 1), a.logsumexp((0, 2), True), b.logsumexp(0)", (2, 3, 4), ()),
    case(
        "a.logsumexp(1)", given([[999, 1000], [-math.inf] * 2, [math.inf, 0]], grad=False), order=0
    ),
    case(
        "a.all(), lib.all(a, 1), a.any(0, True), lib.any(b), b.all()", mask((3, 2)), (0,), order=0
    ),
    case("lib.count_nonzero(a), a.count_nonzero(1)", ints((3, 4), 2), order=0),
    in_databases=True,
)


@pytest.mark.parametrize("dtype", [nove.float32, nove.float16, nove.bfloat16])
def test_long_sums_do_not_stall(dtype, device):
    x = nove.full((500_000, 2), 0.1, dtype=dtype, device=device)
    assert x.mean(0).tolist() == x[0].tolist()
