"""Softmax and cross-entropy, a row or a block of columns at a time while it is in the cache."""

from collections.abc import Callable
from math import inf, log
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.cpu.axes import Folded
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.functions import exp
from nove.cpu.jit.language import Floats, Ints, View, ceil_div, inline, nothing
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    RUN,
    dot,
    fill,
    first,
    load,
    load_all,
    max_lanes,
    maximum,
    splat,
    store,
    store_all,
    sum_lanes,
    sum_of,
    where,
)
from nove.cpu.layout import row_major
from nove.kernels import softmax as portable

_COLUMNS = 256
_LONGEST_COLUMN = 2048  # its sum is kept in float32


@inline
def _peak(x: Floats, width: int) -> float:
    """The largest value that is not NaN. A NaN reaches the result through the sum."""
    top = splat(-inf)
    for j in range(0, width, LANES):
        top = maximum(top, where(first(width - j), load(x + j, width - j), -inf))
    return max_lanes(top)


@routine
def _sum_of_powers(x: Floats, peak: float, powers: Floats, width: int) -> float:
    """The sum of exp(x - peak). Its terms go to `powers` if that is given."""
    total = 0.0
    for start in range(0, width, RUN):
        sums = splat(0)
        for j in range(start, min(start + RUN, width), LANES):
            terms = exp(load(x + j, width - j) - peak)
            sums += where(first(width - j), terms, 0)
            if powers:
                store(powers + j, terms, width - j)
        total += sum_lanes(sums)
    return total


@inline
def softmax_row(source: Floats, target: Floats, width: int) -> None:
    """The softmax of one row, which may be its own target."""
    share = 1 / _sum_of_powers(source, _peak(source, width), target, width)
    for j in range(0, width, LANES):
        store(target + j, load(target + j, width - j) * share, width - j)


@task
def _softmax_rows(part: Part, x: Floats, y: Floats, rows: int, width: int) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        softmax_row(x + i * width, y + i * width, width)


@task
def _log_softmax_rows(part: Part, x: Floats, y: Floats, rows: int, width: int) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        source, target = x + i * width, y + i * width
        peak = _peak(source, width)
        log_sum = log(_sum_of_powers(source, peak, nothing(), width))
        for j in range(0, width, LANES):
            store(target + j, load(source + j, width - j) - peak - log_sum, width - j)


@task
def _softmax_grad(part: Part, grad: Floats, y: Floats, out: Floats, rows: int, width: int) -> None:
    start, stop = span(part, rows, 1)
    for end in range((start + 1) * width, (stop + 1) * width, width):
        total = dot(grad + (end - width), y + (end - width), width)
        for j in range(end - width, end, LANES):
            store(out + j, load(y + j, end - j) * (load(grad + j, end - j) - total), end - j)


@task
def _log_softmax_grad(
    part: Part, grad: Floats, y: Floats, out: Floats, rows: int, width: int
) -> None:
    start, stop = span(part, rows, 1)
    for end in range((start + 1) * width, (stop + 1) * width, width):
        total = sum_of(grad + (end - width), width)
        for j in range(end - width, end, LANES):
            store(out + j, load(grad + j, end - j) - exp(load(y + j, end - j)) * total, end - j)


@task
def _softmax_columns(
    part: Part, x: Floats, y: Floats, outer: int, length: int, width: int, block: int, logs: bool
) -> None:
    blocks = ceil_div(width, block)
    start, stop = span(part, outer * blocks, 1)
    peaks, sums = part.scratch, part.scratch + block
    for index in range(start, stop):
        left = index % blocks * block
        top, columns = index // blocks * length * width + left, min(block, width - left)
        fill(peaks, -inf, block)
        fill(sums, 0, block)
        for at in range(top, top + length * width, width):
            for j in range(0, columns, LANES):
                store_all(peaks + j, maximum(load_all(peaks + j), load(x + (at + j), columns - j)))
        for at in range(top, top + length * width, width):
            for j in range(0, columns, LANES):
                shifted = load(x + (at + j), columns - j) - load_all(peaks + j)
                powers = exp(shifted)
                store_all(sums + j, load_all(sums + j) + powers)
                store(y + (at + j), shifted if logs else powers, columns - j)
        for j in range(columns):
            sums[j] = log(sums[j]) if logs else 1 / sums[j]
        for at in range(top, top + length * width, width):
            for j in range(0, columns, LANES):
                found, total = load(y + (at + j), columns - j), load_all(sums + j)
                store(y + (at + j), found - total if logs else found * total, columns - j)


@task
def _softmax_columns_grad(
    part: Part, grad: Floats, y: Floats, out: Floats, outer: int, length: int, width: int,
    block: int, logs: bool,
) -> None:  # fmt: skip
    blocks, sums = ceil_div(width, block), part.scratch
    start, stop = span(part, outer * blocks, 1)
    for index in range(start, stop):
        left = index % blocks * block
        top, columns = index // blocks * length * width + left, min(block, width - left)
        fill(sums, 0, block)
        for at in range(top, top + length * width, width):
            for j in range(0, columns, LANES):
                g = load(grad + (at + j), columns - j)
                term = g if logs else g * load(y + (at + j), columns - j)
                store_all(sums + j, load_all(sums + j) + term)
        for at in range(top, top + length * width, width):
            for j in range(0, columns, LANES):
                n, total = columns - j, load_all(sums + j)
                g, found = load(grad + (at + j), n), load(y + (at + j), n)
                store(out + (at + j), g - exp(found) * total if logs else found * (g - total), n)


@task
def _losses(
    part: Part,
    logits: Floats,
    target: Ints,
    losses: Floats,
    log_sums: Floats,
    rows: int,
    width: int,
) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        row = logits + i * width
        peak = _peak(row, width)
        log_sum = log(_sum_of_powers(row, peak, nothing(), width))
        losses[i] = log_sum - (row[target[i]] - peak) if 0 <= target[i] < width else 0.0
        log_sums[i] = log_sum + peak


@task
def _loss_grad(
    part: Part, grad: View, logits: Floats, target: Ints, log_sums: Floats, out: Floats, width: int
) -> None:
    start, stop = span(part, grad.shape[0], 1)
    for i in range(start, stop):
        row, dx = logits + i * width, out + i * width
        weight, log_sum = grad.data[i * grad.strides[0]], log_sums[i]
        if not 0 <= target[i] < width:
            fill(dx, 0, width)
            continue
        for j in range(0, width, LANES):
            store(dx + j, exp(load(row + j, width - j) - log_sum) * weight, width - j)
        store(dx + target[i], (exp(splat(row[target[i]] - log_sum)) - 1) * weight, 1)


def _by_rows(run: Callable[..., None]) -> Callable[..., Array]:
    def apply(*arrays: Array) -> Array:
        result = empty(arrays[0].shape)
        width = result.shape[-1]
        rows = result.size // width
        run(parts_for(4 * result.size, rows), *map(row_major, arrays), result, rows, width)
        return result

    return apply


stand_in(portable.softmax)(_by_rows(_softmax_rows))
stand_in(portable.softmax_backward)(_by_rows(_softmax_grad))
stand_in(portable.log_softmax)(_by_rows(_log_softmax_rows))
stand_in(portable.log_softmax_backward)(_by_rows(_log_softmax_grad))


def _by_columns(run: Callable[..., None], axis: int, logarithm: bool, *arrays: Array) -> Any:
    """It declines where the axis is innermost in memory, or nearly."""
    *others, x = arrays
    folded, parts = Folded(x, axis), parts_for(4 * x.size)
    _, length, width = folded.sizes
    if 2 * width < LANES or length > _LONGEST_COLUMN:
        return NotImplemented
    result, block = folded.empty(), folded.columns_each(parts, _COLUMNS)
    run(parts, *map(folded.arranged, others), folded.array, result, *folded.sizes, block, logarithm)
    return folded.restored(result)


@stand_in(portable.softmax_along)
def _softmax_along(x: Array, axis: int, logarithm: bool) -> Any:
    return _by_columns(_softmax_columns, axis, logarithm, x)


@stand_in(portable.softmax_along_backward)
def _softmax_along_backward(grad: Array, y: Array, axis: int, logarithm: bool) -> Any:
    return _by_columns(_softmax_columns_grad, axis, logarithm, grad, y)


@stand_in(portable.cross_entropy)
def _cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    rows, width = logits.shape
    losses, log_sums = empty((rows,)), empty((rows,))
    parts = parts_for(4 * logits.size, rows)
    _losses(parts, row_major(logits), np.ascontiguousarray(target), losses, log_sums, rows, width)
    return losses, log_sums


@stand_in(portable.cross_entropy_backward)
def _cross_entropy_backward(logits: Array, grad: Array, target: Array, log_sum: Array) -> Array:
    rows, width = logits.shape
    dx, target = empty(logits.shape), np.ascontiguousarray(target)
    parts = parts_for(2 * logits.size, rows)
    _loss_grad(parts, grad, row_major(logits), target, row_major(log_sum), dx, width)
    return dx
