"""Indexed reads and writes that are composed from those of `gather.py` and `indexing.py`."""

from __future__ import annotations

import math

import numpy as np

from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend import dtypes
from nove.backend.devices import backend_of
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import Operand, axis_of, check_indices, check_same_dtype
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.gather import index_vector, slices_for, source_for
from nove.ops.op import op

__all__ = [
    "argwhere", "diagonal_scatter", "fill", "index_copy", "index_fill", "index_reduce", "put",
    "scatter_reduce", "select_scatter", "slice_scatter", "take", "take_along_dim",
]  # fmt: skip

_COMBINES = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "maximum", "amin": "minimum"}


@np.errstate(all="ignore")
def _combine_at(x: Array, places: Array, values: Array, combine: str) -> Array:
    return backend_of(x).combined_at(x, places, values, combine)


def _combined_gradients(
    g: Tensor, x: Tensor, places: Tensor, values: Tensor, combine: str, y: Tensor
) -> list[Tensor | None]:
    if combine != "multiply":  # equal values share the gradient
        kept, won = x == y, values == y[places]
        share = g / kept.long().index_add(0, places, won.long())
        return [share * kept, None, share[places] * won]
    zero = values == 0
    factors = values.masked_fill(zero, 1)
    other_zeros = places.new_zeros(len(x)).index_add(0, places, zero.long())[places] - zero.long()
    others = (g * _combined(x, places, factors, combine))[places] / factors * (other_zeros == 0)
    return [g * _combined(x.new_ones(len(x)), places, values, combine), None, others]


_combined: Primitive = Primitive("combine_at", _combine_at, gradient=_combined_gradients)


def _identity(reduce: str, dtype: dtypes.dtype) -> float:
    """The value that a reduction ignores."""
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype is dtypes.bool_:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return dtypes.iinfo(dtype).max if reduce == "amin" else dtypes.iinfo(dtype).min


def _positions(x: Tensor) -> Tensor:
    """Where each element is in the flattened tensor."""
    return arange(x.numel(), device=x.device).reshape(x.shape)


def _reduced(input: Tensor, places: Tensor, src: Tensor, reduce: str, include_self: bool) -> Tensor:
    """`input` with each element of `src` folded in at its place in the flattened tensor."""
    if reduce not in _COMBINES:
        raise ArgumentError(f"reduce must be one of {', '.join(_COMBINES)}, not {reduce!r}.")
    x, places, values = upcast(input).reshape(-1), places.reshape(-1), upcast(src).reshape(-1)
    if not include_self:
        x = x.index_put((places,), _identity(reduce, x.dtype))
    if _COMBINES[reduce] == "add":
        y = x.index_add(0, places, values)
    else:
        y = _combined(x, places, values, _COMBINES[reduce])
    if reduce == "mean":
        counts = places.new_full(y.shape, int(include_self))
        counts = counts.index_add(0, places, places.new_ones(len(places))).clamp_min(1)
        y = y / counts if y.is_floating_point() or y.is_complex() else y // counts
    return y.reshape(input.shape).to(input.dtype)


@op
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` where the values for one place give their "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, what was in that place takes no part.
    """
    values = source_for("scatter_reduce", input, index, src)
    return _reduced(input, _positions(input).gather(dim, index), values, reduce, include_self)


@op
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter_reduce` of whole slices, which a vector of indices names."""
    values = slices_for("index_reduce", input, dim, index, source)
    return _reduced(input, _positions(input).index_select(dim, index), values, reduce, include_self)


def _write_slices(x: Tensor, dim: int, index: Tensor, values: Operand) -> Tensor:
    (x if x.ndim else x[None])[*[slice(None)] * axis_of(dim, x.ndim), index] = values
    return x


@op
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Overwrite the slices along `dim` that a vector of indices names with those of `source`."""
    values = slices_for("index_copy", input, dim, index, source)
    check_indices("index_copy", "index", index, input.size(dim) if input.ndim else 1)
    return _write_slices(input, dim, index_vector("index_copy", index), values)


@op
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Fill the slices along `dim` that a vector of indices names."""
    slices = index_vector("index_fill", index)
    if not (isinstance(value, Tensor) and value.requires_grad):
        return _write_slices(input, dim, slices, _single("index_fill", value))
    # Through a mask, a slice that is named twice adds to the value's gradient once.
    named = slices.new_zeros(input.size(dim) if input.ndim else 1, dtype=dtypes.bool_)
    return _write_slices(input, dim, named.index_put((slices,), True), _single("index_fill", value))


def _single(name: str, value: Operand) -> Operand:
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(f"{name} needs a single value, not shape {shape_of(value)}.")
    return value


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy_` on a copy."""
    return index_copy_(input.clone(), dim, index, source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(input.clone(), dim, index, value)


def fill(input: Tensor, value: Operand) -> Tensor:
    """`fill_` on a copy."""
    return input.clone().fill_(value)


@op
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Fill the places whose indices are all equal. With `wrap`, a tall matrix's start again."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise ShapeError(f"fill_diagonal_ needs a matrix or a cube, not shape {shape_of(input)}.")
    for block in input.split(input.shape[1] + 1) if wrap else [input]:
        while block.ndim > 1:
            block = block.diagonal()
        block.fill_(fill_value)
    return input


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these indices into the flattened tensor."""
    check_indices("take", "index", index, input.numel(), -input.numel())
    return input.reshape(-1)[index.reshape(-1)].reshape(index.shape)


@op
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written or added at these indices into the flattened tensor."""
    check_same_dtype("put", input, source)
    check_indices("put", "index", index, input.numel(), -input.numel())
    if index.numel() != source.numel():
        raise ShapeError(f"put has {index.numel()} indices for {source.numel()} values.")
    flat = input.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.reshape(input.shape)


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather` where the other dimensions broadcast; without `dim`, from the flattened tensor."""
    if dim is None:
        return take(input, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise ShapeError(
            f"take_along_dim needs indices of {input.ndim} dimensions, as the input's."
        )
    x, ids = input.transpose(dim, -1), indices.transpose(dim, -1)
    rest = np.broadcast_shapes(x.shape[:-1], ids.shape[:-1])
    x, ids = (t.expand(*rest, -1) if t.ndim else t for t in (x, ids))
    length = x.shape[-1] if x.ndim else 1
    return x.gather(-1, ids + (ids < 0) * length).transpose(dim, -1)


def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each non-zero element."""
    return input.nonzero()


def _replace(name: str, part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise ShapeError(f"{name} needs shape {shape_of(part)}, not {shape_of(src)}.")
    part.copy_(src)


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the place of `select(dim, index)`."""
    _replace("select_scatter", (result := input.clone()).select(dim, index), src)
    return result


@op
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in the place of the slice `start:end:step` along `dim`."""
    key = *[slice(None)] * axis_of(dim, input.ndim), slice(start, end, step)
    _replace("slice_scatter", (result := input.clone())[key], src)
    return result


@op
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in the place of `diagonal(offset, dim1, dim2)`."""
    _replace("diagonal_scatter", (result := input.clone()).diagonal(offset, dim1, dim2), src)
    return result


@methods
class ScatterMethods:
    """Indexed reads and writes as methods."""

    argwhere = argwhere
    diagonal_scatter = diagonal_scatter
    fill_diagonal_ = fill_diagonal_
    index_copy = index_copy
    index_copy_ = index_copy_
    index_fill = index_fill
    index_fill_ = index_fill_
    index_reduce = index_reduce
    put = put
    scatter_reduce = scatter_reduce
    select_scatter = select_scatter
    slice_scatter = slice_scatter
    take = take
    take_along_dim = take_along_dim
