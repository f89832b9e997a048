"""Sliding windows for compiled code, over row-major `(N, height, width, C)` images.

A signal is an image of height 1. Volumes are left to the portable kernels.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Ints, ceil_div, inline
from nove.cpu.jit.tasks import GRAIN, Unsupported, parts_for
from nove.cpu.layout import row_major
from nove.kernels.windows import Window, channels_last

_ONE_ROW = 1, 1, 0, 1, 1, 1
_LARGEST = 1 << 30  # of a window's numbers, so that a position cannot overflow


class Axis(NamedTuple):
    """One dimension of a `Window`."""

    size: int
    stride: int
    padding: int
    dilation: int
    input: int
    output: int


@lru_cache(maxsize=1024)
def geometry_of(window: Window) -> Array:
    """The window as a task's argument, which `axes` reads."""
    if len(window.size) > 2 or max(map(max, window)) >= _LARGEST:
        raise Unsupported
    return np.array([_ONE_ROW, *zip(*window, strict=True)][-2:], np.int64)


def pixels(x: Array) -> Array:
    """`(N, C, *size)` as a row-major `(N, *size, C)`."""
    return row_major(channels_last(x))


def small_parts(work: int, limit: int) -> int:
    """Like `parts_for`, but long work has several parts a thread, so none waits for a slow one."""
    parts = parts_for(work, limit)
    each = min(8, work // (8 * GRAIN * parts), limit // parts)
    return parts * each if parts > 1 and each else parts


@inline
def axes(geometry: Ints) -> tuple[Axis, Axis]:
    """The vertical and the horizontal axis."""
    g = geometry
    return Axis(g[0], g[1], g[2], g[3], g[4], g[5]), Axis(g[6], g[7], g[8], g[9], g[10], g[11])


@inline
def position(axis: Axis, output: int, tap: int) -> int:
    """Where a tap of an output's window lies in the input, or in the padding around it."""
    return output * axis.stride + tap * axis.dilation - axis.padding


@inline
def reader(axis: Axis, at: int, tap: int) -> int:
    """The output that has this tap at this input position, or -1."""
    output, rest = divmod(at + axis.padding - tap * axis.dilation, axis.stride)
    return output if rest == 0 and 0 <= output < axis.output else -1


@inline
def reach(axis: Axis, tap: int) -> tuple[int, int]:
    """The start and stop of the outputs for which a tap is not in the padding."""
    offset = axis.padding - tap * axis.dilation
    stop = min(axis.output, ceil_div(axis.input + offset, axis.stride))
    return max(0, ceil_div(offset, axis.stride)), stop
