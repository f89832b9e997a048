"""Extremes, sorting and searching. NaN counts as the largest value, and ties keep their order."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any, NamedTuple, overload

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.devices import CPU, device_of, move, namespace, to_host
from nove.backend.dtypes import BY_NUMPY, INT64, Array, upcast_array
from nove.errors import ArgumentError, ShapeError
from nove.kernels import sort as kernels
from nove.kernels.indexing import resized
from nove.ops.arguments import Dims, Operand, axes_of, axis_of, common_type
from nove.ops.conversion import upcast
from nove.ops.gather import gathered
from nove.ops.op import op
from nove.ops.pointwise import Pointwise
from nove.ops.reduction import Reduction, aligned, reduced_spec
from nove.ops.selection import maximum, minimum

__all__ = [
    "amax", "amin", "argmax", "argmin", "argsort", "max", "min", "searchsorted", "sort", "topk",
    "unique",
]  # fmt: skip


class ValuesIndices(NamedTuple):
    """Chosen values, and where along the dimension they were."""

    values: Tensor
    indices: Tensor


_ties = Pointwise("ties", lambda m, x, y: m.where((x == y) | m.isnan(x), 1.0, 0.0))


def _shared_by_ties(g: Tensor, x: Tensor, y: Tensor, axes: tuple[int, ...]) -> Tensor:
    ties = _ties(upcast(x), aligned(y, x.shape, axes))  # float16 cannot even hold their count
    return aligned(g, x.shape, axes) / ties.sum(axes, True) * ties


def _locator(name: str) -> Primitive:
    def kernel(x: Array, axes: tuple[int, ...], keepdim: bool) -> Array:
        if len(axes) != 1:
            place = kernels.argmax(upcast_array(x).reshape(-1), 0, name == "argmin")
            return place.reshape((1,) * x.ndim if keepdim else ())
        places = kernels.argmax(upcast_array(x), axes[0], name == "argmin")
        return places if keepdim else places.squeeze(axes[0])

    return Primitive(name, kernel, lambda *given: Spec(reduced_spec(*given).shape, INT64))


_max = Reduction("max", "maximum", _shared_by_ties)
_min = Reduction("min", "minimum", _shared_by_ties)
_argmax, _argmin = _locator("argmax"), _locator("argmin")


def _extreme(primitive: Primitive, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    shape = shape_of(x)
    axes = axes_of(dim, len(shape))
    if not math.prod(shape[axis] for axis in axes):
        raise ShapeError(f"{primitive.name} has nothing to choose from in shape {shape}.")
    return primitive(x, axes, keepdim)


@op
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The largest value over `dim`. Equal values share the gradient."""
    return _extreme(_max, input, dim, keepdim)


@op
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`. Equal values share the gradient."""
    return _extreme(_min, input, dim, keepdim)


def _one(dim: int | None) -> int | None:
    return None if dim is None else operator.index(dim)


@op
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest value along `dim`, or in the flattened tensor."""
    return _extreme(_argmax, input, _one(dim), keepdim)


@op
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest value along `dim`, or in the flattened tensor."""
    return _extreme(_argmin, input, _one(dim), keepdim)


def picked(x: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> ValuesIndices:
    """The values at these indices along `dim`, with the indices."""
    values = gathered(x, indices, axis_of(dim, x.ndim), None) if x.ndim else x.clone()
    if keepdim:
        return ValuesIndices(values, indices)
    return ValuesIndices(values.squeeze(dim), indices.squeeze(dim))


@overload
def max(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
@op
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest value; with `dim`, the `(values, indices)` along it; with a tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, dim if other is None else other)
    if dim is None:
        return amax(input, (), keepdim)
    return picked(input, dim, argmax(input, dim, True), keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None, *, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
@op
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest value; with `dim`, `(values, indices)` along it; with a tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, dim if other is None else other)
    if dim is None:
        return amin(input, (), keepdim)
    return picked(input, dim, argmin(input, dim, True), keepdim)


def _order(x: Array, axis: int, descending: bool, count: int) -> Array:
    if x.ndim == 0:
        return namespace(x).zeros((), INT64)
    return kernels.argsort(upcast_array(x), axis, descending, count)


_argsort = Primitive(
    "argsort",
    _order,
    lambda x, axis, descending, count: Spec(x.shape and resized(x.shape, axis, count), INT64),
)


def _axis_and_length(x: Tensor, dim: int) -> tuple[int, int]:
    shape = shape_of(x)
    axis = axis_of(dim, len(shape))
    return axis, shape[axis] if shape else 1


@op
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that sort along `dim`. The sort is always stable."""
    axis, length = _axis_and_length(input, dim)
    return _argsort(input, axis, descending, length)


@op
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesIndices:
    """The values sorted along `dim`, and their indices. The sort is always stable."""
    return picked(input, dim, argsort(input, dim, descending))


@op
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesIndices:
    """The `k` largest or smallest values along `dim`, in order, and their indices."""
    axis, available = _axis_and_length(input, dim)
    if not 0 <= k <= available:
        raise ArgumentError(f"topk: k must be from 0 to {available}, not {k}.")
    return picked(input, dim, _argsort(input, axis, largest, operator.index(k)))


def _places(rows: Array, values: Array, side: str) -> Array:
    xp, rows, values = namespace(rows), upcast_array(rows), upcast_array(values)
    found = xp.empty(values.shape, INT64)
    for row in itertools.product(*map(range, rows.shape[:-1])):
        found[row] = xp.searchsorted(rows[*row, ...], values[*row, ...], side)
    return found


_searchsorted = Primitive("searchsorted", _places, lambda rows, x, side: Spec(x.shape, INT64))


@op
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in a sorted sequence, or in its own row of a batch of them.

    `sorter` gives the indices that sort a sequence which is not sorted.
    """
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape:
            raise ShapeError(f"searchsorted needs a sorter of shape {shape_of(sorted_sequence)}.")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(f'searchsorted: side must be "left" or "right", not {side!r}.')
    side = "right" if right else side or "left"
    rows = sorted_sequence.to(BY_NUMPY[common_type(sorted_sequence, input)])
    values = input.to(rows.dtype) if isinstance(input, Tensor) else rows.new_tensor(input)
    if rows.ndim != 1 and (rows.ndim == 0 or rows.shape[:-1] != values.shape[:-1]):
        shapes = f"{shape_of(values)} in {shape_of(rows)}"
        raise ShapeError(f"searchsorted cannot look for shape {shapes}.")
    found = _searchsorted(rows, values, side)
    return found.int() if out_int32 else found


def _distinct(x: Array, axis: int | None) -> list[Array]:
    if axis is not None and (where := device_of(x)) != CPU:  # CuPy misorders and repeats slices
        return [move(found, where) for found in _distinct(to_host(x), axis)]
    values, inverse, counts = namespace(x).unique(
        upcast_array(x), return_inverse=True, return_counts=True, axis=axis, equal_nan=False
    )
    inverse = inverse.reshape(x.shape if axis is None else -1)
    return [values.astype(x.dtype), inverse.astype(INT64), counts.astype(INT64)]


def _distinct_specs(x: Any, axis: int | None) -> list[Spec]:
    shape = (None,) if axis is None else (*x.shape[:axis], None, *x.shape[axis + 1 :])
    inverse = x.shape if axis is None else x.shape[axis : axis + 1]
    return [Spec(shape, x.dtype), Spec(inverse, INT64), Spec((None,), INT64)]


_unique = Primitive("unique", _distinct, _distinct_specs)


@op
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values or slices in order; if asked, where each input went, and the counts."""
    found = _unique(input, None if dim is None else axis_of(dim, len(shape_of(input))))
    results = list(itertools.compress(found, (True, return_inverse, return_counts)))
    return tuple(results) if len(results) > 1 else results[0]


@methods
class SortMethods:
    """Extremes and sorting as methods."""

    amax = amax
    amin = amin
    argmax = argmax
    argmin = argmin
    max = max
    min = min
    argsort = argsort
    sort = sort
    topk = topk
    unique = unique
