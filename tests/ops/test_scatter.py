import math

import pytest

import nove
from tests.op_table import WIDE, case, given, ints, suite

IDS = given([2, 0], "int64")

TestScatter = suite(
    *(
        case(
            f"a.scatter_reduce(0, c, b, '{name}'), "
            f"(a * 1).scatter_reduce_(0, c, b, '{name}', include_self=False)",
            (3,),
            (4,),
            given([2, 0, 2, 2], "int64"),
            dtypes=WIDE,
        )
        for name in ("mean", "prod", "amax")
    ),
    case("a.scatter_reduce(0, b, b, 'amin')", ints((3,), 9), ints((5,), 3), order=0),
    case("a.index_copy(1, c, b), a.index_fill(1, c, b[0, 0])", (2, 3), (2, 2), IDS),
    case("a.take(c), a.put(c, b), a.take_along_dim(c[None], 1)", (2, 3), (2,), IDS),
    case(
        "a.select_scatter(b, 1, 2), a.diagonal_scatter(b), (a * 1).fill_diagonal_(2)", (2, 3), (2,)
    ),
    case("a.slice_scatter(b, 1, 0, 3, 2), lib.fill(a, 2) * a", (2, 3), (2, 2)),
    case("a.index_reduce(1, c, b, 'mean')", (2, 3), (2, 2), IDS, dtypes=WIDE),
    in_databases=True,
)


def test_a_nan_wins_a_scattered_maximum(device):
    x, values = nove.tensor([[0, math.nan, 0], [math.nan, 5, 5]], device=device)
    found = x.scatter_reduce(0, nove.tensor([0, 1, 2], device=device), values, "amax")
    assert str(found.tolist()) == "[nan, nan, 5.0]"


@pytest.mark.parametrize("name", ["index_copy_", "index_fill_"])
def test_an_index_out_of_range_changes_nothing(name):
    x = nove.zeros(3)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        getattr(x, name)(0, nove.tensor([0, 3]), nove.ones(2) if name == "index_copy_" else 1)
    assert not x.any()
