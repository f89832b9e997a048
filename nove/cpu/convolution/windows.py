"""Sliding windows for compiled code, over row-major `(N, *size, C)` images."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nove.backend.dtypes import Array
from nove.backend.recorder import table
from nove.cpu.jit.language import Ints, inline
from nove.cpu.jit.tasks import GRAIN, Unsupported, parts_for
from nove.cpu.layout import row_major
from nove.kernels.windows import Window, channels_last

_LARGEST = 1 << 30  # of a window's numbers, so that a position cannot overflow


class Axis(NamedTuple):
    """One dimension of a `Window`."""

    size: int
    stride: int
    padding: int
    dilation: int
    input: int
    output: int


def check_range(window: Window) -> None:
    """Decline a window whose positions could overflow."""
    if max(map(max, window)) >= _LARGEST:
        raise Unsupported


@lru_cache(maxsize=1024)
def geometry_of(window: Window) -> Array:
    """A window of two dimensions as a task's argument, which `axes` reads."""
    check_range(window)
    return table(list(zip(*window, strict=True)), np.int64)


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
