"""Norms, powers and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from nove.autograd.primitive import Primitive, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.kernels import matrices as kernels
from nove.ops.arguments import Dims, axes_of, check_inexact, check_same_dtype, integers
from nove.ops.conversion import upcast
from nove.ops.decompositions import svdvals
from nove.ops.join import cat, stack
from nove.ops.linear_systems import check_matrices, identity_like, inv, inv_ex, matrix_op, solve
from nove.ops.op import op

Order = float | str
_MATRIX_ORDERS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf


def _measured_in(name: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    check_inexact(name, x)
    if dtype is None:
        return x
    wanted = dtypes.to_numpy_dtype(dtype)
    if dtypes.promote(dtype_of(x), wanted) != wanted or (wanted.kind == "c") != x.is_complex():
        raise DTypeError(f"{name}: dtype may only widen {x.dtype}, which {dtype} does not.")
    return x.to(dtype)


@op
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, or over everything."""
    if isinstance(ord, str):
        raise ArgumentError(f"linalg.vector_norm: ord must be a number, not {ord!r}.")
    if ord < 0 and any(x.shape[axis] == 0 for axis in axes_of(dim, x.ndim)):
        raise ShapeError(f"linalg.vector_norm: no elements have no norm of order {ord}.")
    return _measured_in("linalg.vector_norm", x, dtype).norm(ord, dim, keepdim)


@op
def matrix_norm(
    input: Tensor,
    ord: Order = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The norm "fro", "nuc", 1, 2 or inf. A negative order takes the least for the largest."""
    if ord not in _MATRIX_ORDERS:
        raise ArgumentError(f"linalg.matrix_norm: ord must be in {_MATRIX_ORDERS}, not {ord!r}.")
    if input.ndim < 2 or len(integers([dim])) != 2:
        raise ShapeError(
            f"linalg.matrix_norm needs two dimensions of {shape_of(input)}, not {dim}."
        )
    x, axes = _measured_in("linalg.matrix_norm", input, dtype), axes_of(dim, input.ndim)
    if ord == "fro":
        return x.norm(2, axes, keepdim)
    x = x.movedim(axes, (-2, -1))
    sizes = svdvals(x) if ord in ("nuc", 2, -2) else x.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.unsqueeze(min(axes)).unsqueeze(max(axes)) if keepdim else result


@op
def norm(
    input: Tensor,
    ord: Order | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`matrix_norm` for an `ord` over two dimensions, and otherwise `vector_norm`."""
    dims = range(input.ndim) if dim is None else integers([dim])
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise ShapeError(f"linalg.norm needs one dimension or two, not {len(dims)}.")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, tuple(dims), keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@matrix_op
def cond(input: Tensor, p: Order | None = None) -> Tensor:
    """The condition number: the `matrix_norm` of order `p`, by default 2, times the inverse's."""
    check_matrices("linalg.cond", input, square=p not in (None, 2, -2))
    if not input.numel():
        return input.real.new_zeros(input.shape[:-2])
    if p is None or p in (2, -2):
        sizes = svdvals(input)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(input)
    singular = info > 0
    inverse = inverse.masked_fill(singular[..., None, None], 0)
    return (matrix_norm(input, p) * matrix_norm(inverse, p)).masked_fill(singular, math.inf)


@op
def matrix_power(input: Tensor, n: int) -> Tensor:
    """A square matrix multiplied by itself `n` times, or its inverse if `n` is negative."""
    n = whole_number("matrix_power: n", n)
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, not shape {shape_of(input)}.")
    if n == 0:  # a choice that is never made keeps the result in the graph
        return identity_like(input).where(input.new_ones((), dtype=dtypes.bool_), input)
    result = base = inv(input) if n < 0 else input.clone()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _exp_gradient(g: Tensor, a: Tensor) -> Tensor:
    """The top right of the exponential of `[[a.mH, g], [0, a.mH]]`, which is linear in `g`."""
    size, adjoint = a.shape[-1], a.mH
    scale = 1 + g.detach().abs().sum((-2, -1), True)  # or a large g would cost precision
    block = cat([cat([adjoint, g / scale], -1), cat([g.new_zeros(g.shape), adjoint], -1)], -2)
    return _exp(block)[..., :size, size:] * scale


_exp: Primitive = Primitive("matrix_exp", kernels.matrix_exp, gradient={"a": _exp_gradient})
allow_complex(_exp)


@matrix_op
def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential: the sum of `matrix_power(input, k) / k!`."""
    check_matrices("matrix_exp", a := upcast(input))
    return _exp(a).to(input.dtype)


@op
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    ranks = [x.ndim for x in tensors]
    if len(ranks) < 2 or {*ranks[1:-1]} - {2} or {ranks[0], ranks[-1]} - {1, 2}:
        shapes = [shape_of(x) for x in tensors]
        raise ShapeError(f"linalg.multi_dot needs two matrices or more, not shapes {shapes}.")
    sizes = [tensors[0].shape[:-1].numel(), *(x.shape[0] for x in tensors[1:])]
    sizes.append(tensors[-1].shape[1:].numel())

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that a run of matrices takes, and where to cut it."""
        outer = sizes[start] * sizes[stop]
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + outer * sizes[cut], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = cheapest(start, stop)[1]
        return tensors[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(tensors))


@op
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """`sum(conj(x) * y)` along `dim`."""
    check_inexact("linalg.vecdot", x)
    check_same_dtype("linalg.vecdot", x, y)
    return (upcast(x).conj() * upcast(y)).sum(dim).to(x.dtype)


@op
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-d vectors along `dim`."""
    check_same_dtype("linalg.cross", input, other)
    if input.ndim != other.ndim or (input.size(dim), other.size(dim)) != (3, 3):
        shapes = f"{shape_of(input)} and {shape_of(other)}"
        raise ShapeError(f"linalg.cross needs equal ranks and size 3 at {dim}, not {shapes}.")
    a, b = upcast(input).unbind(dim), upcast(other).unbind(dim)
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, dim).to(input.dtype)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`nove.diagonal`, by default of the last two dimensions."""
    return A.diagonal(offset, dim1, dim2)


@op
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of `x` from 0 to `N - 1`, in a new last dimension."""
    x = x if x.ndim else x[None]
    count = x.shape[-1] if N is None else whole_number("linalg.vander: N", N, 1)
    powers = x[..., None].expand(*x.shape, max(count - 1, 0)).cumprod(-1)
    return cat([powers.new_ones(*x.shape, min(count, 1)), powers], -1)


@op
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """`inv` of the matrix whose rows are the first `ind` dimensions, and columns the others."""
    ind = whole_number("linalg.tensorinv: ind", ind, 1)
    rows, columns = input.shape[:ind], input.shape[ind:]
    return inv(input.reshape(rows.numel(), columns.numel())).reshape(columns + rows)


@op
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """`x` with `tensordot(input, x, x.ndim) = other`, once `dims` have been moved to the end."""
    a = input.movedim(dims, tuple(range(-len(dims), 0))) if dims else input
    shape = a.shape[other.ndim :]
    return solve(a.reshape(other.numel(), shape.numel()), other.reshape(-1)).reshape(shape)
