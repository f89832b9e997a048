"""Pooling over a sliding window, in any number of dimensions."""

from math import inf, prod

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel
from nove.kernels.windows import (
    Window,
    canvas,
    channels_first,
    channels_last,
    describes,
    interior,
    padded,
    taps,
)


def _reads(S: tuple[int, ...], window: Window) -> bool:
    return describes(window, input=S)


def _gives(S: tuple[int, ...], window: Window) -> bool:
    return describes(window, output=S)


@expects(x="N C *S", where=_reads)
@kernel
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Each window's maximum, and which tap gave it: the first of equals, or the last NaN.

    Padding never wins. Taps are uint8, or int32 for windows of more than 256.
    """
    xp = namespace(x)
    source = padded(x, window, -inf)
    real = canvas(x[:1], 1, window, False, xp.dtype(bool))
    real[interior(window)] = True
    shape = (len(x), *window.output, x.shape[1])
    best = xp.full(shape, -inf, x.dtype)
    winner = xp.zeros(shape, "uint8" if prod(window.size) <= 256 else "int32")
    empty = xp.ones((len(real), *window.output, 1), bool)
    for index, tap in enumerate(taps(window)):
        values = source[tap]
        wins = (values > best) | xp.isnan(values) | (empty & real[tap])
        empty &= ~real[tap]
        best = xp.maximum(best, values)
        winner = xp.where(wins, winner.dtype.type(index), winner)
    return channels_first(best), channels_first(winner)


@expects(grad="N C *S", winner="uint8 N C *S", where=_gives)
@kernel
def max_pool_backward(grad: Array, winner: Array, window: Window) -> Array:
    """Send each gradient to the input that won its window."""
    total = canvas(grad, grad.shape[1], window, 0, grad.dtype)
    grad, winner = channels_last(grad), channels_last(winner)
    for index, tap in enumerate(taps(window)):
        total[tap] += namespace(grad).where(winner == index, grad, 0)
    return channels_first(total[interior(window)].copy())


def is_global(window: Window) -> bool:
    """Whether one window covers the input, where a pass for each tap would be slow."""
    return window.size == window.input and not any(window.padding) and prod(window.output) == 1


@expects(x="N C *S", where=_reads)
@kernel
def sum_pool(x: Array, window: Window, scale: float) -> Array:
    """Each window's sum, times `scale`."""
    if is_global(window):
        total = x.sum(axis=tuple(range(2, x.ndim)), keepdims=True, dtype="float64")
        return (total * scale).astype(x.dtype)
    source = padded(x, window, 0)
    total = namespace(x).zeros((len(x), *window.output, x.shape[1]), x.dtype)
    for tap in taps(window):
        total += source[tap]
    return channels_first(total * scale)


@expects(grad="N C *S", where=_gives)
@kernel
def sum_pool_backward(grad: Array, window: Window, scale: float) -> Array:
    """Spread each gradient, times `scale`, over its window."""
    total = canvas(grad, grad.shape[1], window, 0, grad.dtype)
    share = channels_last(grad) * scale
    if is_global(window):
        total[...] = share
        return channels_first(total)
    for tap in taps(window):
        total[tap] += share
    return channels_first(total[interior(window)].copy())
