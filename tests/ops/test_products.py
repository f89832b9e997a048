import pytest

import nove
from tests.op_table import WIDE, case, ints, suite

TestProducts = suite(
    case("a.addmm(b, b, beta=2), a.addmv(b, a, alpha=3), b.addr(a, a), b.trace()", (2,), (2, 2)),
    case("a.baddbmm(b, b.mT, beta=0), a.addbmm(b, b.mT)", (2,), (2, 2, 1)),
    case("lib.tensordot(a, b, 1), a.inner(b.T), a.kron(b), a.cross(b.T, 1)", (2, 3), (3, 2)),
    case("lib.cdist(a, b, 1), a.dist(b[0]), a.renorm(2, 0, 1)", (2, 2), (3, 2), dtypes=WIDE),
    case("lib.cdist(a, b, 2, 'use_mm_for_euclid_dist')", (2, 2), (3, 2), dtypes=WIDE),
    case("a.mv(b), b.vdot(b)", (2, 3), (3,)),
    case("lib.tensordot(a[:, :1], a.T, 1)", ints((2, 3), 9, dtype="int32"), order=0),
    in_databases=True,
)


@pytest.mark.parametrize("rows", [3, 30])
def test_a_distance_from_itself_leaves_the_gradient_finite(rows):
    x = nove.randn(rows, 4, requires_grad=True)
    nove.cdist(x, x).sum().backward()
    assert x.grad.isfinite().all()
