"""Losses from labels. Log-probabilities are taken as `(outer, classes, width)`."""

from math import prod
from typing import Any

from nove.backend.devices import IndexRange
from nove.backend.dtypes import INT64, Array
from nove.backend.recorder import flag, recorder
from nove.backend.table import WORTH_A_TASK
from nove.cpu.jit.interpreter import words
from nove.cpu.jit.language import Floats, Ints, Raw, View, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, fill
from nove.cpu.layout import row_major
from nove.kernels import labels as portable
from nove.kernels.indexing import Shape, around
from nove.kernels.reduction import fold


@inline
def _counted(labels: Ints, size: int) -> int:
    count = 0
    for m in range(size):
        count += labels[m] >= 0
    return count


@task
def _losses(
    part: Part, logs: Floats, sums: Floats, labels: Ints, result: Floats, outer: int, classes: int,
    width: int, smoothing: float, each: bool, mean: bool,
) -> None:  # fmt: skip
    """With smoothing, `sums` has the sum over the classes for each label."""
    total = 0.0
    for b in range(outer):
        for m in range(b * width, (b + 1) * width):
            loss = 0.0
            if 0 <= labels[m] < classes:
                loss = -logs[m + (b * (classes - 1) + labels[m]) * width]
                loss = (1 - smoothing) * loss - smoothing / classes * sums[m] if sums else loss
            total += loss
            if each:
                result[m] = loss
    if not each:
        result[0] = total / _counted(labels, outer * width) if mean else total


@task
def _gradients(
    part: Part, grad: View, labels: Ints, result: Floats, outer: int, classes: int, width: int,
    smoothing: float, mean: bool,
) -> None:  # fmt: skip
    scale = -1 / max(_counted(labels, outer * width), 1) if mean else -1.0
    shared, own, step = scale * smoothing / classes, scale * (1 - smoothing), grad.strides[0]
    start, stop = span(part, outer, 1)
    for b in range(start, stop):
        block, first = result + b * classes * width, b * width
        if width == 1 or not smoothing:
            spreads = smoothing != 0 and labels[first] >= 0
            fill(block, grad.data[first * step] * shared if spreads else 0.0, classes * width)
        else:
            for w in range(width):
                block[w] = grad.data[(first + w) * step] * shared if labels[first + w] >= 0 else 0.0
            for plane in range(1, classes):
                copy(block + plane * width, block, width)
        for w in range(width):
            if 0 <= labels[first + w] < classes:
                block[labels[first + w] * width + w] += grad.data[(first + w) * step] * own


@task
def _mark(part: Part, target: Raw, labels: Ints, bad: Ints, ignored: int, limit: int) -> None:
    rows, width = target.shape[0], target.shape[1]
    for m in range(rows * width):
        row = target.address + m // width * target.strides[0]
        label = words(row + m % width * target.strides[1])[0]
        labels[m] = -1 if label == ignored else label
        if label != ignored and not 0 <= label < limit:
            bad[0] = 1


@task
def _total(part: Part, losses: Floats, labels: Ints, result: Floats, size: int, mean: bool) -> None:
    total = 0.0
    for m in range(size):
        total += losses[m]
    result[0] = total / _counted(labels, size) if mean else total


@task
def _shares(part: Part, grad: Floats, labels: Ints, result: Floats, size: int, mean: bool) -> None:
    fill(result, grad[0] / max(_counted(labels, size), 1) if mean else grad[0], size)


@stand_in(portable.marked, (INT64,))
def _marked(target: Array, ignore_index: int, allowed: IndexRange) -> Any:
    if allowed.low or (target.ndim > 2 and not target.flags.c_contiguous):
        return NotImplemented
    labels, bad = empty((target.size,), INT64), flag(INT64)
    rows = target.reshape(-1) if target.ndim > 2 else target
    _mark(1, rows, labels, bad, ignore_index, allowed.limit)
    return NotImplemented if bad[0] else labels


@stand_in(portable.total_loss)
def _total_loss(losses: Array, labels: Array, mean: bool) -> Array:
    _total(1, row_major(losses), labels, result := empty(()), len(labels), mean)
    return result


@stand_in(portable.total_loss_backward, (INT64,))
def _total_loss_backward(labels: Array, grad: Array, mean: bool) -> Array:
    _shares(1, grad, labels, result := empty(labels.shape), len(labels), mean)
    return result


@stand_in(portable.label_loss)
def _label_loss(logs: Array, labels: Array, reduction: str, smoothing: float) -> Array:
    sums = row_major(fold(logs, (1,), True, "add", None)) if smoothing else None
    each, mean = reduction == "none", reduction == "mean"
    result, sizes = empty(labels.shape if each else ()), around(logs.shape, 1)
    _losses(1, row_major(logs), sums, labels, result, *sizes, smoothing, each, mean)
    return result


@stand_in(portable.label_loss_backward)
def _label_loss_backward(
    grad: Array, labels: Array, shape: Shape, reduction: str, smoothing: float
) -> Any:
    if prod(shape) < WORTH_A_TASK and not recorder.any_size:
        return NotImplemented
    result, parts = empty(shape), parts_for(prod(shape) // 2, shape[0])
    sizes = around(shape, 1)
    _gradients(parts, grad, labels, result, *sizes, smoothing, reduction == "mean")
    return result
