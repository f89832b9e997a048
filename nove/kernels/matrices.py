"""Linear systems and factorisations, on stacks of matrices of any floats or complex numbers.

The array library's routines raise for a whole stack, and lack LU. So where one fails, elimination
in array code finds each matrix's `info`: 0, or as in LAPACK the place of its first bad pivot.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from nove.backend.devices import backend_of, namespace
from nove.backend.dtypes import Array, real_type, widest_type
from nove.backend.table import exact_kernel
from nove.errors import LinAlgError

INT32 = np.dtype(np.int32)
_BLOCK = 32  # from this size, matrix products do the work of an elimination


def _first(flags: Array) -> Array:
    """The place of each row's first true flag, counted from 1, or 0."""
    counted = (flags.cumsum(-1) == 0).sum(-1) + 1
    return (counted * flags.any(-1)).astype(INT32)


def _succeeded(a: Array) -> Array:
    return namespace(a).zeros(a.shape[:-2], INT32)


def _identity(a: Array) -> Array:
    return namespace(a).eye(a.shape[-1], dtype=a.dtype)


def _library_solve(a: Array, b: Array) -> Array:
    xp, batch = namespace(a), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not (a.size and b.size):
        return xp.zeros((*batch, *b.shape[-2:]), a.dtype)
    if a.ndim == 2 < b.ndim:  # one factorisation serves all the columns
        columns = xp.moveaxis(b, -2, 0)
        found = _library_solve(a, columns.reshape(len(a), -1))
        return xp.ascontiguousarray(xp.moveaxis(found.reshape(columns.shape), 0, -2))
    a, b = (xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return backend_of(a).lapack("solve", a, b)


def _back_substituted(u: Array, b: Array) -> Array:
    size = u.shape[-1]
    if size == 1:
        return b / u
    if size <= _BLOCK:  # elimination finds nothing to do in an upper triangle
        with suppress(np.linalg.LinAlgError):
            return _library_solve(u, b)
    half = size // 2
    last = _back_substituted(u[..., half:, half:], b[..., half:, :])
    first = _back_substituted(u[..., :half, :half], b[..., :half, :] - u[..., :half, half:] @ last)
    return namespace(u).concatenate([first, last], -2)


@exact_kernel
def solve_triangular(a: Array, b: Array, upper: bool, unit: bool) -> Array:
    """`x` with `a @ x = b`, from one triangle of `a`. Its diagonal is taken as ones if `unit`."""
    xp = namespace(a)
    if not upper:
        flipped = solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], True, unit)
        return flipped[..., ::-1, :].copy()
    return _back_substituted(xp.triu(a, 1) + _identity(a) if unit else xp.triu(a), b)


def _eliminate(lu: Array, pivots: Array, start: int, stop: int) -> None:
    """Factorise these columns of a 3-d stack in place. Whole rows are swapped."""
    if stop - start > _BLOCK:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _eliminate(lu, pivots, start, middle)
        _reduce(lu, left, right)
        return _eliminate(lu, pivots, middle, stop)
    xp = namespace(lu)
    each = xp.arange(len(lu))
    for at in range(start, stop):
        column = lu[:, at:, at]
        best = (abs(column.real) + abs(column.imag)).argmax(-1) + at
        chosen = lu[each, best]
        lu[each, best] = lu[:, at].copy()
        lu[:, at], pivots[:, at] = chosen, best + 1
        pivot, below = chosen[:, at, None, None], lu[:, at + 1 :, at, None]
        below /= xp.where(pivot == 0, 1, pivot)
        lu[:, at + 1 :, at + 1 : stop] -= below * lu[:, None, at, at + 1 : stop]


def _reduce(lu: Array, done: slice, columns: slice) -> None:
    """Apply the elimination of the `done` columns to later ones."""
    rows = solve_triangular(lu[:, done, done], lu[:, done, columns], False, True)
    lu[:, done, columns] = rows
    lu[:, done.stop :, columns] -= lu[:, done.stop :, done] @ rows


@exact_kernel
def lu_factor(a: Array) -> tuple[Array, Array, Array]:
    """Both triangles in one matrix, the row that each step swapped in (from 1), and `info`."""
    batch, size = a.shape[:-2], min(a.shape[-2:])
    lu = a.copy().reshape(math.prod(batch), *a.shape[-2:])
    pivots = namespace(a).zeros((len(lu), size), INT32)
    if a.size:
        _eliminate(lu, pivots, 0, size)
        _reduce(lu, slice(size), slice(size, None))
    lu = lu.reshape(a.shape)
    return lu, pivots.reshape(*batch, size), _first(lu.diagonal(0, -2, -1) == 0)


@exact_kernel
def permutation(pivots: Array, size: int, dtype: Any) -> Array:
    """The matrices `p` with `a = p @ l @ u`."""
    xp, swaps = namespace(pivots), pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1])
    each = xp.arange(len(swaps))
    order = xp.arange(size) + 0 * each[:, None]
    for at in range(swaps.shape[1]):
        chosen = order[each, swaps[:, at] - 1]
        order[each, swaps[:, at] - 1] = order[:, at].copy()
        order[:, at] = chosen
    places = xp.arange(size)[:, None] == order[:, None]
    return places.astype(dtype).reshape(*pivots.shape[:-1], size, size)


@exact_kernel
def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """`x` with `a @ x = b`, and `info`."""
    with suppress(np.linalg.LinAlgError):
        return _library_solve(a, b), _succeeded(a)
    lu, pivots, info = lu_factor(a)
    ordered = permutation(pivots, a.shape[-1], a.dtype).swapaxes(-1, -2) @ b
    return solve_triangular(lu, solve_triangular(lu, ordered, False, True), True, False), info


def invert(a: Array) -> tuple[Array, Array]:
    """The inverses, and `info`."""
    return solve(a, _identity(a))


@exact_kernel
def cholesky(a: Array, upper: bool) -> tuple[Array, Array]:
    """The lower or upper factors, from those triangles, and `info`."""
    xp = namespace(a)
    if upper:
        factor, info = cholesky(a.swapaxes(-1, -2), False)
        return factor.swapaxes(-1, -2).copy(), info
    with suppress(np.linalg.LinAlgError):
        lower = backend_of(a).lapack("cholesky", a)
        return lower, _first(xp.isnan(lower.diagonal(0, -2, -1)))
    lower = xp.zeros(a.shape, a.dtype)
    for at in range(a.shape[-1]):
        known = lower[..., at:, :at] @ lower[..., at, :at, None].conj()
        column = a[..., at:, at] - known[..., 0]
        lower[..., at:, at] = column / xp.sqrt(column[..., :1].real)
    return lower, _first(xp.isnan(lower.diagonal(0, -2, -1)))


def cholesky_solve(lower: Array, b: Array) -> Array:
    """`x` with `lower @ lower.mH @ x = b`."""
    halfway = solve_triangular(lower, b, False, False)
    return solve_triangular(lower.swapaxes(-1, -2).conj(), halfway, True, False)


def decomposed(routine: str, a: Array, *options: Any) -> Any:
    """The results of an iterative routine of the array library, such as "svd"."""
    if namespace(a).isfinite(a).all():
        with suppress(np.linalg.LinAlgError):
            return backend_of(a).lapack(routine, a, *options)
        raise LinAlgError(f"linalg.{routine} failed to converge: the matrix is ill-conditioned.")
    raise LinAlgError(f"linalg.{routine}: the matrix has non-finite values.")


@exact_kernel
def cofactors(a: Array) -> Array:
    """The determinant's derivative: `det(a) * inv(a).T`, or its limit if `a` is singular."""
    xp = namespace(a)
    determinant = xp.asarray(xp.linalg.det(a))[..., None, None]
    if determinant.all() or not xp.isfinite(a).all():
        return determinant * invert(a)[0].swapaxes(-1, -2)
    u, s, vh = decomposed("svd", a)
    others = xp.where(_identity(a) == 1, 1, s[..., None, :]).prod(-1)
    sign = xp.asarray(xp.linalg.det(u @ vh))[..., None, None]
    return sign * ((u * others[..., None, :]) @ vh).conj()


_DEGREE, _REACH = 13, 5.37  # this Padé approximant is exact in float64 up to this 1-norm
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


@exact_kernel
def matrix_exp(a: Array) -> Array:
    """By scaling and squaring, in double precision. A matrix that is not finite gives NaN."""
    xp, wide = namespace(a), a.astype(widest_type(a.dtype))
    if a.shape[-1] < 2 or not a.size:
        return xp.exp(a)
    norms = abs(wide).sum(-2, keepdims=True).max(-1, keepdims=True)
    finite = xp.isfinite(norms)
    halvings = xp.ceil(xp.log2(xp.maximum(xp.where(finite, norms, 0) / _REACH, 1)))
    x = xp.where(finite, wide, 0) / 2**halvings
    powers = [_identity(x), x @ x]
    while len(powers) <= _DEGREE // 2:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(c * p for c, p in zip(_PADE[i::2], powers, strict=True)) for i in (0, 1))
    odd = x @ odd
    result = _library_solve(even - odd, even + odd)
    for step in range(int(halvings.max())):
        result = xp.where(step < halvings, result @ result, result)
    return xp.where(finite, result, math.nan).astype(a.dtype)


def slogdet(a: Array) -> list[Array]:
    """The determinants' signs, and the logarithms of their sizes."""
    xp = namespace(a)
    with np.errstate(all="ignore"):
        sign, size = xp.linalg.slogdet(a)
    return [xp.asarray(sign, a.dtype), xp.asarray(size, real_type(a.dtype))]
