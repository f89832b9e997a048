"""Pooling, with channels in the lanes. A sum is a depthwise convolution with constant filters."""

from functools import lru_cache
from math import inf, prod

import numpy as np
from llvmlite import ir

from nove.backend.dtypes import Array
from nove.cpu.convolution.direct import window_sums
from nove.cpu.convolution.regions import (
    MOST_LISTED,
    blocks_for,
    list_block,
    list_offsets,
    regions_of,
    tables,
    taps_of,
)
from nove.cpu.convolution.windows import pixels
from nove.cpu.jit.language import I8, I32, Builder, Floats, Ints, Raw, call, emitter, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    BITS,
    Mask,
    Vector,
    broadcast,
    first,
    is_nan,
    load,
    splat,
    store,
    where,
)
from nove.kernels import pool as portable
from nove.kernels.elementwise import assign
from nove.kernels.formulas import Elementwise
from nove.kernels.reduction import fold
from nove.kernels.windows import Window, channels_first, channels_last

_BLOCK = 1 << 12  # values of one region's results at a time
_MOST_TAPS = 256  # that a byte can name
_BYTE = np.dtype(np.uint8)
_BYTES = ir.VectorType(I8, LANES)
_scaled = Elementwise(lambda m, x, scale: x * scale, 2)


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
    part: Part,
    x: Floats,
    y: Floats,
    winners: Raw,
    regions: Ints,
    count: int,
    blocks: int,
    channels: int,
) -> None:
    sources, targets, shifts, numbers, _ = tables(part)
    start, stop = span(part, blocks, 1)
    for job in range(start * count, stop * count):
        block, region = divmod(job, count)
        taps = taps_of(regions, region)
        depth = taps[0]
        list_offsets(taps, 0, depth, shifts, numbers)
        for i in range(list_block(regions, region, block, blocks, 1, sources, targets)):
            pixel, result = x + sources[i], targets[i]
            for c in range(0, channels, LANES):
                best, winner = splat(-inf), splat(numbers[0] if depth else 0)
                for k in range(depth):
                    values = load(pixel + (shifts[k] + c), channels - c)
                    tap, nan = splat(numbers[k]), is_nan(values)
                    winner = where(values > best, tap, where(nan, tap, winner))
                    best = where(values > best, values, where(nan, values, best))
                store(y + (result + c), best, channels - c)
                _store_bytes(winners.address + result + c, winner, channels - c)


@task
def _route(
    part: Part,
    grad: Floats,
    x_grad: Floats,
    winners: Raw,
    regions: Ints,
    count: int,
    blocks: int,
    channels: int,
) -> None:
    sources, targets, shifts, numbers, _ = tables(part)
    start, stop = span(part, blocks, 1)
    for job in range(start * count, stop * count):
        block, region = divmod(job, count)
        taps = taps_of(regions, region)
        depth = taps[0]
        list_offsets(taps, 0, depth, shifts, numbers)
        for i in range(list_block(regions, region, block, blocks, 1, sources, targets)):
            pixel, result = sources[i], x_grad + targets[i]
            for c in range(0, channels, LANES):
                total, n = splat(0), channels - c
                for k in range(depth):
                    at = pixel + shifts[k] + c
                    won = _bytes_equal(winners.address + at, numbers[k], n)
                    total += where(won, load(grad + at, n), 0)
                store(result + c, total, n)


@lru_cache(maxsize=256)
def _plan(
    window: Window, transposed: bool, images: int, channels: int, parts: int
) -> tuple[Array, int, int, int]:
    """The last arguments of `_maxima` or `_route`. A tap's second offset is its number."""
    if prod(window.size) > _MOST_TAPS:
        raise Unsupported
    regions = regions_of(window, transposed, images, (channels, channels, 1), (1, 0, 0))
    blocks = blocks_for(regions, min(max(_BLOCK // channels, 32), MOST_LISTED))
    return regions, len(regions), -(-blocks // parts) * parts, channels


@stand_in(portable.max_pool)
def _max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    shape, parts = (len(x), *window.output, x.shape[1]), parts_for(2 * x.size)
    plan = _plan(window, False, *x.shape[:2], parts)
    y, winners = empty(shape), empty(shape, _BYTE)
    _maxima(parts, pixels(x), y, winners, *plan)
    return channels_first(y), channels_first(winners)


@stand_in(portable.max_pool_backward)
def _max_pool_backward(grad: Array, winner: Array, window: Window) -> Array:
    x_grad = empty((len(grad), *window.input, grad.shape[1]))
    parts, winners = parts_for(2 * x_grad.size), np.ascontiguousarray(channels_last(winner))
    _route(parts, pixels(grad), x_grad, winners, *_plan(window, True, *grad.shape[:2], parts))
    return channels_first(x_grad)


@stand_in(portable.sum_pool)
def _sum_pool(x: Array, window: Window, scale: float) -> Array:
    if portable.is_global(window):
        return _scaled.run(fold(x, tuple(range(2, x.ndim)), True, "add", None), scale)
    return channels_first(window_sums(pixels(x), window, scale, False))


@lru_cache(maxsize=256)
def _tiles(window: Window) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """If the windows tile the input, its axes and the output's, each split into window and tap."""
    for k, s, p, d, n, out in zip(*window, strict=True):
        if p or d > 1 or n != out * k or (s != k and out > 1):
            return None
    pairs = list(zip(window.output, window.size, strict=True))
    return tuple(n for pair in pairs for n in pair), tuple(n for out, _ in pairs for n in (out, 1))


@stand_in(portable.sum_pool_backward)
def _sum_pool_backward(grad: Array, window: Window, scale: float) -> Array:
    grad, tiles = pixels(grad), _tiles(window)
    if tiles is None:
        return channels_first(window_sums(grad, window, scale, True))
    images, channels = len(grad), grad.shape[-1]
    x_grad, shares = empty((images, *window.input, channels)), _scaled.run(grad, scale)
    assign(x_grad.reshape(images, *tiles[0], channels), shares.reshape(images, *tiles[1], channels))
    return channels_first(x_grad)
