import pytest

import nove
from tests.op_table import case, suite

TestEinsum = suite(
    case("lib.einsum('ij,jk', a, b), lib.einsum('ij, jk -> kij', [a, b])", (2, 3), (3, 2)),
    case("lib.einsum('bhid,bhjd->bhij', a, b)", (2, 1, 2, 3), (2, 2, 2, 3)),
    case("lib.einsum('ii', a), lib.einsum('ii->i', a), lib.einsum('ji', a)", (3, 3)),
    case("lib.einsum('...i,i...->...', a, b), lib.einsum('...i->i', a)", (2, 2, 3), (3, 2)),
    case("lib.einsum('i,j,ij,->', a, b, c, d), lib.einsum('i,j', a, b)", (2,), (3,), (2, 3), ()),
)


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "i1", "ii"])
def test_bad_equations_are_refused(equation):
    with pytest.raises(RuntimeError, match="einsum"):
        nove.einsum(equation, nove.ones(2, 3))
