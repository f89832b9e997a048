import pytest

import nove
from tests.op_table import case, given, ints, mask, suite

DISTINCT = given([[2, 0], [1, 3]], "int64")

TestGathering = suite(
    case("lib.gather(a, 1, b), a.gather(-2, b)", (3, 4), ints((2, 3), 3)),
    case("a.gather(0, b), a.index_select(0, b)", (), ints((), 1)),
    case(
        "lib.scatter(a, 1, c, b), a.scatter(1, c, 2.0), a.scatter(1, c, value=1)",
        (3, 4),
        (2, 2),
        DISTINCT,
    ),
    case("(a * 1).scatter_(1, c, b), (a * 1).scatter_add_(1, c, b)", (3, 4), (2, 2), DISTINCT),
    case("lib.scatter_add(a, 0, c, b)", (3, 4), (5, 4), ints((5, 4), 3)),
    case("lib.index_select(a, 1, b), a.index_select(0, b[:0])", (3, 4), ints((5,), 4)),
    case(
        "lib.index_add(a, 1, c, b), (a * 1).index_add_(-1, c, b, alpha=2)",
        (3, 4),
        (3, 5),
        ints((5,), 4),
    ),
    case("lib.masked_select(a, b), a.masked_scatter(b, c)", (3, 4), mask((4,)), (2, 6)),
    case("lib.nonzero(a), a.nonzero(as_tuple=True), b.nonzero()", ints((3, 4), 2), (), order=0),
    in_databases=True,
)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_named(index, device):
    with pytest.raises(IndexError, match=f"index {index} is out of range.*below 4"):
        nove.zeros(4, device=device).gather(0, nove.tensor([index], device=device)).tolist()


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_named_among_many(index):
    x, ids = nove.zeros(4, 3), nove.tensor([0] * 999 + [index])
    with pytest.raises(IndexError, match=f"index_select: index {index} is out of range"):
        x.index_select(0, ids)
    with pytest.raises(IndexError, match=f"index_add: index {index} is out of range"):
        x.index_add_(0, ids, nove.ones(1000, 3))
    assert not x.any()


def test_many_gathers_from_one_tensor_add_their_gradients(device):
    x = nove.zeros(3, 200, device=device, requires_grad=True)
    ids = nove.tensor([0, 2, 2], device=device)
    (x[ids].sum() + x.index_select(0, ids).sum() + x[ids[:1]].sum() + x.sum()).backward()
    assert x.grad[:, -1].tolist() == [4, 1, 5]
