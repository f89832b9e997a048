"""Copies of whole arrays, and sums in place."""

from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.backend.table import WORTH_A_TASK
from nove.backend.tape import recorder
from nove.cpu.axes import empty_like
from nove.cpu.formats import KINDS
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import GRAIN, stand_in
from nove.cpu.layout import copied
from nove.cpu.loops import COPY, compute_into, computed, inverse, memory_order
from nove.kernels import elementwise as portable
from nove.kernels.program import program_for

_ZERO = np.zeros((), np.float32)
_SUM = program_for(lambda m, a, b: a + b, [None, None])

stand_in(portable.contiguous)(copied)


@stand_in(portable.duplicate)
def _duplicate(x: Array) -> Array:
    return NotImplemented if x.size < GRAIN else computed(COPY, x.dtype, x, [x])


@stand_in(portable.assign, KINDS)
def _assign(target: Array, source: Array) -> Any:
    if np.may_share_memory(target, source):
        return NotImplemented
    return compute_into(COPY, target, source)


@stand_in(portable.add_into, KINDS)
def _add_into(target: Array, source: Array) -> Any:
    return compute_into(_SUM, target, target, source)


@stand_in(portable.embed, KINDS)
def _embed(part: Array, shape: tuple[int, ...], key: tuple[Any, ...]) -> Any:
    """The result has the part's memory order, if they have the same axes."""
    if prod(shape) < GRAIN:
        return NotImplemented
    order = memory_order(part.shape, part.strides) if part.ndim == len(shape) else range(len(shape))
    result = empty(tuple(shape[at] for at in order), part.dtype)
    compute_into(COPY, result, _ZERO)
    result = result.transpose(inverse(order) or order)
    portable.assign(result[key], part)
    return result


@stand_in(portable.concatenate)
def _concatenate(arrays: list[Array], axis: int) -> Any:
    """The result has the memory order of the largest part."""
    largest = max(arrays, key=attrgetter("size"))
    if largest.size * len(arrays) < GRAIN or axis >= largest.ndim:
        return NotImplemented
    before, after = largest.shape[:axis], largest.shape[axis + 1 :]
    for kind, dtype, shape in {(type(x), x.dtype, x.shape) for x in arrays}:
        fits = len(shape) == largest.ndim and (shape[:axis], shape[axis + 1 :]) == (before, after)
        if kind is not type(largest) or dtype != largest.dtype or not fits:
            return NotImplemented
    result = empty_like(largest, (*before, sum([x.shape[axis] for x in arrays]), *after))
    if largest.size < WORTH_A_TASK and recorder.tape is None:
        return np.concatenate(arrays, axis, result)
    front, start = (slice(None),) * axis, 0
    for x in arrays:
        if x.size:
            compute_into(COPY, result[(*front, slice(start, start := start + x.shape[axis]))], x)
    return result
