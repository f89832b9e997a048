import math

import pytest

import nove
from tests.op_table import WIDE, case, given, ints, mask, suite

TIES = given([[1.0, 3.0, 3.0, 1.0], [2.0, 2.0, 0.0, 0.0]])
WITH_NAN = given([1.0, math.nan, -1.0, 5.0])

TestOrdering = suite(
    case("lib.amax(a), lib.amin(a, 1), a.amax((0, 2), True), b.amax()", (2, 3, 4), ()),
    case("lib.max(a), lib.min(a), lib.max(a, b), a.min(other=b)", (3, 4), (4,)),
    case("a.max(1), a.min(dim=0, keepdim=True), a.max(-1).values, b.max(0)", (3, 4), ()),
    case("a.max(), a.amin(1), a.max(1), a.min(1).indices", TIES, order=0),
    case("a.max(), a.max(0), a.argmin(), a.sort(), a.sort(descending=True)", WITH_NAN, order=0),
    case("lib.argmax(a), lib.argmin(a, 1), a.argmax(0, True), b.argmax()", (3, 4), (), order=0),
    case("a.max(), a.argmax(1), b.max(0), a.max(0)", ints((3, 4), 9), mask((4,)), order=0),
    case(
        "lib.sort(a), a.sort(0, descending=True), b.sort(), c.sort()",
        (3, 4),
        (),
        (0, 2),
        dtypes=WIDE,
    ),
    case("a.sort(stable=True, descending=True), lib.argsort(a, stable=True)", TIES, order=0),
    case("lib.topk(a, 2), a.topk(1, 0, largest=False), a.topk(0)", (3, 4), dtypes=WIDE),
    case(
        "lib.searchsorted(a.sort()[0], b), lib.searchsorted(a.sort()[0], 2)",
        ints((6,), 5),
        ints((2, 3), 5),
        order=0,
    ),
    case(
        "lib.searchsorted(a.sort()[0].contiguous(), b, right=True)",
        ints((2, 6), 5),
        ints((2, 3), 5),
        order=0,
    ),
    case(
        "lib.unique(a), a.unique(return_inverse=True, return_counts=True)", ints((3, 4), 4), order=0
    ),
    case("lib.unique(a, dim=0, return_inverse=True)", ints((8, 2), 2), order=0),
    in_databases=True,
)


def test_a_maximum_tied_70000_times_in_float16_has_gradients_that_sum_to_one(device):
    x = nove.ones(70_000, dtype=nove.float16, device=device, requires_grad=True)
    x.max().backward()
    assert x.grad.double().sum().item() == pytest.approx(1, abs=2e-3)
