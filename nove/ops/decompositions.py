"""Eigenvalues, singular values and QR, and the ranks and least squares that follow from them."""

from __future__ import annotations

from typing import Any, NamedTuple

from nove.autograd.graph import tracks
from nove.autograd.modes import no_grad
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import namespace
from nove.backend.dtypes import Array, complex_type, finfo, int64, real_type
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from nove.kernels.matrices import decomposed
from nove.ops.arguments import check_same_dtype, require
from nove.ops.join import cat
from nove.ops.linear_systems import (
    check_matrices,
    identity_like,
    is_vectors,
    matrix_op,
    solve_ex,
    solve_triangular,
)
from nove.ops.selection import where

Tolerance = float | Tensor | None


def _diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def _with_diagonal(a: Tensor, values: Tensor) -> Tensor:
    return where(identity_like(a).bool(), values[..., None], a)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """`a / b` with 0 for 0 / 0, so that unused vectors of equal values leave no NaN."""
    return a / where((a == 0) & (b == 0), 1, b)


def _over_gaps(a: Tensor, values: Tensor) -> Tensor:
    """`a[i, j] / (values[j] - values[i])` off the diagonal."""
    return _ratio(a, values[..., None, :] - values[..., None] + identity_like(values))


def _check_phase(name: str, *overlaps: Tensor) -> None:
    """A loss may not change when a complex vector, whose phase is arbitrary, is rotated."""
    if overlaps[0].is_complex():
        turns = [_diagonal(overlap.detach()).imag for overlap in overlaps]
        sizes = [overlap.detach().abs().sum(-2) for overlap in overlaps]
        require(
            ~(sum(turns[1:], turns[0]).abs() > 1e-2 * sum(sizes, 1)),
            f"The loss depends on the phase of {name}'s complex vectors, which is arbitrary.",
        )


def _eigh_gradient(w_grad: Tensor, v_grad: Tensor, w: Tensor, v: Tensor) -> list[Tensor]:
    _check_phase("linalg.eigh", overlap := v.mH @ v_grad)
    return [v @ _with_diagonal(_over_gaps((overlap - overlap.mH) / 2, w), w_grad) @ v.mH]


def _eig_gradient(w_grad: Tensor, v_grad: Tensor, w: Tensor, v: Tensor) -> list[Tensor]:
    _check_phase("linalg.eig", overlap := v.mH @ v_grad)
    overlap = overlap - v.mH @ (v * _diagonal(overlap).real[..., None, :])  # lengths stay 1
    return [solve_ex(v.mH, _with_diagonal(_over_gaps(overlap, w.conj()), w_grad) @ v.mH).result]


def _svd_gradient(
    u_grad: Tensor, s_grad: Tensor, vh_grad: Tensor, u: Tensor, s: Tensor, vh: Tensor
) -> list[Tensor]:
    size, row, column = s.shape[-1], s[..., None, :], s[..., None]
    u, u_grad = u[..., :size], u_grad[..., :size]
    vh, vh_grad = vh[..., :size, :], vh_grad[..., :size, :]
    _check_phase("linalg.svd", left := u.mH @ u_grad, right := vh @ vh_grad.mH)
    inner = _over_gaps((left - left.mH) * row + column * (right - right.mH), s * s)
    if u.is_complex():
        s_grad = s_grad + 1j * _ratio(_diagonal(left).imag, s)
    grad = u @ _with_diagonal(inner, s_grad) @ vh
    if u.shape[-2] > size:
        grad = grad + _ratio(u_grad - u @ left, row) @ vh
    elif vh.shape[-1] > size:
        grad = grad + u @ _ratio(vh_grad - right.mH @ vh, column)
    return [grad]


def _qr_gradient(q_grad: Tensor, r_grad: Tensor, q: Tensor, r: Tensor) -> list[Tensor]:
    rows, size, columns = q.shape[-2], *r.shape[-2:]
    if size > columns:
        raise AutogradError('linalg.qr of a tall matrix has a gradient only in mode "reduced".')
    inner = r_grad @ r.mH - q.mH @ q_grad
    if rows >= columns:
        inner = _with_diagonal(inner.triu() + inner.triu().mH, _diagonal(inner).real)
        return [solve_triangular(r.mH, q @ inner + q_grad, upper=False, left=False)]
    inner = (inner.mH - inner).tril()
    inner = _with_diagonal(inner, _diagonal(inner) / 2)
    square = solve_triangular(r[..., :size].mH, q @ inner, upper=False, left=False)
    return [cat([square, r.new_zeros(r[..., size:].shape)], -1) + q @ r_grad]


def _pinv_gradient(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    """In an order whose products are small for a tall matrix."""
    projected = y @ g.mH
    outside = (g.mH - a @ projected) @ (y @ y.mH)
    return outside + y.mH @ (projected - projected @ (y @ a) - g @ y.mH)


def _values(a: Any, dtype: Any = None) -> Spec:
    return Spec((*a.shape[:-2], min(a.shape[-2:])), dtype or real_type(a.dtype))


def _factors(a: Any, full: bool) -> list[Spec]:
    *batch, rows, columns = a.shape
    inner = rows if full else min(rows, columns)
    return [Spec((*batch, rows, inner), a.dtype), Spec((*batch, inner, columns), a.dtype)]


def _svd_result(a: Any, full: bool) -> list[Spec]:
    u, vh = _factors(a, full)
    return [u, _values(a), Spec((*a.shape[:-2], *[a.shape[-1]] * 2), a.dtype) if full else vh]


def _reflectors(a: Array) -> list[Array]:
    packed, tau = namespace(a).linalg.qr(a, "raw")
    return [packed.swapaxes(-1, -2).astype(a.dtype), tau.astype(a.dtype)]


_eigh = Primitive(
    "eigh",
    lambda a: [*decomposed("eigh", a)],
    lambda a: [_values(a), a],
    _eigh_gradient,
    outputs=("w", "v"),
    differentiable=2,
)
_eig = Primitive(
    "eig",
    lambda a: [x.astype(complex_type(a.dtype), copy=False) for x in decomposed("eig", a)],
    lambda a: [_values(a, complex_type(a.dtype)), Spec(a.shape, complex_type(a.dtype))],
    _eig_gradient,
    outputs=("w", "v"),
    differentiable=2,
)
_svd = Primitive(
    "svd",
    lambda a, full: [*decomposed("svd", a, full)],
    _svd_result,
    _svd_gradient,
    outputs=("u", "s", "vh"),
    differentiable=3,
)
_qr = Primitive(
    "qr",
    lambda a, full: [*namespace(a).linalg.qr(a, "complete" if full else "reduced")],
    _factors,
    _qr_gradient,
    outputs=("q", "r"),
    differentiable=2,
)
# These take much less work, and serve where no gradient needs the vectors.
_eigvalsh = Primitive("eigvalsh", lambda a: decomposed("eigvalsh", a), _values)
_svdvals = Primitive("svdvals", lambda a: decomposed("svd", a, False, False), _values)
_geqrf = Primitive("geqrf", _reflectors, lambda a: [a, _values(a, a.dtype)])
# Given the pseudoinverse, it adds a gradient that, unlike the SVD's, holds for any constant rank.
_as_pinv = Primitive(
    "pinv", lambda a, value: value.copy(), lambda a, value: value, {"a": _pinv_gradient}
)
allow_complex(_eigh, _eig, _svd, _qr, _eigvalsh, _svdvals, _geqrf, _as_pinv)


class EigResult(NamedTuple):
    """Eigenvalues, and a column of length 1 for each."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    """A matrix as `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    """A matrix as `Q @ R`."""

    Q: Tensor
    R: Tensor


class GeqrfResult(NamedTuple):
    """`R` with Householder vectors below its diagonal, and their factors."""

    a: Tensor
    tau: Tensor


class LstsqResult(NamedTuple):
    """A solution, and what the driver found on the way. What it did not is empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _in_lower(name: str, a: Tensor, triangle: str) -> Tensor:
    check_matrices(name, a)
    if triangle.upper() not in ("L", "U"):
        raise ArgumentError(f'{name}: UPLO must be "L" or "U", not {triangle!r}.')
    return a if triangle.upper() == "L" else a.mH


@matrix_op
def eigh(input: Tensor, UPLO: str = "L") -> EigResult:
    """A Hermitian matrix's rising eigenvalues and its eigenvectors, from one triangle."""
    return EigResult(*_eigh(_in_lower("linalg.eigh", input, UPLO)))


@matrix_op
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    a = _in_lower("linalg.eigvalsh", input, UPLO)
    return _eigh(a)[0] if tracks(a) else _eigvalsh(a)


@matrix_op
def eig(input: Tensor) -> EigResult:
    """Any square matrix's eigenvalues and eigenvectors, as complex numbers in no set order."""
    check_matrices("linalg.eig", input)
    return EigResult(*_eig(input))


def eigvals(input: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(input).eigenvalues


@matrix_op
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVDResult:
    """The singular value decomposition, with falling `S`. `driver` is a hint."""
    check_matrices("linalg.svd", A, square=False)
    return SVDResult(*_svd(A, bool(full_matrices)))


@matrix_op
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, largest first."""
    check_matrices("linalg.svdvals", A, square=False)
    return _svd(A, False)[1] if tracks(A) else _svdvals(A)


@matrix_op
def qr(A: Tensor, mode: str = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle. `Q` is square in mode "complete", empty in "r"."""
    check_matrices("linalg.qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f'linalg.qr: mode must be "reduced", "complete" or "r", not {mode!r}.')
    q, r = _qr(A, mode == "complete")
    return QRResult(A.new_empty(0) if mode == "r" else q, r)


@matrix_op
def geqrf(input: Tensor) -> GeqrfResult:
    """The QR factorisation in the form that `linalg.householder_product` takes."""
    check_matrices("geqrf", input, square=False)
    if tracks(input):
        raise AutogradError("geqrf has no gradient; use linalg.qr, or detach() the matrix.")
    return GeqrfResult(*_geqrf(input))


def reflected(name: str, a: Tensor, tau: Tensor, x: Tensor) -> Tensor:
    """`x` times the Householder reflections that `a` and `tau` describe, from the left."""
    check_same_dtype(name, a, tau, x)
    if tau.shape[:-1] != a.shape[:-2] or not tau.ndim or tau.shape[-1] > min(a.shape[-2:]):
        raise ShapeError(f"{name}: tau of shape {shape_of(tau)} does not fit {shape_of(a)}.")
    vectors = a.tril(-1) + identity_like(a, max(a.shape[-2:]))[: a.shape[-2], : a.shape[-1]]
    x = x.expand(*a.shape[:-2], *x.shape[-2:]).clone()
    for at in reversed(range(tau.shape[-1])):
        v = vectors[..., at, None]
        x = x - tau[..., at, None, None] * v @ (v.mH @ x)
    return x


@matrix_op
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections `I - tau[k] * v[k] @ v[k].mH`."""
    check_matrices("linalg.householder_product", input, square=False)
    rows, columns = input.shape[-2:]
    if rows < columns:
        raise ShapeError(f"linalg.householder_product needs tall matrices, not {shape_of(input)}.")
    start = identity_like(input, rows)[:, :columns]
    return reflected("linalg.householder_product", input, tau, start)


def _significant(a: Tensor, sizes: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which singular values count. An `atol` above 0 turns the default `rtol` off."""
    absolute, relative = (
        x[..., None] if isinstance(x, Tensor) else sizes.new_full((), x or 0) for x in (atol, rtol)
    )
    if absolute.is_complex() or relative.is_complex():
        raise DTypeError("A tolerance must be real.")
    if rtol is None:
        relative = (absolute <= 0) * (finfo(a.dtype).eps * max(a.shape[-2:]))
    largest = sizes.amax(-1, True) if sizes.shape[-1] else sizes
    return sizes > absolute.maximum(relative * largest)


@matrix_op
def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest."""
    atol, rtol = (atol, rtol) if tol is None else (tol, 0)
    sizes = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    return _significant(input, sizes, atol, rtol).sum(-1)


def _pseudoinverse(a: Tensor, u: Tensor, values: Tensor, vh: Tensor, kept: Tensor) -> Tensor:
    inverse = (vh.mH * where(kept, 1 / values, 0)[..., None, :]) @ u.mH
    return _as_pinv(a, inverse) if a.shape[-2] >= a.shape[-1] else _as_pinv(a.mT, inverse.mT).mT


@matrix_op
def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """The pseudoinverse, without the singular values that `matrix_rank` would not count."""
    with no_grad():
        if hermitian:
            values, u = eigh(input)
            vh = u.mH
        else:
            u, values, vh = svd(input, False)
        kept = _significant(input, values.abs(), atol, rtol if rcond is None else rcond)
    return _pseudoinverse(input, u, values, vh, kept)


@matrix_op
def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LstsqResult:
    """The shortest `X` that minimises the norm of `input @ X - b`, by the SVD.

    `driver` is "gelsy", "gels", "gelsd" or "gelss", and decides which other results are filled in.
    """
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ArgumentError(f"linalg.lstsq: there is no driver {driver!r}.")
    check_same_dtype("linalg.lstsq", input, b)
    u, s, vh = svd(input.detach(), False)
    (rows, columns), vectors = input.shape[-2:], is_vectors(input, b)
    targets = b[..., None] if vectors else b
    if not 0 <= input.ndim - b.ndim <= 1 or targets.shape[-2] != rows:
        raise ShapeError(f"linalg.lstsq: shapes {shape_of(input)} and {shape_of(b)} do not fit.")
    kept = _significant(input, s, None, 0 if driver == "gels" else rcond)
    x, residuals = _pseudoinverse(input, u, s, vh, kept) @ targets, s.new_empty(0)
    if rows > columns and driver != "gelsy" and (driver == "gels" or kept.all()):
        residuals = (input @ x - targets).abs().square().sum(-2)
    return LstsqResult(
        x[..., 0] if vectors else x,
        residuals,
        s.new_empty(0, dtype=int64) if driver == "gels" else kept.sum(-1),
        s if driver in ("gelsd", "gelss") else s.new_empty(0),
    )
