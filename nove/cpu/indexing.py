"""Gathering and scattering. An array is taken as `(outer, length, width)` around its axis.

Tasks test each index as they follow it, and a stand-in declines if one is out of range. Parts of
a scatter own separate rows of the target, so on any threads a sum is in the order of the indices.
"""

from math import nan, prod
from typing import Any

import numpy as np

from nove.backend.devices import IndexRange
from nove.backend.dtypes import FLOAT32, INT64, Array
from nove.backend.recorder import flag, recorder
from nove.backend.table import as_dtype
from nove.cpu.formats import KINDS
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import I64, Builder, Floats, Ints, ceil_div, inline, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import AVX512, LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, fill, load, prefetch, store
from nove.cpu.layout import row_major
from nove.kernels import indexing as portable
from nove.kernels.elementwise import assign, dense
from nove.kernels.indexing import Shape

_FEW = 512  # elements, which never wait for a compiler
_FEW_BY_ROWS = 1 << 17  # elements in long rows or in zeros, which NumPy writes as quickly
_LONG_ROW = 64
_SPARSE = 8  # a strided array is not copied for a smaller share of its elements than one in this
_SHORT = 2 if AVX512 else LANES  # shorter rows go by the element; only AVX-512 has cheap masks
_BLOCK = 1024
_AHEAD = 8  # rows


@primitive
def _as_ints(builder: Builder, memory: Floats) -> Ints:
    return builder.bitcast(memory, I64.as_pointer())


@primitive
def _is_below(builder: Builder, i: int, length: int) -> bool:
    """`0 <= i < length`, in one comparison."""
    return builder.icmp_unsigned("<", i, length)


@routine
def _wrapped(i: int, low: int, length: int, bad: Ints) -> int:
    """An index outside `range(length)` as one inside, or -1. As a call, it keeps loops short."""
    if low <= i < 0:
        return i + length
    bad[0] = 1
    return -1


@inline
def _element(x: Floats, i: int, stride: int, low: int, length: int, bad: Ints) -> float:
    if _is_below(i, length):
        return x[i * stride]
    i = _wrapped(i, low, length, bad)
    return x[i * stride] if i >= 0 else np.float32(nan)  # type: ignore[return-value]


@inline
def _add_element(x: Floats, i: int, stride: int, length: int, value: Floats, bad: Ints) -> None:
    if _is_below(i, length):
        x[i * stride] += value[0]
        return
    i = _wrapped(i, -length, length, bad)
    if i >= 0:
        x[i * stride] += value[0]


@task
def _gather(
    part: Part, x: Floats, ids: Ints, result: Floats, bad: Ints, outer: int, length: int,
    width: int, count: int, plane: int, step: int, lane: int, low: int,
) -> None:  # fmt: skip
    """`plane`, `step` and `lane` are the strides of `ids`, which are at least `low`."""
    start, stop = span(part, outer * count, 1)
    for b in range(start // count, ceil_div(stop, count)):
        source, target, own = x + b * length * width, result + b * count * width, ids + b * plane
        first, last = max(start - b * count, 0), min(stop - b * count, count)
        if lane == 0 and width >= _SHORT:
            for m in range(first, last):
                i = own[m]
                prefetch(source + own[min(m + _AHEAD, last - 1)] * width)
                if low <= i < length:
                    copy(target + m * width, source + (i + length if i < 0 else i) * width, width)
                else:
                    fill(target + m * width, nan, width)
                    bad[0] = 1
        elif width == 1:
            for m in range(first, last):
                target[m] = _element(source, own[m], 1, low, length, bad)
        else:
            for m in range(first, last):
                for w in range(width):
                    i = own[m * step + w * lane]
                    target[m * width + w] = _element(source + w, i, width, low, length, bad)


@task
def _scatter(
    part: Part, values: Floats, ids: Ints, result: Floats, bad: Ints, outer: int, length: int,
    width: int, count: int, plane: int, step: int, lane: int, clear: bool,
) -> None:  # fmt: skip
    by_rows = lane == 0 and width >= _SHORT
    start, stop = span(part, outer * length, 1 if by_rows else length)
    for b in range(start // length, ceil_div(stop, length) if stop > start else 0):
        source, own = values + b * count * width, ids + b * plane
        target = result + b * length * width
        first, last = max(start - b * length, 0), min(stop - b * length, length)
        if clear:
            fill(target + first * width, 0, (last - first) * width)
        if width == 1:
            for m in range(count):
                _add_element(target, own[m], 1, length, source + m, bad)
            continue
        if not by_rows:
            for m in range(count):
                for w in range(width):
                    i = own[m * step + w * lane]
                    _add_element(target + w, i, width, length, source + (m * width + w), bad)
            continue
        mine = _as_ints(part.scratch)
        for block in range(0, count, _BLOCK):
            found = 0  # this part's rows are listed first, as a branch on each would be guessed ill
            for m in range(block, min(block + _BLOCK, count)):
                i = own[m] + length if own[m] < 0 else own[m]
                if i < 0 or i >= length:
                    bad[0] = 1
                mine[found], mine[found + 1] = m * width, i * width
                found += 2 * ((first <= i) & (i < last))
            for k in range(0, found, 2):
                row, total = source + mine[k], target + mine[k + 1]
                prefetch(target + mine[k + 1 + 2 * _AHEAD])
                for j in range(0, width, LANES):
                    n = width - j
                    store(total + j, load(total + j, n) + load(row + j, n), n)


@task
def _find_bad(part: Part, ids: Ints, bad: Ints, count: int, low: int, limit: int) -> None:
    start, stop = span(part, count, 1)
    least, most = low, low
    for m in range(start, stop):
        least, most = min(least, ids[m]), max(most, ids[m])
    if least < low or most >= limit:
        bad[0] = 1


def _laid_out(ids: Array, shape: Shape, axis: int) -> tuple[Array, Shape]:
    """Row-major indices into an array of this shape, and the sizes and strides that tasks take."""
    outer, length, width = portable.around(shape, axis)
    if ids.ndim == 1:
        return dense(ids), (outer, length, width, len(ids), 0, 1, 0)
    count = ids.shape[axis]
    if width > 1 and any(ids.strides[axis + 1 :]):
        return dense(ids), (outer, length, width, count, count * width, width, 1)
    rows = ids[(..., *[0] * (ids.ndim - 1 - axis))]  # as after `expand`
    return dense(rows), (outer, length, width, count, count, 1, 0)


def _least(allowed: IndexRange | None, length: int) -> int:
    """The least index that a task may follow."""
    if allowed is not None and (allowed.low < -length or allowed.limit != length):
        raise Unsupported
    return -length if allowed is None else allowed.low


def _is_worth(array: Array, touched: int, least: int = _FEW) -> bool:
    if recorder.any_size:
        return touched > 0
    return touched >= least and (array.flags.c_contiguous or array.size <= _SPARSE * touched)


@stand_in(portable.gather)
def _gathered(x: Array, ids: Array, axis: int, allowed: IndexRange | None) -> Any:
    shape = portable.gathered_shape(x.shape, ids.shape, axis)
    long_rows = ids.ndim == 1 and axis == 0 and prod(shape[1:]) >= _LONG_ROW
    if not _is_worth(x, prod(shape), _FEW_BY_ROWS if long_rows else _FEW):
        return NotImplemented
    (ids, sizes), result, bad = _laid_out(ids, x.shape, axis), empty(shape), flag(INT64)
    low = _least(allowed, x.shape[axis])
    _gather(parts_for(2 * result.size), row_major(x), ids, result, bad, *sizes, low)
    return NotImplemented if bad[0] else result


@stand_in(portable.gather_backward)
def _gather_backward(grad: Array, ids: Array, axis: int, length: int) -> Any:
    shape = portable.resized(grad.shape, axis, length)
    if grad.size < _FEW and prod(shape) < _FEW_BY_ROWS and not recorder.any_size:
        return NotImplemented
    (ids, sizes), total, bad = _laid_out(ids, shape, axis), empty(shape), flag(INT64)
    _scatter(parts_for(grad.size + total.size), row_major(grad), ids, total, bad, *sizes, True)
    return NotImplemented if bad[0] else total


@stand_in(portable.scatter_add, KINDS)
def _scatter_add(
    target: Array, ids: Array, values: Array, axis: int, allowed: IndexRange | None
) -> Any:
    if not _is_worth(target, values.size) or values.dtype != target.dtype:
        return NotImplemented
    (ids, sizes), bad, length = _laid_out(ids, target.shape, axis), flag(INT64), target.shape[axis]
    _find_bad(parts_for(ids.size), ids, bad, ids.size, _least(allowed, length), length)
    if bad[0]:
        return NotImplemented
    total, values = (row_major(as_dtype(x, FLOAT32)) for x in (target, values))
    _scatter(parts_for(2 * values.size), values, ids, total, bad, *sizes, False)
    if total is not target:
        assign(target, total)
    return None
