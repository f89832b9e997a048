"""Products and distances that are composed from `matmul`, `einsum` and `norm`."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.backend.arguments import real_number
from nove.backend.dtypes import BOOL
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import Scalar, axis_of, check_floating, check_inexact, check_same_dtype
from nove.ops.conversion import upcast
from nove.ops.einsum import einsum
from nove.ops.join import cat
from nove.ops.linalg import bmm, dot, matmul, mm, outer
from nove.ops.op import op, op_in
from nove.ops.views import broadcast_tensors

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "cdist", "cross", "dist", "inner", "kron", "mv",
    "renorm", "tensordot", "trace", "vdot",
]  # fmt: skip

_COMPUTE_MODES = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": math.inf,
}
"""With more rows than this, Euclidean distances come from a matrix product."""
_MOST_DIFFERENCES = 1 << 24  # elements at a time


@op
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    if (input.ndim, vec.ndim) != (2, 1):
        raise ShapeError(f"mv needs a matrix and a vector, not {shape_of(input)}, {shape_of(vec)}.")
    return matmul(input, vec)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot` with the first vector conjugated."""
    return dot(input.conj(), other)


def _blended(input: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * input + alpha * product`. If `beta` is 0, even a NaN in `input` is ignored."""
    start = input.expand(product.shape)
    if not (product.is_floating_point() or product.is_complex()):
        beta, alpha = map(bool if dtype_of(product) == BOOL else int, (beta, alpha))
    if beta != 1:
        start = start * beta if beta else start.masked_fill(start.new_ones(()).bool(), 0)
    return start.add(product, alpha=alpha)


@op_in(Cast.HALF)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    check_same_dtype("addmm", input, mat1, mat2)
    return _blended(input, mm(mat1, mat2), beta, alpha)


@op_in(Cast.HALF)
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    check_same_dtype("addmv", input, mat, vec)
    return _blended(input, mv(mat, vec), beta, alpha)


@op
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _blended(input, outer(vec1, vec2), beta, alpha)


@op_in(Cast.HALF)
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    check_same_dtype("baddbmm", input, batch1, batch2)
    return _blended(input, bmm(batch1, batch2), beta, alpha)


@op_in(Cast.HALF)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    check_same_dtype("addbmm", input, batch1, batch2)
    return _blended(input, bmm(batch1, batch2).sum(0, dtype=input.dtype), beta, alpha)


@op
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """The sum of products over the last `dims` dimensions of `a` and the first of `b`.

    `dims` may instead be two lists, of the dimensions of each to pair.
    """
    pairs: Any = dims
    if isinstance(dims, Tensor):
        pairs = int(dims) if dims.numel() == 1 else dims.tolist()
    if not isinstance(pairs, Sequence):
        if not 0 <= pairs <= min(a.ndim, b.ndim):
            raise ShapeError(
                f"tensordot cannot pair {pairs} dimensions of {a.shape} and {b.shape}."
            )
        pairs = range(-pairs, 0), range(pairs)
    ours, theirs = (
        [axis_of(dim, x.ndim) for dim in (each if isinstance(each, Sequence) else [each])]
        for x, each in zip((a, b), pairs, strict=True)
    )
    if not len(ours) == len(theirs) == len(set(ours)) == len(set(theirs)):
        raise ArgumentError(f"tensordot needs two equally long lists of distinct dims, not {dims}.")
    left, right = string.ascii_lowercase[: a.ndim], [*string.ascii_uppercase[: b.ndim]]
    for mine, other in zip(ours, theirs, strict=True):
        right[other] = left[mine]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    result = einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)
    return result.to(a.dtype) if dtype_of(a).kind in "iu" else result  # a sum may have widened it


@op
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The sum of products over the last dimension of each."""
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise ShapeError(f"inner needs one last size, not {shape_of(input)} and {shape_of(other)}.")
    return tensordot(input, other, ([-1], [-1]))


@op
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    a, b = input[(None,) * (other.ndim - input.ndim)], other[(None,) * (input.ndim - other.ndim)]
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along `dim`, which by default is the first of size 3."""
    dim = input.shape.index(3) if dim is None and 3 in input.shape else dim
    if dim is None or input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        shapes = f"{shape_of(input)} and {shape_of(other)}"
        raise ShapeError(f"cross needs vectors of 3 along one dimension, not shapes {shapes}.")
    a, b = (upcast(x) for x in broadcast_tensors(input, other))
    check_same_dtype("cross", input, other)
    return (a * b.roll(-1, dim) - a.roll(-1, dim) * b).roll(-1, dim).to(input.dtype)


@op
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace needs a matrix, not shape {shape_of(input)}.")
    return input.diagonal().sum()


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of `input - other`."""
    return (input - other).norm(p)


@op_in(Cast.FLOAT32)
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distances `(..., P, R)` between the rows of `(..., P, M)` and `(..., R, M)`."""
    check_floating("cdist", x1, x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist needs rows of one length, not {shape_of(x1)} and {shape_of(x2)}.")
    if compute_mode not in _COMPUTE_MODES:
        raise ArgumentError(f"cdist: {compute_mode!r} is not one of {[*_COMPUTE_MODES]}.")
    a, b, p = upcast(x1), upcast(x2), real_number("cdist: p", p, 0)
    if p == 2 and max(a.shape[-2], b.shape[-2]) > _COMPUTE_MODES[compute_mode]:
        squares = (a * a).sum(-1, True) + (b * b).sum(-1, True).mT - 2 * (a @ b.mT)
        # Filling gives a distance of 0 a gradient of 0.
        return squares.masked_fill(squares <= 0, 0).sqrt().to(x1.dtype)
    p = p if a.shape[-1] else 1  # with no elements there is no largest, but each distance is 0
    parts = a.split(max(_MOST_DIFFERENCES // max(b.numel(), 1), 1), -2)
    found = [(part.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1) for part in parts]
    return cat(found, -2).to(x1.dtype)


@op
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Each slice along `dim`, scaled down if its p-norm is above `maxnorm`."""
    check_inexact("renorm", input)
    if input.ndim < 2 or not p > 0:
        raise ArgumentError(f"renorm needs 2 dimensions and p > 0, not {input.ndim} and {p}.")
    x, limit = upcast(input), real_number("renorm: maxnorm", maxnorm, 0)
    norms = x.norm(p, [axis for axis in range(x.ndim) if axis != axis_of(dim, x.ndim)], True)
    return (x * (limit / (norms + 1e-7)).where(norms > limit, 1)).to(input.dtype)


@methods
class ProductMethods:
    """Products and distances as methods."""

    addbmm = addbmm
    addmm = addmm
    addmv = addmv
    addr = addr
    baddbmm = baddbmm
    cross = cross
    dist = dist
    inner = inner
    kron = kron
    mv = mv
    renorm = renorm
    trace = trace
    vdot = vdot
