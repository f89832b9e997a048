import pytest

import nove
from nove.errors import ArgumentError, ShapeError
from nove.nn import functional as F
from tests.op_table import case, ints, mask, suite

TestPad = suite(
    case("F.pad(a, (1, 2)), F.pad(a, [0, 1, 2, 0], value=-1.5), F.pad(a, (0, 0))", (2, 3)),
    case("F.pad(a, (-1, 2, 1, -2)), F.pad(a, (-4, 0))", (3, 4)),
    case("F.pad(a, (1, 1, 1, 0), value=2)", (0, 2)),
    case("F.pad(a, ())", ()),
    case("F.pad(a.expand(2, 3), (1, 0))", ()),
    case(
        "F.pad(a, (1, 1), value=-100), F.pad(b, (0, 2), value=True)",
        ints((3,), 5),
        mask((2,)),
        order=0,
    ),
    case("F.pad(a, (2, 1, 0, 2), 'reflect'), F.pad(a[0], (3, 0), 'reflect')", (1, 2, 3, 4)),
    case("F.pad(a, (5, 1, 0, 2), 'replicate')", (2, 2, 3)),
    case("F.pad(a, (3, 1, 0, 2), 'circular')", (1, 2, 2, 3)),
    case("[F.pad(a, (-2, 2), 'reflect'), F.pad(a, (2, -1), 'replicate')]", (1, 2, 4)),
    case("F.pad(a, (-1, 2), 'circular')", (1, 2, 4), order=2),
    case("F.pad(a, (1, 1, 1, 1), 'reflect')", (0, 2, 3, 3)),
    in_databases=True,
)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((1,),), ShapeError, r"\(1,\).*\(2, 3\)"),
        (((1,) * 6,), ShapeError, "pair"),
        (((-2, -2),), ShapeError, "crops"),
        (((3, 0), "reflect"), ShapeError, "too small"),
        (((0, 4), "circular"), ShapeError, "too small"),
        (((1, 1), "edge"), ArgumentError, "edge"),
        (((1, 1), "reflect", 2), ArgumentError, "no value"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        F.pad(nove.ones(2, 3), *arguments)
