import pytest

import nove
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, given, ints, suite

TestEmbedding = suite(
    case("F.embedding(a, b)", ints((2, 5), 4), (4, 3)),
    case("F.embedding(a, b)", ints((3,), 4, dtype="int32"), (4, 3)),
    case("F.embedding(a, b)", ints((), 4), (4, 3)),
    case("F.embedding(a, b)", ints((0, 2), 4), (4, 3)),
    case("F.embedding(a, b, padding_idx=-1)", given([3, 0, 3, 1], "int64"), (4, 3), order=0),
    case("F.embedding(a, b, max_norm=1.0), b * 1", given([3, 0, 3], "int64"), (4, 3), order=0),
    case("F.embedding(a, b, scale_grad_by_freq=True)", given([3, 0, 3], "int64"), (4, 3), order=0),
    case(
        "[F.embedding_bag(a, b, c, mode=m, padding_idx=2) for m in ('sum', 'mean', 'max')]",
        *(given([3, 0, 2, 1, 3, 2], "int64"), (4, 2), given([0, 3, 3, 5], "int64")),
        dtypes=WIDE,
    ),
    case(
        "F.embedding_bag(a, b, mode='sum', per_sample_weights=c)",
        ints((2, 3), 4),
        (4, 2),
        (2, 3),
        dtypes=WIDE,
    ),
)


def test_the_padding_row_has_no_second_derivative_either():
    table = nove.ones(3, 2, requires_grad=True)
    rows = F.embedding(nove.tensor([0, 1, 1]), table, padding_idx=0)
    (grad,) = nove.autograd.grad((rows**3).sum(), table, create_graph=True)
    grad.sum().backward()
    assert grad[:, 0].tolist() == [0, 6, 0]
    assert table.grad[:, 0].tolist() == [0, 12, 0]


def test_ids_that_change_before_backward_are_noticed():
    ids = nove.tensor([0, 1])
    rows = F.embedding(ids, nove.ones(3, 2, requires_grad=True))
    ids += 1
    with pytest.raises(AutogradError, match="embedding"):
        rows.sum().backward()


@pytest.mark.parametrize("bad", [4, -1])
def test_an_id_out_of_range_is_named_with_the_limit(bad, device):
    with pytest.raises(IndexError, match=f"token id {bad} .* below 4"):
        F.embedding(nove.tensor([0, bad], device=device), nove.ones(4, 2, device=device)).cpu()


def test_bad_input():
    ids, table = nove.tensor([0]), nove.ones(4, 2)
    with pytest.raises(DTypeError, match="integer"):
        F.embedding(ids.float(), table)
    with pytest.raises(ShapeError, match="matrix"):
        F.embedding(ids, table[0])
    with pytest.raises(ArgumentError, match="padding_idx"):
        F.embedding(ids, table, padding_idx=4)


@pytest.mark.parametrize(
    ("offsets", "options", "error", "message"),
    [
        (None, {}, ShapeError, "a vector of each"),
        ([1, 2], {}, IndexError, "first offset 1"),
        ([0, 4], {}, IndexError, "offset 4"),
        ([0, 2, 1], {}, IndexError, "step between offsets -1"),
        ([0], {"mode": "min"}, ArgumentError, "min"),
        ([0], {"per_sample_weights": nove.ones(3)}, ArgumentError, "sum"),
    ],
)
def test_bad_bags(offsets, options, error, message):
    ids, offsets = nove.tensor([0, 1, 2]), offsets and nove.tensor(offsets)
    with pytest.raises(error, match=message):
        F.embedding_bag(ids, nove.ones(4, 2), offsets, **options)
