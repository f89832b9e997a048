"""Copies of whole arrays, and sums in place."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import FLOAT32, INT64, Array
from nove.backend.recorder import recorder
from nove.backend.table import WORTH_A_TASK
from nove.cpu.axes import empty_like
from nove.cpu.formats import KINDS
from nove.cpu.jit.interpreter import words
from nove.cpu.jit.language import Floats, Ints, Raw, ceil_div
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import (
    GRAIN,
    Arrays,
    Part,
    array_at,
    parts_for,
    size_at,
    span,
    stand_in,
    task,
)
from nove.cpu.jit.vector import copy
from nove.cpu.layout import copied
from nove.cpu.loops import Form, copy_into, form_of, inverse, is_dense, memory_order, writer
from nove.kernels import elementwise as portable
from nove.kernels.indexing import Shape, resized
from nove.kernels.program import program_for

_SUM = program_for(lambda m, a, b: a + b, [None, None])
_ZERO = program_for(lambda m: 0.0, [])


@task
def _copy_indices(part: Part, source: Raw, target: Ints) -> None:
    rows, width = source.shape[0], source.shape[1]
    for row in range(rows):
        start = source.address + row * source.strides[0]
        for column in range(width):
            target[row * width + column] = words(start + column * source.strides[1])[0]


@stand_in(portable.contiguous, (*KINDS, INT64))
def _contiguous(x: Array) -> Any:
    """For a compiled function it is a generated loop where it can be, since those are fused."""
    if not recorder.any_size:
        return copied(x) if x.dtype == FLOAT32 else NotImplemented
    if x.dtype == INT64 and x.ndim > 2:
        return NotImplemented
    result = empty(x.shape, x.dtype)
    _copy_indices(1, x, result) if x.dtype == INT64 else copy_into(result, x)
    return result


def _is_small(size: int) -> bool:
    return size < GRAIN and not recorder.any_size


@stand_in(portable.copy_like, KINDS)
def _copy_like(like: Array, values: Array) -> Any:
    result = empty_like(like, like.shape)
    return result if copy_into(result, values) is None else NotImplemented


@stand_in(portable.copy_in_order, KINDS)
def _copy_in_order(x: Array, shape: Shape, steps: Shape) -> Any:
    flat = empty((portable.span_of(shape, steps),), x.dtype)
    result = np.ndarray(shape, x.dtype, flat, 0, tuple(step * x.itemsize for step in steps))
    return result if copy_into(result, x) is None else NotImplemented


@stand_in(portable.duplicate)
def _duplicate(x: Array) -> Any:
    return NotImplemented if _is_small(x.size) else _copy_like(x, x)


@stand_in(portable.assign, KINDS)
def _assign(target: Array, source: Array) -> Any:
    return NotImplemented if np.may_share_memory(target, source) else copy_into(target, source)


@lru_cache(maxsize=1024)
def _adder(target: Form, source: Form) -> Callable[..., None] | None:
    return writer(_SUM, target, target, source)


@stand_in(portable.add_into, KINDS)
def _add_into(target: Array, source: Array) -> Any:
    add = _adder(form_of(target), form_of(source))
    return NotImplemented if add is None else add(target, target, source)


@lru_cache(maxsize=1024)
def _clearer(target: Form) -> Any:
    return writer(_ZERO, target)


@stand_in(portable.embed, KINDS)
def _embed(part: Array, shape: Shape, key: tuple[Any, ...]) -> Any:
    if _is_small(prod(shape)):
        return NotImplemented
    result = empty_like(part, shape)
    _clearer(form_of(result))(result)
    portable.assign(result[key if ... in key else (*key, ...)], part)
    return result


@task
def _join(part: Part, arrays: Arrays, result: Floats, count: int, rows: int, width: int) -> None:
    """Each array has so many rows, which go side by side into those of the result."""
    left = 0
    for index in range(count):
        source, size = array_at(arrays, index), size_at(arrays, index)
        own, (start, stop) = size // rows, span(part, size, LANES)
        for row in range(start // own, ceil_div(stop, own)):
            first, last = max(start, row * own), min(stop, (row + 1) * own)
            copy(result + (row * (width - own) + left + first), source + first, last - first)
        left += own


class _Joining(NamedTuple):
    largest: int
    """The position of the part whose memory order the result takes."""
    shape: Shape
    rows: int
    """For `_join`, or 0 if the parts are not all dense float32 in that order."""
    order: Shape | None
    """None if it is row-major."""


@lru_cache(maxsize=512)
def _joining(axis: int, *forms: Form) -> _Joining | None:
    sizes = [prod(form[0]) for form in forms]
    shape, strides, dtype = forms[largest := sizes.index(max(sizes))]
    for own, _, kind in set(forms):
        if kind != dtype or not axis < len(own) or resized(own, axis, 0) != resized(shape, axis, 0):
            return None
    order = memory_order(shape, strides)
    dense = dtype == FLOAT32 and min(sizes) and all(is_dense(form, order) for form in set(forms))
    rows = prod(shape[at] for at in order[: order.index(axis)]) if dense else 0
    joined = resized(shape, axis, sum(form[0][axis] for form in forms))
    return _Joining(largest, joined, rows, inverse(order) and tuple(order))


@stand_in(portable.concatenate)
def _concatenate(arrays: list[Array], axis: int) -> Any:
    if _is_small(sum([x.size for x in arrays])) or set(map(type, arrays)) != {np.ndarray}:
        return NotImplemented
    if (plan := _joining(axis, *map(form_of, arrays))) is None:
        return NotImplemented
    largest, shape, rows, order = plan
    result = empty_like(arrays[largest], shape)
    if rows:
        target, *parts = (
            [result, *arrays] if order is None else [x.transpose(order) for x in (result, *arrays)]
        )
        _join(parts_for(result.size), tuple(parts), target, len(parts), rows, result.size // rows)
    elif arrays[largest].size < WORTH_A_TASK and not recorder.any_size:
        np.concatenate(arrays, axis, result)
    else:
        front, start = (slice(None),) * axis, 0
        for x in arrays:
            if x.size:
                copy_into(result[(*front, slice(start, start := start + x.shape[axis]))], x)
    return result
