"""Sorting, the best few of a row, and where extremes are."""

from math import inf
from typing import Any

import numpy as np
from llvmlite import ir

from nove.backend.dtypes import INT64, Array
from nove.cpu.axes import Folded
from nove.cpu.jit.language import Builder, Floats, Ints, ceil_div, inline, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import Vector, fill, is_nan, load, load_all, splat, store_all, where
from nove.cpu.layout import row_major
from nove.kernels import sort as portable

_MOST_KEPT = 128  # in a sorted list, which an element may have to pass all of
_CACHED = 1 << 15  # elements
_COLUMNS = 1024
_LONGEST = 1 << 24  # that float32 counts exactly


@primitive
def _none_above(builder: Builder, x: Vector, bound: Vector | float) -> bool:
    """Whether every lane is at most `bound`, and so not NaN."""
    flags = builder.bitcast(builder.fcmp_unordered(">", x, bound), ir.IntType(LANES))
    return builder.icmp_unsigned("==", flags, flags.type(0))


@inline
def _comes_before(a: float, b: float, sign: float) -> bool:
    """NaN is first among the largest, and last among the smallest."""
    return not a <= b and (b == b if sign > 0 else a == a)


@task
def _best_few(part: Part, x: Floats, y: Ints, rows: int, width: int, k: int, sign: float) -> None:
    """Keeps each row's `k` largest of `sign * x` in order. Few vectors hold a value to insert."""
    start, stop = span(part, rows, 1)
    for r in range(start, stop):
        row, best, places, kept = x + r * width, part.scratch, y + r * k, 0
        for j in range(0, width, LANES):
            if kept == k and _none_above(load(row + j, width - j) * sign, best[k - 1]):
                continue
            for i in range(j, min(j + LANES, width)):
                value, at = row[i] * sign, kept
                while at and _comes_before(value, best[at - 1], sign):
                    if at < k:
                        best[at], places[at] = best[at - 1], places[at - 1]
                    at -= 1
                if at < k:
                    best[at], places[at], kept = value, i, min(kept + 1, k)


def _sorted_by_keys(rows: Array, order: Array, descending: bool) -> None:
    """With its index in its low bits no key ties, so NumPy's vectorised, unstable sort will do."""
    with np.errstate(all="ignore"):
        bits = np.add(rows, 0, order="C").view(np.int32)  # -0.0 becomes 0.0
    bits[np.isnan(rows)] = 0x7FFFFFFF
    bits ^= bits >> 31 & 0x7FFFFFFF
    keys = (~bits if descending else bits).astype(INT64)
    keys <<= 32
    keys |= np.arange(rows.shape[1])
    if 2 * (count := order.shape[1]) < rows.shape[1]:
        keys.partition(count)
        keys = keys[:, :count]
    keys.sort()
    np.bitwise_and(keys[:, :count], 0xFFFFFFFF, order)


@stand_in(portable.argsort)
def _argsort(x: Array, axis: int, descending: bool, count: int) -> Any:
    width = x.shape[axis]
    if not count or width >> 31:
        return NotImplemented
    lines = x.swapaxes(axis, -1)
    rows = row_major(lines).reshape(-1, width)
    order = empty((len(rows), count), INT64)
    if count <= _MOST_KEPT and (count * count <= 2 * width or count <= 4):
        sign = 1.0 if descending else -1.0
        _best_few(parts_for(x.size, len(rows)), rows, order, len(rows), width, count, sign)
    else:
        for start in range(0, len(rows), step := max(_CACHED // width, 1)):
            _sorted_by_keys(rows[start : start + step], order[start : start + step], descending)
    return order.reshape(*lines.shape[:-1], count).swapaxes(axis, -1)


@task
def _column_peaks(
    part: Part, x: Floats, y: Ints, outer: int, length: int, width: int, block: int, sign: float
) -> None:
    blocks = ceil_div(width, block)
    start, stop = span(part, outer * blocks, 1)
    best, places = part.scratch, part.scratch + _COLUMNS
    for index in range(start, stop):
        b, left = index // blocks, index % blocks * block
        columns = min(block, width - left)
        fill(best, -inf, block)
        fill(places, 0, block)
        for i in range(length):
            row, here = x + ((b * length + i) * width + left), splat(i)
            for j in range(0, columns, LANES):
                old, place = load_all(best + j), load_all(places + j)
                new = load(row + j, columns - j) * sign
                store_all(best + j, where(is_nan(old), old, where(new <= old, old, new)))
                store_all(places + j, where(is_nan(old), place, where(new <= old, place, here)))
        for j in range(columns):
            y[b * width + left + j] = int(places[j])


@stand_in(portable.argmax)
def _argmax(x: Array, axis: int, smallest: bool) -> Any:
    folded = Folded(x, axis)
    outer, length, width = folded.sizes
    if length > _LONGEST:
        return NotImplemented
    places = folded.empty(1, INT64)
    if width == 1:  # NumPy's own is vectorised along rows
        rows = folded.array.reshape(outer, length)
        (rows.argmin if smallest else rows.argmax)(1, places.reshape(outer))
    else:
        parts, sign = parts_for(x.size), -1.0 if smallest else 1.0
        block = folded.columns_each(parts, _COLUMNS)
        _column_peaks(parts, folded.array, places, *folded.sizes, block, sign)
    return folded.restored(places)
