"""Lengths of vectors and the angles between them."""

from __future__ import annotations

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import Dims, check_floating, check_inexact
from nove.ops.conversion import upcast
from nove.ops.creation import tensor
from nove.ops.loss import result_dtype
from nove.ops.op import op_in


@op_in(Cast.FLOAT32_ON_GPU)
def normalize(
    input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """`input` divided by its p-norm along `dim`, or by `eps` if that is larger."""
    if out is not None:
        raise ArgumentError("normalize takes out only as a keyword.")
    check_inexact("normalize", input)
    x = upcast(input)
    return (x / x.norm(p, dim, True).clamp_min(eps)).to(input.dtype)


@op_in(Cast.FLOAT32_ON_GPU)
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. Norms count as at least `eps`."""
    dtype = result_dtype(x1, x2)
    if x1.shape != x2.shape:
        shape = np.broadcast_shapes(shape_of(x1), shape_of(x2))
        x1, x2 = x1.expand(shape), x2.expand(shape)
    a, b = (normalize(upcast(x.to(dtype)), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim).to(dtype)


@op_in(Cast.FLOAT32_ON_GPU)
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@op_in(Cast.FLOAT32_ON_GPU)
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance of each row of a matrix from each later one."""
    if input.ndim != 2:
        raise ShapeError(f"pdist needs a matrix, not shape {shape_of(input)}.")
    if not p >= 0:
        raise ArgumentError(f"pdist: p must be at least 0, not {p}.")
    check_floating("pdist", input)
    first, second = (tensor(rows, device=input.device) for rows in np.triu_indices(len(input), 1))
    x = upcast(input)
    return (x[first] - x[second]).norm(p, 1).to(input.dtype)
