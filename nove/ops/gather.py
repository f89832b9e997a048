"""Picking and placing elements by index tensors and masks, all through `tensor[key]`."""

from __future__ import annotations

from typing import Any, Literal, overload

import numpy as np

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.dtypes import INT64, Array
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import Operand, Scalar, axis_of, check_indices, check_same_dtype
from nove.ops.creation import arange
from nove.ops.join import stack
from nove.ops.op import op
from nove.ops.selection import check_mask

__all__ = [
    "gather", "index_add", "index_select", "masked_select", "nonzero", "scatter", "scatter_add",
]  # fmt: skip


def along(index: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The key that follows `index` along one dimension and stays in place along the others."""
    shape, where = shape_of(index), index.device
    return tuple(
        index
        if dim == axis
        else arange(size, device=where).view(size, *[1] * len(shape[dim + 1 :]))
        for dim, size in enumerate(shape)
    )


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def _key_along(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    axis = axis_of(dim, x.ndim)
    sizes = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(used > size for d, (used, size) in sizes if d != axis):
        raise ShapeError(
            f"{name}: an index of shape {shape_of(index)} does not fit shape {shape_of(x)} "
            f"outside dimension {dim}."
        )
    check_indices(name, "index", index, x.shape[axis])
    return along(index, axis)


@op
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`result[i, j] = input[index[i, j], j]` for `dim` 0, and likewise for the others."""
    x = _at_least_1d(input)
    picked = x[_key_along("gather", x, dim, _at_least_1d(index))]
    return picked if index.ndim else picked[0]


def _scatter(name: str, x: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> Tensor:
    target, index = _at_least_1d(x), _at_least_1d(index)
    key = _key_along(name, target, dim, index)
    if isinstance(src, Tensor):
        check_same_dtype(name, x, src)
        src = _at_least_1d(src)
        if src.ndim != index.ndim or any(map(int.__gt__, index.shape, src.shape)):
            raise ShapeError(
                f"{name}: the index has shape {shape_of(index)}, which does not fit "
                f"in the source's {shape_of(src)}."
            )
        src = src[tuple(map(slice, index.shape))]
    target.index_put_(key, src, add)
    return x


@op
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Any = None
) -> Tensor:
    """`input[index[i, j], j] = src[i, j]` for `dim` 0, and likewise for the others."""
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise ArgumentError("scatter needs either src or value.")
    return _scatter("scatter", input, dim, index, source, False)


@op
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_` that adds, each time that an index appears."""
    return _scatter("scatter_add", input, dim, index, src, True)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Any = None
) -> Tensor:
    """`scatter_` on a copy."""
    return scatter_(input.clone(), dim, index, src, value=value)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add_` on a copy."""
    return scatter_add_(input.clone(), dim, index, src)


def _key_of_slices(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Any, ...]:
    axis = axis_of(dim, x.ndim)
    if index.ndim > 1:
        raise ShapeError(f"{name} needs a vector of indices, not shape {shape_of(index)}.")
    check_indices(name, "index", index, x.shape[axis])
    return *[slice(None)] * axis, _at_least_1d(index)


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    x = _at_least_1d(input)
    picked = x[_key_of_slices("index_select", x, dim, index)]
    return picked if input.ndim else picked.reshape(())


@op
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice that `index` names."""
    check_same_dtype("index_add", input, source)
    target, source = _at_least_1d(input), _at_least_1d(source)
    key = _key_of_slices("index_add", target, dim, index)
    shape = list(target.shape)
    shape[dim] = index.numel()
    if list(source.shape) != shape:
        raise ShapeError(f"index_add needs shape {tuple(shape)}, not {shape_of(source)}.")
    target.index_put_(key, source if alpha == 1 else source * alpha, True)
    return input


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """`index_add_` on a copy."""
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def _broadcast(name: str, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    check_mask(name, mask)
    shape = np.broadcast_shapes(shape_of(x), shape_of(mask))
    return x.expand(shape), mask.expand(shape)


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true."""
    x, mask = _broadcast("masked_select", input, mask)
    return x[mask]


@op
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with `source`'s elements, in order, where `mask` is true."""
    check_same_dtype("masked_scatter", input, source)
    x, mask = _broadcast("masked_scatter", input, mask)
    count = int(mask.sum())
    if source.numel() < count:
        raise ShapeError(f"masked_scatter needs {count} values, but source has {source.numel()}.")
    return x.index_put((mask,), source.reshape(-1)[:count])


def _where_true(x: Array) -> list[Array]:
    return [column.astype(INT64, copy=False) for column in x.nonzero()]


_nonzero = Primitive("nonzero", _where_true, lambda x: [Spec((None,), INT64)] * len(x.shape))


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@op
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the non-zero elements: a row for each, or a vector for each dimension."""
    columns = _nonzero(_at_least_1d(input.bool()))
    if as_tuple:
        return tuple(columns)
    return stack(columns, 1) if input.ndim else columns[0].new_empty(len(columns[0]), 0)


@methods
class GatherMethods:
    """Picking and placing as methods."""

    gather = gather
    scatter = scatter
    scatter_ = scatter_
    scatter_add = scatter_add
    scatter_add_ = scatter_add_
    index_select = index_select
    index_add = index_add
    index_add_ = index_add_
    masked_select = masked_select
    masked_scatter = masked_scatter
    nonzero = nonzero
