import pytest

import nove
from nove.errors import ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, normal, suite

TestPatches = suite(
    case("F.unfold(a, 2), F.unfold(a[0], (2, 3), (2, 1), (0, 1), (1, 2))", (2, 2, 3, 4)),
    case("F.unfold(a, 2)", (0, 2, 3, 3)),
    case("F.pixel_shuffle(a, 2), F.pixel_shuffle(a[0], 1)", (2, 8, 1, 2)),
    case("F.pixel_unshuffle(a, 2), F.pixel_unshuffle(a[0], 2)", (1, 2, 2, 4)),
    case("F.pixel_shuffle(a, 2)", normal((0, 4, 2, 2), grad=False), order=0),
    case(
        "F.fold(a, (3, 2), 2, 1, (0, 1), (1, 2)), F.channel_shuffle(a, 2)", (1, 4, 4), dtypes=WIDE
    ),
    case("F.fold(a, 3, (1, 2), 2)", (4, 3), dtypes=WIDE),
    in_databases=True,
)


@pytest.mark.parametrize("function", [F.unfold, F.pixel_shuffle, F.pixel_unshuffle])
def test_the_result_is_a_copy_and_a_misfit_is_named(function):
    x = nove.ones(1, 2, 3, 3)
    function(x, 1).zero_()
    assert x.all()
    with pytest.raises(ShapeError, match=rf"{function.__name__}.*\(1, 2, 3, 3\)"):
        function(x, 4)
