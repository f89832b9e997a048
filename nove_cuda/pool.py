"""Pooling in up to three dimensions, channels-last."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.kernels import pool as portable
from nove.kernels.windows import Window, channels_first
from nove_cuda.launch import Unsupported, lanes, launch_each, stand_in
from nove_cuda.layout import empty
from nove_cuda.operands import image

_WINNER = np.dtype(np.uint8)
_MOST_TAPS = 256  # what `_WINNER` can name; larger sums are better done by a reduction too


@lru_cache(256)
def _packed(window: Window) -> bytes:
    """The kernels' `Window`."""
    positions = max(prod(window.input), prod(window.output))
    if len(window.size) > 3 or prod(window.size) > _MOST_TAPS or positions >= 2**31:
        raise Unsupported
    spare = [(1, 1, 0, 1, 1, 1)] * (3 - len(window.size))
    return np.array([*spare, *zip(*window, strict=True)], np.int32).tobytes()


def _slide(
    name: str, x: Array, window: Window, size: tuple[int, ...], last: Array | float
) -> Array:
    if 0 in size:
        raise Unsupported
    packed, x, channels = _packed(window), image(x), x.shape[1]
    out = empty(x, (len(x), *size, channels))
    vector = lanes(channels, x, None if isinstance(last, float) else last)
    name, count = f"pool.{name} LANES={vector}", out.size
    launch_each(name, x, count // vector, out, count, channels, x, last, packed)
    return channels_first(out)


@stand_in(portable.max_pool)
def _max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    winner = empty(x, (len(x), *window.output, x.shape[1]), _WINNER)
    return _slide("max_pool", x, window, window.output, winner), channels_first(winner)


@stand_in(portable.max_pool_backward)
def _max_pool_backward(grad: Array, winner: Array, window: Window) -> Array:
    return _slide("max_pool_backward", grad, window, window.input, image(winner))


@stand_in(portable.sum_pool)
def _sum_pool(x: Array, window: Window, scale: float) -> Array:
    return _slide("sum_pool", x, window, window.output, float(scale))


@stand_in(portable.sum_pool_backward)
def _sum_pool_backward(grad: Array, window: Window, scale: float) -> Array:
    return _slide("sum_pool_backward", grad, window, window.input, float(scale))


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Windows that overlap, and reach into the padding."""
    window = Window((3, 3), (2, 2), (1, 1), (1, 1), (11, 10), (6, 5))
    x, y = draw(2, 8, 11, 10), draw(2, 8, 6, 5)
    return {
        "max_pool": (x, window),
        "max_pool_backward": (y, portable.max_pool.portable(x, window)[1], window),
        "sum_pool": (x, window, 0.3),
        "sum_pool_backward": (y, window, 0.3),
    }
