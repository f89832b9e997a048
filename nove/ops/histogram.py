"""Counting values by bin, and finding them in sets and runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.backend.devices import IndexRange, backend_of, namespace
from nove.backend.dtypes import BY_NUMPY, Array
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import (
    Operand,
    axis_of,
    check_floating,
    check_integers,
    check_same_dtype,
    common_type,
    tensor_operands,
)
from nove.ops.conversion import upcast
from nove.ops.creation import linspace
from nove.ops.join import cat
from nove.ops.op import op
from nove.ops.sort import searchsorted

__all__ = [
    "bincount", "bucketize", "histc", "histogram", "histogramdd", "isin", "unique_consecutive",
]  # fmt: skip


def _totals(bins: Array, weights: Array, least: int) -> Array:
    low, high = (int(bins.min()), int(bins.max())) if bins.size else (0, -1)
    if low < 0:
        IndexRange("bincount: value", 0, max(high + 1, least)).check(low)
    totals = namespace(bins).zeros(max(high + 1, least), weights.dtype)
    backend_of(bins).scatter_add(totals, bins, weights)
    return totals


_bincount = Primitive("bincount", _totals, lambda bins, weights, _: Spec((None,), weights.dtype))


@op
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights."""
    check_integers("bincount", "value", input)
    if weights is None or not input.numel():
        weights = input.new_ones(input.shape, dtype=dtypes.int64)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    if input.ndim != 1 or weights.shape != input.shape:
        shapes = f"{shape_of(input)} and {shape_of(weights)}"
        raise ShapeError(f"bincount needs a vector, and weights like it, not shapes {shapes}.")
    return _bincount(input.long(), weights.detach(), whole_number("minlength", minlength, 0))


@op
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket that each value falls in, between sorted boundaries."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize needs a vector of boundaries, not {shape_of(boundaries)}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _ends(name: str, x: Tensor, given: Sequence[float] | None, margin: float) -> Sequence[float]:
    """The range that is given, or else the values', made wider by `margin` if it is a point."""
    low, high = given or ([end.item() for end in x.aminmax()] if x.numel() else (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ArgumentError(f"{name} needs a finite range, low to high, not [{low}, {high}].")
    return (low - margin, high + margin) if low == high else (low, high)


def _counts(bins: Tensor, inside: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """In float64. The last bin includes its upper edge."""
    places = bins.where(inside, 0).long().clamp_max(count - 1)
    amounts = (inside if weights is None else weights.where(inside, 0)).double()
    return amounts.new_zeros(count).index_add_(0, places, amounts)


@op
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`, or over all values if these are equal."""
    check_floating("histc", input)
    x, bins = upcast(input.detach()).reshape(-1), whole_number("histc: bins", bins, 1)
    low, high = _ends("histc", x, None if min == max else (min, max), 1)
    counts = _counts((x - low) * bins / (high - low), (x >= low) & (x <= high), bins)
    return counts.to(input.dtype)


class Histogram(NamedTuple):
    """The count in each bin, and the edges of the bins."""

    hist: Tensor
    bin_edges: Tensor


@op
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The counts between the given edges, or in so many equal bins over `range`."""
    hist, (edges,) = _histogram("histogram", input.reshape(-1, 1), [bins], range, weight, density)
    return Histogram(hist, edges)


class HistogramDD(NamedTuple):
    """The count in each cell of a grid, and the edges of the bins in each dimension."""

    hist: Tensor
    bin_edges: tuple[Tensor, ...]


@op
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> HistogramDD:
    """`histogram` of points of shape `(..., N)`. `range` lists the two ends of each dimension."""
    if input.ndim < 2 or not input.shape[-1]:
        raise ShapeError(f"histogramdd needs points of shape (..., N), not {shape_of(input)}.")
    each = bins if isinstance(bins, Sequence) else [bins] * input.shape[-1]
    return _histogram("histogramdd", input.flatten(0, -2), each, range, weight, density)


def _edges(name: str, x: Tensor, bins: int | Tensor, ends: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        low, high = _ends(name, x, ends, 0.5)
        steps = whole_number(f"{name}: bins", bins, 1) + 1
        return linspace(low, high, steps, dtype=x.dtype, device=x.device)
    check_same_dtype(name, x, bins)
    if bins.ndim != 1 or len(bins) < 2:
        raise ShapeError(f"{name} needs a vector of edges, not shape {shape_of(bins)}.")
    return bins.detach().clone()


def _histogram(
    name: str,
    points: Tensor,
    bins: Sequence[int | Tensor],
    ends: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> HistogramDD:
    check_floating(name, points, weight)
    count, dims = points.shape
    if len(bins) != dims or (ends is not None and len(ends) != 2 * dims):
        raise ArgumentError(f"{name} needs bins, and two ends of a range, for {dims} dimension(s).")
    if weight is not None and weight.numel() != count:
        raise ShapeError(f"{name} needs {count} weights, not shape {shape_of(weight)}.")
    cells = points.new_zeros(count, dtype=dtypes.int64)
    inside, volumes, grid = cells == 0, points.new_ones(()), []
    for dim, x in enumerate(points.detach().unbind(1)):
        edges = _edges(name, x, bins[dim], None if ends is None else ends[2 * dim : 2 * dim + 2])
        size = len(edges) - 1
        cells = cells * size + searchsorted(edges, x, right=True).clamp_max(size) - 1
        inside = inside & (x >= edges[0]) & (x <= edges[-1])
        volumes = volumes[..., None] * edges.diff()
        grid.append(edges)
    weights = None if weight is None else weight.detach().reshape(-1)
    counts = _counts(cells, inside, volumes.numel(), weights).view(volumes.shape)
    return HistogramDD(
        (counts / counts.sum() / volumes if density else counts).to(points), (*grid,)
    )


@op
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    x, tests = tensor_operands(elements, test_elements)
    dtype = BY_NUMPY[common_type(x, tests)]
    x, known = x.detach().to(dtype), tests.detach().to(dtype).reshape(-1).sort().values
    if not len(known):
        return x.new_full(x.shape, invert, dtype=dtypes.bool_)
    nearest = known.take(searchsorted(known, x).clamp_max(len(known) - 1))
    return nearest != x if invert else nearest == x


@op
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal values or slices; if asked, each one's run and the lengths."""
    x = input.detach().reshape(-1) if dim is None else input.detach()
    axis = axis_of(dim or 0, x.ndim)
    rows = x.movedim(axis, 0).unsqueeze(-1).flatten(1)
    starts = cat([rows.new_ones(min(len(rows), 1)).bool(), (rows[1:] != rows[:-1]).any(1)])
    firsts, runs = starts.nonzero()[:, 0], starts.cumsum(0) - 1
    found = (
        x.index_select(axis, firsts),
        runs.reshape(input.shape if dim is None else -1),
        firsts.diff(append=firsts.new_full((1,), len(rows))),
    )
    results = tuple(itertools.compress(found, (True, return_inverse, return_counts)))
    return results if len(results) > 1 else results[0]


@methods
class HistogramMethods:
    """Counting as methods."""

    bincount = bincount
    histc = histc
    histogram = histogram
    unique_consecutive = unique_consecutive
