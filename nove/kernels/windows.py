"""The geometry of a window that slides over the spatial dimensions of `(N, C, *size)` arrays."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, NumpyDType


class Window(NamedTuple):
    """Each field has one entry for each spatial dimension.

    `padding` is what goes before the input. What goes after it follows from `output`, which
    covers uneven padding and `ceil_mode`.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    input: tuple[int, ...]
    output: tuple[int, ...]


def describes(window: Window, **fields: tuple[int, ...]) -> bool:
    """Whether a window is well formed, and has these values in the named fields."""
    return (
        all(len(field) == len(window.size) > 0 for field in window)
        and min(*window.size, *window.stride, *window.dilation) > 0
        and min(*window.padding, *window.input, *window.output) >= 0
        and all(getattr(window, name) == value for name, value in fields.items())
    )


def taps(window: Window) -> Iterator[tuple[slice, ...]]:
    """For each position in the window, in row-major order, the part of a canvas that it reads."""
    for offsets in product(*map(range, window.size)):
        spans = zip(offsets, window.dilation, window.stride, window.output, strict=True)
        yield slice(None), *(slice(k * d, k * d + n * s, s) for k, d, s, n in spans)


def interior(window: Window) -> tuple[slice, ...]:
    """The part of a canvas that is not padding."""
    spans = zip(window.padding, window.input, strict=True)
    return slice(None), *(slice(p, p + n) for p, n in spans)


def canvas(like: Array, channels: int, window: Window, fill: float, dtype: NumpyDType) -> Array:
    """A channels-last `(N, *padded size, channels)` array full of `fill`."""
    size = (
        max(p + n, (out - 1) * s + (k - 1) * d + 1)
        for k, s, p, d, n, out in zip(*window, strict=True)
    )
    return namespace(like).full((len(like), *size, channels), fill, dtype)


def padded(x: Array, window: Window, fill: float) -> Array:
    """`x` on a canvas."""
    result = canvas(x, x.shape[1], window, fill, x.dtype)
    result[interior(window)] = channels_last(x)
    return result


def channels_last(x: Array) -> Array:
    """A view of `(N, C, *size)` as `(N, *size, C)`."""
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    """A view of `(N, *size, C)` as `(N, C, *size)`."""
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))
