"""Linear systems, inverses and determinants, with the Cholesky and LU factorisations.

Matrices are the last two dimensions, and those before them broadcast.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, Spec, allow_complex, no_results
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend.devices import namespace, to_host
from nove.backend.dtypes import LOW_PRECISION, Array, real_type
from nove.errors import ArgumentError, DTypeError, LinAlgError, ShapeError
from nove.kernels import matrices as kernels
from nove.kernels.matrices import INT32
from nove.ops.arguments import check_indices, check_inexact, check_same_dtype
from nove.ops.creation import eye
from nove.ops.join import cat
from nove.ops.op import op_in

matrix_op = op_in(Cast.FLOAT32)
"""`op` for what needs single precision or more."""


def check_matrices(name: str, a: Tensor, square: bool = True) -> None:
    """Refuse anything but matrices in single or double precision."""
    if len(shape := shape_of(a)) < 2 or (square and shape[-1] != shape[-2]):
        raise ShapeError(f"{name} needs {'square ' * square}matrices, not shape {shape}.")
    check_inexact(name, a)
    if dtype_of(a) in LOW_PRECISION:
        raise DTypeError(f"{name} needs float32 or wider, not {a.dtype}; use float().")


def _check_system(name: str, a: Tensor, b: Tensor, left: bool = True) -> None:
    check_matrices(name, a)
    check_same_dtype(name, a, b)
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        equation = "A @ X = B" if left else "X @ A = B"
        raise ShapeError(f"{name}: shapes {shape_of(a)} and {shape_of(b)} do not fit {equation}.")


def identity_like(a: Tensor, size: int | None = None) -> Tensor:
    """One identity matrix with the dtype and device of `a`, by default as wide as `a`."""
    return eye(a.shape[-1] if size is None else size, dtype=a.dtype, device=a.device)


def _raise_for(info: Array, name: str, problem: str) -> None:
    codes = to_host(info).reshape(-1)
    if codes.any():
        at = int(codes.nonzero()[0][0])
        which = f"matrix {at} of the batch" if info.ndim else "the matrix"
        raise LinAlgError(f"{name}: {which} {problem.format(codes[at])}.")


_check_info = Primitive("check_info", _raise_for, no_results)
_SINGULAR = "is singular, since pivot {} of its elimination is zero"
_INDEFINITE = (
    "is not positive-definite, from its leading minor of order {} on. If that is due to rounding, "
    "add a little to its diagonal or use float64"
)


def _info(a: Any) -> Spec:
    return Spec(a.shape[:-2], INT32)


def _solution(a: Any, b: Any, *options: bool) -> Spec:
    return Spec((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)


def _solve_gradients(g: Tensor, needs: list[bool], a: Tensor, x: Tensor) -> list[Tensor | None]:
    b_grad = _solve(a.mH, g)[0]
    return [-b_grad @ x.mH if needs[0] else None, b_grad]


def _triangular_gradients(
    g: Tensor, needs: list[bool], a: Tensor, x: Tensor, upper: bool, unit: bool
) -> list[Tensor | None]:
    b_grad = _substitute(a.mH, g, not upper, unit)
    if not needs[0]:
        return [None, b_grad]
    a_grad = -b_grad @ x.mH
    return [a_grad.triu(int(unit)) if upper else a_grad.tril(-unit), b_grad]


def _cholesky_gradient(g: Tensor, factor: Tensor, upper: bool) -> Tensor:
    g, lower = (g.mH, factor.mH) if upper else (g, factor)
    inner = (lower.mH @ g).tril()
    inner = _substitute(lower.mH, (inner + inner.tril(-1).mH) / 2, True, False)
    return solve_triangular(lower, inner, upper=False, left=False)


def _factor_gradients(
    g: Tensor, needs: list[bool], lower: Tensor, x: Tensor
) -> list[Tensor | None]:
    b_grad = _cholesky_solve(lower, g)
    return [-(b_grad @ (x.mH @ lower) + x @ (b_grad.mH @ lower)) if needs[0] else None, b_grad]


_solve: Primitive = Primitive(
    "solve",
    kernels.solve,
    lambda a, b: [_solution(a, b), _info(a)],
    _solve_gradients,
    outputs=("x", "info"),
)
_substitute: Primitive = Primitive(
    "solve_triangular", kernels.solve_triangular, _solution, _triangular_gradients, outputs=("x",)
)
_invert = Primitive(
    "invert", kernels.invert, lambda a: [a, _info(a)], {"a": lambda g, y: -y.mH @ g @ y.mH}
)
_cholesky = Primitive(
    "cholesky",
    kernels.cholesky,
    lambda a, upper: [a, _info(a)],
    {"a": _cholesky_gradient},
    outputs=("factor", "info"),
)
_cholesky_solve: Primitive = Primitive(
    "cholesky_solve", kernels.cholesky_solve, _solution, _factor_gradients, outputs=("x",)
)


class SolveResult(NamedTuple):
    """A solution, and for each matrix 0 or the place of its first zero pivot."""

    result: Tensor
    info: Tensor


class InverseResult(NamedTuple):
    """Inverses, and for each matrix 0 or the place of its first zero pivot."""

    inverse: Tensor
    info: Tensor


class CholeskyResult(NamedTuple):
    """Factors, and for each matrix 0 or the order of its first minor that is not positive."""

    L: Tensor
    info: Tensor


def is_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether the right-hand side `b` is a vector, or one for each of the matrices `a`."""
    return b.ndim == 1 or shape_of(b) == shape_of(a)[:-1]


@matrix_op
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveResult:
    """`solve`, which tells of singular matrices in `info` and does not raise."""
    vectors = is_vectors(A, B)
    if vectors and not left:
        raise ShapeError("linalg.solve: with left=False, B must be a matrix; use unsqueeze(-2).")
    b = B[..., None] if vectors else B
    _check_system("linalg.solve", A, b, left)
    x, info = _solve(A, b) if left else _solve(A.mT, b.mT)
    if check_errors:
        _check_info(info, "linalg.solve", _SINGULAR)
    return SolveResult(x[..., 0] if vectors else x if left else x.mT, info)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """`X` with `A @ X = B`, or with `X @ A = B` if not `left`. `B` may be vectors."""
    return solve_ex(A, B, left=left, check_errors=True).result


@matrix_op
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` from one triangle of `input`, whose diagonal is taken as ones if `unitriangular`."""
    _check_system("linalg.solve_triangular", input, B, left)
    if left:
        return _substitute(input, B, bool(upper), bool(unitriangular))
    return _substitute(input.mT, B.mT, not upper, bool(unitriangular)).mT


@matrix_op
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseResult:
    """`inv`, which tells of singular matrices in `info` and does not raise."""
    check_matrices("linalg.inv", A)
    inverse, info = _invert(A)
    if check_errors:
        _check_info(info, "linalg.inv", _SINGULAR)
    return InverseResult(inverse, info)


def inv(A: Tensor) -> Tensor:
    """The inverse. To multiply by it, `solve` is quicker and more accurate."""
    return inv_ex(A, check_errors=True).inverse


@matrix_op
def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyResult:
    """`cholesky`, which tells of failures in `info` and does not raise."""
    check_matrices("linalg.cholesky", input)
    factor, info = _cholesky(input, bool(upper))
    if check_errors:
        _check_info(info, "linalg.cholesky", _INDEFINITE)
    return CholeskyResult(factor, info)


def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `input = L @ L.mH`, or `L.mH` if `upper`."""
    return cholesky_ex(input, upper=upper, check_errors=True).L


@matrix_op
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """`X` with `A @ X = input`, where `input2` is the Cholesky factor of `A`."""
    _check_system("cholesky_solve", input2, input)
    return _cholesky_solve(input2.mH if upper else input2, input)


def _cofactor_gradient(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    inverse = _invert(a)[0].mT
    return (g * y).sum((-2, -1), True) * inverse - y @ g.mT @ inverse


def _slogdet_gradient(sign_grad: Tensor, g: Tensor, a: Tensor, sign: Tensor) -> list[Tensor]:
    if a.is_complex():
        g = g + 1j * (sign_grad * sign.conj()).imag
    return [g[..., None, None] * _invert(a)[0].mH]


_cofactors = Primitive("cofactors", kernels.cofactors, gradient={"a": _cofactor_gradient})
_det = Primitive(
    "det",
    np.errstate(all="ignore")(lambda a: namespace(a).linalg.det(a)),
    lambda a: Spec(a.shape[:-2], a.dtype),
    {"a": lambda g, a: g[..., None, None] * _cofactors(a)},
)
_slogdet = Primitive(
    "slogdet",
    kernels.slogdet,
    lambda a: [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_type(a.dtype))],
    _slogdet_gradient,
    outputs=("sign", "logabsdet"),
    differentiable=2,
)


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


@matrix_op
def det(A: Tensor) -> Tensor:
    """The determinant."""
    check_matrices("linalg.det", A)
    return _det(A)


@matrix_op
def slogdet(A: Tensor) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its absolute value."""
    check_matrices("linalg.slogdet", A)
    return SlogdetResult(*_slogdet(A))


def _lu_gradient(g: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    """That of the leading square, once the rest of a wide `U` or a tall `L` has been solved for."""
    p, lower, upper = lu_unpack(packed, pivots)
    size = min(packed.shape[-2:])
    low, up = lower[..., :size, :].mH, upper[..., :size].mH
    right = _substitute(low, g[..., :size, size:], True, True)
    below = solve_triangular(up, g[..., size:, :size], upper=False, left=False)
    corner = g[..., :size, :size]
    low_grad = (corner - right @ upper[..., size:].mH).tril(-1)
    up_grad = (corner - lower[..., size:, :].mH @ below).triu()
    inner = _substitute(low, (low @ low_grad).tril(-1) + (up_grad @ up).triu(), True, True)
    corner = solve_triangular(up, inner, upper=False, left=False)
    return p @ (cat([corner, right], -1) if right.shape[-1] else cat([corner, below], -2))


_lu = Primitive(
    "lu_factor",
    kernels.lu_factor,
    lambda a: [a, Spec((*a.shape[:-2], min(a.shape[-2:])), INT32), _info(a)],
    {"a": _lu_gradient},
    outputs=("packed", "pivots", "info"),
)
_permutation = Primitive(
    "permutation",
    kernels.permutation,
    lambda pivots, size, dtype: Spec((*pivots.shape[:-1], size, size), dtype),
)
allow_complex(_solve, _substitute, _invert, _cholesky, _cholesky_solve, _slogdet, _lu)
allow_complex(_det, _cofactors, holomorphic=True)


class LUFactorResult(NamedTuple):
    """Both triangles in one matrix, and the row, counted from 1, that each step swapped in."""

    LU: Tensor
    pivots: Tensor


class LUFactorExResult(NamedTuple):
    """`LUFactorResult`, and for each matrix 0 or the place of its first zero pivot."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class LUResult(NamedTuple):
    """A matrix as `P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


@matrix_op
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUFactorExResult:
    """`lu_factor`, which tells of singular matrices in `info` and does not raise."""
    check_matrices("linalg.lu_factor", A, square=False)
    if not pivot:
        raise ArgumentError("The LU factorisation always swaps rows; leave pivot=True.")
    result = LUFactorExResult(*_lu(A))
    if check_errors:
        _check_info(result.info, "linalg.lu_factor", _SINGULAR)
    return result


def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactorResult:
    """The LU factorisation with row swaps, in the compact form that `lu_solve` takes."""
    return LUFactorResult(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@matrix_op
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LUResult:
    """`P`, `L` and `U` from the results of `linalg.lu_factor`."""
    check_matrices("lu_unpack", LU_data, square=False)
    *batch, rows, columns = shape_of(LU_data)
    size, p = min(rows, columns), LU_data.new_empty(0)
    if unpack_pivots:
        if shape_of(LU_pivots) != (*batch, size):
            raise ShapeError(f"The pivots need shape {(*batch, size)}, not {shape_of(LU_pivots)}.")
        check_indices("lu_unpack", "pivot", LU_pivots, rows + 1, 1)
        p = _permutation(LU_pivots, rows, dtype_of(LU_data))
    if not unpack_data:
        return LUResult(p, LU_data.new_empty(0), LU_data.new_empty(0))
    lower = LU_data[..., :size].tril(-1) + identity_like(LU_data, rows)[:, :size]
    return LUResult(p, lower, LU_data[..., :size, :].triu())


def lu(A: Tensor, *, pivot: bool = True) -> LUResult:
    """A permutation, a lower triangle with a unit diagonal and an upper one: `A = P @ L @ U`."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@matrix_op
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` from the results of `lu_factor`; with `adjoint`, for the conjugate transpose."""
    _check_system("linalg.lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH
    p = lu_unpack(LU, pivots, unpack_data=False).P
    if adjoint:
        return p @ _substitute(LU.mH, _substitute(LU.mH, B, False, False), True, True)
    return _substitute(LU, _substitute(LU, p.mT @ B, False, True), True, False)
