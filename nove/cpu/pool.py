"""Pooling, with channels in the lanes. A sum is a depthwise convolution with constant filters."""

from math import inf, prod

import numpy as np
from llvmlite import ir

from nove.backend.dtypes import FLOAT32, Array
from nove.cpu.convolution import depthwise
from nove.cpu.convolution.windows import axes, geometry_of, pixels, position, reach, reader
from nove.cpu.jit.language import I8, I32, Builder, Floats, Ints, Raw, call, emitter, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    BITS,
    Mask,
    Vector,
    broadcast,
    fill,
    first,
    is_nan,
    load,
    splat,
    store,
    where,
)
from nove.kernels import pool as portable
from nove.kernels.windows import Window, channels_first, channels_last

_MOST_SUMMED = 1024  # in float32; the portable kernel sums a whole image in float64
_MOST_TAPS = 256  # that a byte can name
_BYTE = np.dtype(np.uint8)
_BYTES = ir.VectorType(I8, LANES)


@primitive
def _store_bytes(builder: Builder, address: int, values: Vector, count: int) -> None:
    """Write up to `count` whole numbers as bytes."""
    target = builder.inttoptr(address, _BYTES.as_pointer())
    narrow = builder.trunc(builder.fptosi(values, BITS), _BYTES)
    args = narrow, target, I32(1), emitter(first)(builder, count)
    call(builder, f"llvm.masked.store.v{LANES}i8.p0", ir.VoidType(), *args)


@primitive
def _bytes_equal(builder: Builder, address: int, value: int, count: int) -> Mask:
    """Which of up to `count` bytes have this value."""
    source = builder.inttoptr(address, _BYTES.as_pointer())
    args = source, I32(1), emitter(first)(builder, count), _BYTES(None)
    values = call(builder, f"llvm.masked.load.v{LANES}i8.p0", _BYTES, *args)
    return builder.icmp_unsigned("==", values, broadcast(builder, builder.trunc(value, I8)))


@task
def _maxima(
    part: Part, x: Floats, y: Floats, winners: Raw, geometry: Ints, images: int, channels: int
) -> None:
    down, across = axes(geometry)
    start, stop = span(part, images * down.output, 1)
    for line in range(start, stop):
        image, top = divmod(line, down.output)
        for left in range(across.output):
            pixel = (line * across.output + left) * channels
            for c in range(0, channels, LANES):
                best, winner, seen = splat(-inf), splat(0), False
                for i in range(down.size):
                    row = position(down, top, i)
                    source = x + ((image * down.input + row) * across.input * channels + c)
                    for j in range(across.size if 0 <= row < down.input else 0):
                        at = position(across, left, j)
                        if 0 <= at < across.input:
                            values = load(source + at * channels, channels - c)
                            tap, nan = splat(i * across.size + j), is_nan(values)
                            winner = where(values > best, tap, where(nan, tap, winner))
                            best = where(values > best, values, where(nan, values, best))
                            winner, seen = winner if seen else tap, True
                store(y + (pixel + c), best, channels - c)
                _store_bytes(winners.address + pixel + c, winner, channels - c)


@task
def _route(
    part: Part,
    grad: Floats,
    winners: Raw,
    x_grad: Floats,
    geometry: Ints,
    images: int,
    channels: int,
) -> None:
    down, across = axes(geometry)
    start, stop = span(part, images * down.input, 1)
    for line in range(start, stop):
        image, row = divmod(line, down.input)
        result = x_grad + line * across.input * channels
        fill(result, 0, across.input * channels)
        for i in range(down.size):
            top = reader(down, row, i)
            for j in range(across.size if top >= 0 else 0):
                begin, end = reach(across, j)
                for c in range(0, channels, LANES):
                    n = channels - c
                    for left in range(begin, end):
                        at = ((image * down.output + top) * across.output + left) * channels + c
                        won = _bytes_equal(winners.address + at, i * across.size + j, n)
                        target = result + (position(across, left, j) * channels + c)
                        store(target, load(target, n) + where(won, load(grad + at, n), 0), n)


@stand_in(portable.max_pool)
def _max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    if prod(window.size) > _MOST_TAPS:
        return NotImplemented
    geometry, shape = geometry_of(window), (len(x), *window.output, x.shape[1])
    y, winners = empty(shape), empty(shape, _BYTE)
    _maxima(parts_for(2 * x.size), pixels(x), y, winners, geometry, *x.shape[:2])
    return channels_first(y), channels_first(winners)


@stand_in(portable.max_pool_backward)
def _max_pool_backward(grad: Array, winner: Array, window: Window) -> Array:
    if prod(window.size) > _MOST_TAPS:
        return NotImplemented
    geometry, x_grad = geometry_of(window), empty((len(grad), *window.input, grad.shape[1]))
    winners, parts = np.ascontiguousarray(channels_last(winner)), parts_for(2 * x_grad.size)
    _route(parts, pixels(grad), winners, x_grad, geometry, *grad.shape[:2])
    return channels_first(x_grad)


def _constant_filters(channels: int, window: Window, value: float) -> Array:
    row = np.full(channels, value, FLOAT32)
    return np.ndarray((prod(window.size), channels), FLOAT32, row, strides=(0, row.itemsize))


@stand_in(portable.sum_pool)
def _sum_pool(x: Array, window: Window, scale: float) -> Array:
    if prod(window.size) > _MOST_SUMMED and prod(window.output) == 1:
        return NotImplemented
    filters = _constant_filters(x.shape[1], window, scale)
    return channels_first(depthwise.convolve(pixels(x), filters, None, window))


@stand_in(portable.sum_pool_backward)
def _sum_pool_backward(grad: Array, window: Window, scale: float) -> Array:
    filters = _constant_filters(grad.shape[1], window, scale)
    return channels_first(depthwise.input_grad(pixels(grad), filters, window))
