"""The linear algebra that PyTorch has at its top level, mostly from before `linalg`."""

from __future__ import annotations

import math
from typing import NamedTuple

from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.arguments import whole_number
from nove.errors import ShapeError
from nove.ops import decompositions, linear_systems
from nove.ops.decompositions import QRResult, geqrf, householder_product, pinv, reflected, svdvals
from nove.ops.linear_systems import (
    check_matrices,
    cholesky_solve,
    det,
    identity_like,
    inv,
    lu_factor_ex,
    lu_unpack,
    matrix_op,
    slogdet,
    solve_triangular,
)
from nove.ops.matrix_functions import matrix_exp, matrix_power
from nove.ops.random import randn

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "det", "geqrf", "inverse", "logdet", "lu",
    "lu_solve", "lu_unpack", "matrix_exp", "matrix_power", "orgqr", "ormqr", "pca_lowrank",
    "pinverse", "qr", "slogdet", "svd", "svd_lowrank", "triangular_solve",
]  # fmt: skip


class USVResult(NamedTuple):
    """A matrix as `U @ diag(S) @ V.mH`."""

    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolveResult(NamedTuple):
    """A solution, and a copy of the matrix."""

    solution: Tensor
    cloned_coefficient: Tensor


def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return inv(input)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return pinv(input, rcond)


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return linear_systems.cholesky(input, upper=upper)


@matrix_op
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    check_matrices("cholesky_inverse", input)
    return cholesky_solve(identity_like(input), input, upper)


@matrix_op
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, and NaN if that is real and negative."""
    sign, size = slogdet(input)
    return size + sign.log() if input.is_complex() else size.masked_fill(sign < 0, math.nan)


@matrix_op
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> USVResult:
    """`linalg.svd` with `V` for `Vh`, and not the full matrices if `some`."""
    if compute_uv:
        u, s, vh = decompositions.svd(input, not some)
        return USVResult(u, s, vh.mH)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return USVResult(u, svdvals(input), v)


def qr(input: Tensor, some: bool = True) -> QRResult:
    """`linalg.qr`, in mode "reduced" if `some`."""
    return decompositions.qr(input, "reduced" if some else "complete")


def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return householder_product(input, input2)


@matrix_op
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3` or `input3 @ Q` for the `Q` that `geqrf` gave, or its conjugate transpose."""
    check_matrices("ormqr", input, square=False)
    if input3.shape[:-2] != input.shape[:-2] or input3.ndim < 2:
        raise ShapeError(f"ormqr: shapes {shape_of(input)} and {shape_of(input3)} do not fit.")
    q = reflected("ormqr", input, input2, identity_like(input, input.shape[-2]))
    q = q.mH if transpose else q
    return q @ input3 if left else input3 @ q


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`."""
    return tuple(lu_factor_ex(A, pivot=pivot, check_errors=not get_infos)[: 2 + get_infos])


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
    return linear_systems.lu_solve(LU_data, LU_pivots, input)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolveResult:
    """`linalg.solve_triangular`, with the right-hand side first."""
    a = A.mT if transpose else A
    x = solve_triangular(a, input, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolveResult(x, A.expand(*x.shape[:-2], *A.shape[-2:]).clone())


@matrix_op
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """About the first `q` columns of `svd(A - M)`, from a random subspace refined `niter` times."""
    check_matrices("svd_lowrank", A, square=False)
    a, count = A if M is None else A - M, whole_number("svd_lowrank: q", 6 if q is None else q, 0)
    basis = qr(a @ randn(a.shape[-1], count, dtype=a.dtype, device=a.device)).Q
    for _ in range(whole_number("svd_lowrank: niter", 2 if niter is None else niter, 0)):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, v = svd(basis.mH @ a)
    return basis @ u, s, v


@matrix_op
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows less their mean. The columns of `V` are the principal directions."""
    check_matrices("pca_lowrank", A, square=False)
    most = min(A.shape[-2:])
    count = min(6, most) if q is None else whole_number("pca_lowrank: q", q, 0, most)
    return svd_lowrank(A, count, niter, A.mean(-2, True) if center else None)


@methods
class MatrixMethods:
    """Linear algebra as methods."""

    cholesky = cholesky
    cholesky_inverse = cholesky_inverse
    cholesky_solve = cholesky_solve
    det = det
    geqrf = geqrf
    inverse = inverse
    logdet = logdet
    lu = lu
    lu_solve = lu_solve
    matrix_exp = matrix_exp
    matrix_power = matrix_power
    orgqr = orgqr
    ormqr = ormqr
    pinverse = pinverse
    qr = qr
    slogdet = slogdet
    svd = svd
    triangular_solve = triangular_solve
