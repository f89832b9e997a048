"""Cutting a tensor into views along one dimension."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nove.autograd.primitive import Spec
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.autograd.views import View
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import axis_of, integers
from nove.ops.join import cat, stack
from nove.ops.op import op
from nove.ops.views import Sizes

__all__ = ["chunk", "narrow", "select", "split", "tensor_split", "unbind"]


def _span(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)


@op
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start` on."""
    axis, size = axis_of(dim, input.ndim), input.shape[dim]
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise ShapeError(f"narrow: {length} from {start} on do not fit a dimension of size {size}.")
    return input[_span(axis, first, first + length)]


# The pieces cover the tensor once and have one node, so their gradients are joined in one pass.
_split = View(
    "split",
    lambda x, axis, bounds: [x[_span(axis, *each)] for each in bounds],
    lambda x, axis, bounds: [
        Spec((*x.shape[:axis], stop - start, *x.shape[axis + 1 :]), x.dtype)
        for start, stop in bounds
    ],
    lambda grads, axis: [cat(grads, axis)],
    differentiable=None,
)
_unbind = View(
    "unbind",
    lambda x, axis: [x[*[slice(None)] * axis, index, ...] for index in range(x.shape[axis])],
    lambda x, axis: [Spec(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)] * x.shape[axis],
    lambda grads, axis: [stack(grads, axis)],
    differentiable=None,
)


@op
def split(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces along `dim`, of the given sizes, or of one size with a smaller one last."""
    shape, sizes = shape_of(tensor), split_size_or_sections
    axis, total = axis_of(dim, len(shape)), shape[dim]
    if type(sizes) is int or not isinstance(sizes, Sequence):
        if sizes < 1 and total:
            raise ArgumentError(f"split: the size must be positive, not {sizes}.")
        sizes = [min(sizes, total - start) for start in range(0, total, sizes or 1)] or [0]
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise ShapeError(
            f"split: {list(sizes)} do not add up to dimension {dim} of {tensor.shape}."
        )
    bounds = itertools.pairwise(itertools.accumulate(integers(sizes), initial=0))
    return tuple(_split(tensor, axis, tuple(bounds)))


def _split_method(self: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces along `dim`, of the given sizes, or of one size with a smaller one last."""
    return split(self, split_size, dim)


@op
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one size along `dim`, with a smaller one last."""
    if chunks < 1:
        raise ArgumentError(f"chunk: chunks must be positive, not {chunks}.")
    total = input.size(dim)
    return split(input, -(-total // chunks) or [0] * chunks, dim)


@op
def tensor_split(
    input: Tensor, indices_or_sections: Sizes | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Exactly so many pieces along `dim`, as even as can be; or pieces cut at the given indices."""
    cuts = indices_or_sections
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, Sequence):
        axis = axis_of(dim, input.ndim)
        return tuple(input[_span(axis, *b)] for b in zip([0, *cuts], [*cuts, None], strict=True))
    if cuts < 1:
        raise ArgumentError(f"tensor_split: sections must be positive, not {cuts}.")
    size, larger = divmod(input.size(dim), cuts)
    return split(input, [size + (piece < larger) for piece in range(cuts)], dim)


@op
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`."""
    if not shape_of(input):
        raise IndexError(f"A 0-d tensor has no dimension {dim}.")
    return tuple(_unbind(input, axis_of(dim, input.ndim)))


@op
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """One slice along `dim`."""
    return input[*[slice(None)] * axis_of(dim, input.ndim), index]


@methods
class SplitMethods:
    """Splitting as methods."""

    narrow = narrow
    select = select
    split = _split_method
    chunk = chunk
    tensor_split = tensor_split
    unbind = unbind
