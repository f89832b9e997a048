import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, between, case, suite

IMAGE, POINTS = (1, 2, 2, 3), between((1, 1, 3, 2), -1.5, 1.5)

pytestmark = pytest.mark.filterwarnings("ignore:Since version 1.3.0")  # PyTorch, of a size of 1

TestGrid = suite(
    case("F.grid_sample(a, b, 'bilinear', 'zeros', False)", IMAGE, POINTS, dtypes=WIDE),
    case("F.grid_sample(a, b, 'bicubic', 'reflection', True)", IMAGE, POINTS, order=1, dtypes=WIDE),
    case("F.grid_sample(a, b, 'nearest', 'border', False)", IMAGE, POINTS, order=1, dtypes=WIDE),
    case(
        "F.grid_sample(a, F.affine_grid(b, (1, 1, 1, 2, 2), True), align_corners=True)",
        (1, 1, 2, 2, 2),
        between((1, 3, 4), -0.5, 0.5),
        order=1,
        dtypes=WIDE,
    ),
    case("F.affine_grid(a, (2, 1, 1, 3), False)", (2, 2, 3), dtypes=WIDE),
)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("aligned", [False, True])
def test_the_identity_map_gives_the_input(mode, aligned):
    x = nove.randn(2, 3, 4, 5)
    grid = F.affine_grid(nove.eye(2, 3).expand(2, 2, 3), x.shape, aligned)
    assert F.grid_sample(x, grid, mode, align_corners=aligned).allclose(x, atol=1e-5)


def test_a_point_far_outside_is_zero_and_a_nan_is_nan():
    x = nove.full((1, 1, 2, 2), nove.inf)
    found = F.grid_sample(x, nove.tensor([[[[1e30, 0], [nove.nan, 0]]]])).flatten()
    assert found[0] == 0 and found[1].isnan()


def test_bad_input():
    x, grid = nove.ones(IMAGE), nove.ones(1, 2, 2, 2)
    with pytest.raises(ShapeError, match=r"\(1, 2, 2, 3\) and \(1, 2, 2, 1\)"):
        F.grid_sample(x, grid[..., :1])
    with pytest.raises(ArgumentError, match="reflect"):
        F.grid_sample(x, grid, padding_mode="reflect")
    with pytest.raises(ShapeError, match=r"\(2, 3\) for"):
        F.affine_grid(nove.eye(2, 3), IMAGE)
