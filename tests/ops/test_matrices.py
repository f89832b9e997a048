"""`nove.linalg`: linear systems, decompositions and functions of matrices."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import nove
from nove import linalg
from nove.errors import ArgumentError, DTypeError, ShapeError
from tests.op_table import WIDE, case, complex_normal, normal, suite
from tests.traces import Traced


def expanded(expression):
    """`L` is `linalg`, and `H` a positive-definite matrix."""
    text = expression.replace("L.", "lib.linalg.")
    return text.replace("(H", "(a @ a.mH + lib.eye(2, device=a.device)")


def both(expression, *shapes):
    """A real case and a complex one."""
    kinds = normal, complex_normal
    return [case(expanded(expression), *map(kind, shapes), dtypes=WIDE) for kind in kinds]


def derived(expression):
    """A smaller check, for ops that are made of those in `both`."""
    return case(expanded(expression), (2, 2), order=1, dtypes=WIDE)


TestMatrices = suite(
    *both("L.solve(a, b), L.solve(a, b[0], left=False)", (2, 2), (2, 2, 2)),
    *both("L.inv(a), L.det(a), L.slogdet(a), L.matrix_power(a, -3)", (1, 2, 2)),
    *both("L.solve_triangular(a, b, upper=False)", (2, 2), (2, 1)),
    *both("b.triangular_solve(a, upper=True, transpose=True, unitriangular=True)", (2, 2), (2, 1)),
    *both("L.cholesky(H), b.cholesky_solve(L.cholesky(H, upper=True), True)", (2, 2), (2, 1)),
    *both("L.lu(a)[1:], L.lu(a.T)[1:]", (3, 2)),
    *both("L.lu_solve(*L.lu_factor(a), b, adjoint=True)", (2, 2), (2, 1)),
    *both("(y := L.eigh(H))[0], y[1] * y[1][:1].conj(), L.eigvalsh(H, 'U')", (2, 2)),
    *both("(y := L.eig(a))[0], y[1] * y[1][:1].conj()", (2, 2)),
    *both("(y := L.svd(a, False)).S, y.U @ y.Vh, (y := L.svd(a.T)).U @ y.Vh[:2]", (3, 2)),
    *both("L.qr(a), L.qr(a.T)", (3, 2)),
    *both("L.pinv(a), L.pinv(a.T), L.lstsq(a, a[:, 0] ** 2, driver='gels')[:2]", (3, 2)),
    *both("L.matrix_exp(a), L.matrix_norm(a, 'nuc'), L.cond(a), L.matrix_rank(a)", (2, 2)),
    *both("L.householder_product(a, a[0]), L.vecdot(a, a), L.cross(a, a * a, dim=0)", (3, 1)),
    derived("L.cholesky_ex(H), L.inv_ex(a), L.lu_factor_ex(a), L.solve_ex(a, a.exp())"),
    derived("L.svdvals(a), L.eigvals(a).abs().sum(), L.vector_norm(a, 3), L.multi_dot([a] * 3)"),
    derived("L.tensorinv(a, 1), L.tensorsolve(a, a[0].exp()), a.inverse(), a.pinverse()"),
    derived("lib.cholesky_inverse(L.cholesky(H)), lib.logdet(H), lib.lu_unpack(*L.lu_factor(a))"),
    derived("a.orgqr(a[0]), a.ormqr(a[0], a)"),
    case(
        "a.geqrf(), lib.svd_lowrank(a, 2)[1], lib.pca_lowrank(a, 2)[1]",
        normal((3, 2), grad=False),
        order=0,
        dtypes=WIDE,
    ),
    in_databases=True,
)


def assert_close(found, expected):
    expected = expected.tolist() if isinstance(expected, nove.Tensor) else expected
    np.testing.assert_allclose(found.tolist(), expected, 1e-8, 1e-8)


@pytest.mark.parametrize("dtype", [nove.double, nove.cdouble])
def test_factors_multiply_back_at_a_size_that_takes_blocks(dtype, device):
    a, b = (nove.randn(2, 70, n, dtype=dtype, device=device) for n in (70, 3))
    positive = a @ a.mH + nove.eye(70, device=device)
    lower, (w, v), (u, s, vh) = linalg.cholesky(positive), linalg.eigh(positive), linalg.svd(b)
    assert_close(a @ linalg.solve(a, b), b)
    assert_close(a @ linalg.lu_solve(*linalg.lu_factor(a), b), b)
    assert_close(positive @ b.cholesky_solve(lower), b)
    assert_close(v * w[:, None] @ v.mH, positive)
    assert_close(u[..., :3] * s[:, None] @ vh, b)
    assert_close(linalg.lstsq(b, b).solution, nove.eye(3).expand(2, 3, 3))
    assert_close(linalg.householder_product(*b.geqrf()), linalg.qr(b).Q)
    for matrix in a[:, :40], a[..., :40]:
        p, low, up = linalg.lu(matrix)
        assert_close(p @ low @ up, matrix)


def test_exponentials_of_small_and_large_rotations(device):
    angles = nove.tensor([0, 1e-3, 2, 300], dtype=nove.double, device=device)
    turns = (angles[:, None, None] * angles.new_tensor([[0, -1], [1, 0]])).matrix_exp()
    assert_close(turns[..., 0], nove.stack([angles.cos(), angles.sin()], 1))


def test_a_low_rank_matrix(device):
    a = nove.randn(9, 2, dtype=nove.double, device=device)
    a = a @ a.T
    u, s, v = nove.svd_lowrank(a, 3)
    assert_close(u * s @ v.T, a)
    assert_close(a @ linalg.pinv(a, hermitian=True) @ a, a)
    assert linalg.matrix_rank(a) == 2
    assert linalg.matrix_rank(a, atol=s[:2].mean()) == 1


def test_failures_name_the_matrix_and_leave_the_others_right(device):
    a = nove.tensor([[[2.0, 0], [0, 4]], [[1, 1], [1, 1]]], device=device)
    for function, message in (linalg.inv, "singular"), (linalg.cholesky, "order 2"):
        with pytest.raises(linalg.LinAlgError, match=f"matrix 1 of the batch .*{message}"):
            function(a)
    inverse, factor = linalg.inv_ex(a), linalg.cholesky_ex(a)
    assert inverse.info.tolist() == factor.info.tolist() == [0, 2]
    assert inverse.inverse[0].tolist() == [[0.5, 0], [0, 0.25]]
    assert nove.allclose(factor.L[0], a[0].sqrt())
    assert linalg.cond(a, 1).tolist() == [2, math.inf]
    assert not linalg.solve_triangular(a.tril(-1), a, upper=False).isfinite().any()
    for function in linalg.cholesky, linalg.svd, linalg.eigh, linalg.eig:
        with pytest.raises(linalg.LinAlgError):
            function(a[0] * math.nan)


def test_gradients_stay_finite_where_they_exist(device):
    singular = nove.tensor([[1.0, 2], [2, 4]], device=device, requires_grad=True)
    singular.det().backward()
    assert nove.allclose(singular.grad, singular.new_tensor([[4, -2], [-2, 1]]))
    for values in linalg.eigvalsh, linalg.svdvals, lambda a: linalg.eigvals(a).real:
        equal = nove.eye(3, device=device, requires_grad=True)
        values(equal).sum().backward()
        assert nove.allclose(equal.grad, equal)


@pytest.mark.parametrize("decompose", [linalg.eigh, linalg.eig, linalg.svd])
def test_a_loss_may_not_depend_on_an_arbitrary_phase(decompose):
    a = nove.randn(3, 3, dtype=nove.cfloat, requires_grad=True)
    with pytest.raises(ArgumentError, match="phase"):
        decompose(a)[-1].imag.sum().backward()


def test_checks_leave_a_trace_closed():
    def step(a):
        return linalg.cholesky(a).inverse().det() + linalg.pinv(a).sum()

    assert Traced(step, [nove.eye(2)]).obstacle is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: linalg.inv(a[:1]), ShapeError, "square matrices"),
        (lambda a: linalg.svd(a[0]), ShapeError, "needs matrices"),
        (lambda a: linalg.det(a.long()), DTypeError, "floating-point"),
        (lambda a: linalg.qr(a.bfloat16()), DTypeError, "float32 or wider"),
        (lambda a: linalg.solve(a, a.double()), DTypeError, "one dtype"),
        (lambda a: linalg.solve(a, a[:1]), ShapeError, "do not fit A @ X = B"),
        (lambda a: linalg.eigh(a, "X"), ArgumentError, "UPLO"),
        (lambda a: linalg.matrix_norm(a, 3), ArgumentError, "ord must be"),
        (lambda a: linalg.norm(a[None], 2), ShapeError, "one dimension or two"),
        (lambda a: linalg.cross(a, a), ShapeError, "size 3"),
        (lambda a: linalg.lu_solve(a, a[0].int(), a), IndexError, "pivot 0"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.eye(2))


def test_results_have_names_and_pickle():
    result = pickle.loads(pickle.dumps(linalg.slogdet(-nove.eye(3))))
    assert (result.sign.item(), result.logabsdet.item()) == (-1, 0)


def test_the_top_level_spellings_load_on_first_use():
    code = "import sys, nove; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"nove.ops.linear_systems", "nove.ops.fourier", "numpy.fft"} & {*loaded}
