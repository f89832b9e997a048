"""Picking and placing elements by index tensors and masks."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, overload

import numpy as np

from nove.autograd.graph import Partial
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, array_of, dtype_of, methods, shape_of, shares_memory
from nove.autograd.views import check_writable, rewrite_history
from nove.backend.devices import IndexRange
from nove.backend.dtypes import BOOL, INT64, LOW_PRECISION, Array
from nove.errors import ArgumentError, ShapeError
from nove.kernels import indexing as kernels
from nove.ops.arguments import (
    Operand,
    Scalar,
    as_operand,
    axis_of,
    check_integers,
    check_range,
    check_same_dtype,
)
from nove.ops.join import stack
from nove.ops.op import op
from nove.ops.selection import check_mask

__all__ = [
    "gather", "index_add", "index_select", "masked_scatter", "masked_select", "nonzero", "scatter",
    "scatter_add",
]  # fmt: skip


def _gather_gradient(
    g: Tensor, x_shape: tuple[int, ...], ids: Tensor, axis: int
) -> Tensor | Partial:
    whole = partial(_scattered, g, ids, axis, x_shape[axis])
    # Half precision is summed in float32, which would take a copy of the whole sum each time.
    if mode.grad or dtype_of(g) in LOW_PRECISION:
        return whole()
    return Partial(whole, lambda total: _added(total, ids, g, axis, None))


_scattered: Primitive = Primitive(
    "gather_backward",
    kernels.gather_backward,
    lambda grad, ids, axis, length: Spec(kernels.resized(grad.shape, axis, length), grad.dtype),
    {"grad": lambda g, ids, axis: gathered(g, ids, axis, None)},
    launch_only=True,
)
gathered: Primitive = Primitive(
    "gather",
    kernels.gather,
    lambda x, ids, axis, allowed: Spec(kernels.gathered_shape(x.shape, ids.shape, axis), x.dtype),
    {"x": _gather_gradient},
    launch_only=True,
)
"""`nove.kernels.indexing.gather` for tensors."""


def _with_sums(
    target: Array, ids: Array, values: Array, axis: int, allowed: IndexRange | None
) -> Array:
    kernels.scatter_add(target, ids, values, axis, allowed)
    return target


_added = Primitive(
    "scatter_add",
    _with_sums,
    gradient={"target": lambda g: g, "values": lambda g, ids, axis: gathered(g, ids, axis, None)},
    writes=("target",),
    launch_only=True,
)


def _with_values(
    target: Array, ids: Array, values: Array, axis: int, allowed: IndexRange | None
) -> Array:
    if allowed is not None:
        check_range(ids, allowed)
    target[kernels.key_along(ids, axis)] = values
    return target


_placed: Primitive = Primitive(
    "scatter",
    _with_values,
    gradient={
        "target": lambda g, ids, axis: _placed(g.clone(), ids, 0, axis, None),
        "values": lambda g, ids, axis: gathered(g, ids, axis, None),
    },
    writes=("target",),
)
allow_complex(gathered, _scattered, _added, _placed)


def _write(name: str, target: Tensor, index: Tensor, values: Tensor, axis: int, add: bool) -> None:
    allowed = IndexRange(f"{name}: index", 0, shape_of(target)[axis])
    values = beside(values, target)
    check_writable(name, target, values)
    source = values.clone() if shares_memory(values, target) else values
    ids = _ids(name, index, target)
    ids = ids.clone() if shares_memory(ids, target) else ids
    rewrite_history(target, (_added if add else _placed)(target, ids, source, axis, allowed))


def beside(other: Tensor, x: Tensor) -> Tensor:
    """`other` on the device of `x`."""
    return other if type(array_of(other)) is type(array_of(x)) else other.to(x.device)


def _ids(name: str, index: Tensor, x: Tensor) -> Tensor:
    """Indices as int64, on the device of `x`."""
    if dtype_of(index) != INT64:
        check_integers(name, "index", index)
        index = index.long()
    return beside(index, x)


def _checked_gather(name: str, x: Tensor, index: Tensor, axis: int, wraps: bool = False) -> Tensor:
    length = shape_of(x)[axis]
    allowed = IndexRange(f"{name}: index", -length if wraps else 0, length)
    return gathered(x, _ids(name, index, x), axis, allowed)


def by_tensor(x: Tensor, key: Tensor) -> Tensor | None:
    """`x[key]` for a vector of indices or a mask that fits, or else None."""
    array, index = array_of(x), array_of(key)
    if not (index.ndim and array.ndim):
        return None
    if index.dtype != BOOL:
        is_vector = index.ndim == 1 and index.dtype.kind == "i"
        return _checked_gather("dimension 0", x, key, 0, wraps=True) if is_vector else None
    if index.shape != array.shape[: index.ndim]:
        return None
    if index.ndim > 1:
        if not (array.flags.c_contiguous and index.flags.c_contiguous):
            return None
        x, key = x.reshape(index.size, *array.shape[index.ndim :]), key.reshape(index.size)
    return gathered(x, _nonzero(beside(key, x))[0], 0, None)


def _at_least_1d(x: Tensor) -> Tensor:
    return x if shape_of(x) else x[None]


def _reached(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int]:
    """The corner of `x` that has the index's shape outside `dim`, and that dimension."""
    shape, used = shape_of(x), shape_of(index)
    axis = axis_of(dim, len(shape))
    corner = kernels.resized(used, axis, shape[axis])
    if len(used) != len(shape) or (corner != shape and any(map(int.__gt__, corner, shape))):
        raise ShapeError(
            f"{name}: an index of shape {used} does not fit shape {shape} outside dimension {dim}."
        )
    return _corner(x, corner), axis


def _corner(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if shape_of(x) == shape else x[tuple(map(slice, shape))]


@op
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`result[i, j] = input[index[i, j], j]` for `dim` 0, and likewise for the others."""
    ids = _at_least_1d(index)
    if 0 in shape_of(ids):  # as in PyTorch, an empty index of any shape and dtype fits
        return input.transpose(dim, dim)[None][:0].reshape(ids.shape)
    x, axis = _reached("gather", _at_least_1d(input), dim, ids)
    picked = _checked_gather("gather", x, ids, axis)
    return picked if ids is index else picked[0]


def source_for(name: str, x: Tensor, index: Tensor, src: Tensor) -> Tensor:
    """The corner of `src` that `index` has places for."""
    check_same_dtype(name, x, src)
    src, shape = _at_least_1d(src), shape_of(index) or (1,)
    if src.ndim != len(shape) or any(map(int.__gt__, shape, shape_of(src))):
        raise ShapeError(
            f"{name}: the index has shape {shape}, which does not fit "
            f"in the source's {shape_of(src)}."
        )
    return _corner(src, shape)


def _scatter(name: str, x: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> Tensor:
    index = _at_least_1d(index)
    target, axis = _reached(name, _at_least_1d(x), dim, index)
    if isinstance(src, Tensor):
        src = source_for(name, x, index, src)
    else:
        src = target.new_full((), as_operand(src))
    _write(name, target, index, src, axis, add)
    return x


@op
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    """`input[index[i, j], j] = src[i, j]` for `dim` 0, and likewise for the others.

    With `reduce`, it does not overwrite but will "add" or "multiply".
    """
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise ArgumentError("scatter needs either src or value.")
    if reduce is None:
        return _scatter("scatter", input, dim, index, source, False)
    if reduce not in ("add", "multiply"):
        raise ArgumentError(f'scatter: reduce must be "add" or "multiply", not {reduce!r}.')
    values = source if isinstance(source, Tensor) else input.new_full(shape_of(index), source)
    return input.scatter_reduce_(dim, index, values, "sum" if reduce == "add" else "prod")


@op
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_` that adds, each time that an index appears."""
    values = src if isinstance(src, Tensor) else input.new_full(shape_of(index), src)
    return _scatter("scatter_add", input, dim, index, values, True)


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter_` on a copy."""
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add_` on a copy."""
    return scatter_add_(input.clone(), dim, index, src)


def index_vector(name: str, index: Tensor) -> Tensor:
    """`index`, which is one index or a vector of them, as a vector."""
    if index.ndim > 1:
        raise ShapeError(f"{name} needs a vector of indices, not shape {shape_of(index)}.")
    check_integers(name, "index", index)
    return _at_least_1d(index)


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    x = _at_least_1d(input)
    axis = axis_of(dim, x.ndim)
    picked = _checked_gather("index_select", x, index_vector("index_select", index), axis)
    return picked if x is input else picked.reshape(())


def slices_for(name: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`source`, which must have a slice along `dim` for each of a vector of indices."""
    check_same_dtype(name, x, source)
    source, count = _at_least_1d(source), len(index_vector(name, index))
    if shape_of(source) != (shape := kernels.resized(shape_of(x), axis_of(dim, x.ndim), count)):
        raise ShapeError(f"{name} needs shape {shape}, not {shape_of(source)}.")
    return source


@op
def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """Add `alpha` times each slice of `source` to the slice that `index` names."""
    target, source = _at_least_1d(input), slices_for("index_add", input, dim, index, source)
    axis, index = axis_of(dim, target.ndim), _at_least_1d(index)
    values = source if alpha == 1 else (source * alpha).to(source.dtype)
    _write("index_add", target, index, values, axis, True)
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
