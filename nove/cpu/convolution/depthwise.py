"""Convolution of each channel with a filter of its own, a row of the image at a time.

Images are row-major `(N, *size, C)`, and filters are `(taps, C)` with any row stride.
"""

from math import prod

from nove.backend.dtypes import Array
from nove.cpu.convolution.windows import axes, geometry_of, position, reach, reader
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Ints, View, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, task
from nove.cpu.jit.vector import fill, load, splat, store
from nove.cpu.linalg import column_sums
from nove.cpu.matmul.gemm import copy_matrix
from nove.kernels.windows import Window


@routine
def _add_products(
    count: int, channels: int, x: Floats, x_step: int, weights: Floats, y: Floats, y_step: int
) -> None:
    """`y += x * weights`, for `count` pixels."""
    for c in range(0, channels, LANES):
        n = channels - c
        weight = load(weights + c, n)
        for i in range(count):
            target = y + (i * y_step + c)
            store(target, load(target, n) + load(x + (i * x_step + c), n) * weight, n)


@task
def _convolve(
    part: Part, x: Floats, filters: View, bias: Floats, y: Floats, geometry: Ints, images: int
) -> None:
    down, across = axes(geometry)
    channels = filters.shape[1]
    start, stop = span(part, images * down.output, 1)
    for line in range(start, stop):
        image, top = divmod(line, down.output)
        result = y + line * across.output * channels
        if bias:
            copy_matrix(across.output, channels, matrix(bias, 0, 1), result, channels)
        else:
            fill(result, 0, across.output * channels)
        for i in range(down.size):
            row = position(down, top, i)
            for j in range(across.size if 0 <= row < down.input else 0):
                left, right = reach(across, j)
                pixel = (image * down.input + row) * across.input + position(across, left, j)
                source, step = x + pixel * channels, across.stride * channels
                weights = filters.data + (i * across.size + j) * filters.strides[0]
                target = result + left * channels
                _add_products(right - left, channels, source, step, weights, target, channels)


@task
def _spread(
    part: Part, grad: Floats, filters: View, x_grad: Floats, geometry: Ints, images: int
) -> None:
    down, across = axes(geometry)
    channels = filters.shape[1]
    start, stop = span(part, images * down.input, 1)
    for line in range(start, stop):
        image, row = divmod(line, down.input)
        result = x_grad + line * across.input * channels
        fill(result, 0, across.input * channels)
        for i in range(down.size):
            top = reader(down, row, i)
            for j in range(across.size if top >= 0 else 0):
                left, right = reach(across, j)
                source = grad + ((image * down.output + top) * across.output + left) * channels
                weights = filters.data + (i * across.size + j) * filters.strides[0]
                target, step = (
                    result + position(across, left, j) * channels,
                    across.stride * channels,
                )
                _add_products(right - left, channels, source, channels, weights, target, step)


@task
def _correlate(
    part: Part, grad: Floats, x: Floats, sums: Floats, geometry: Ints, images: int, channels: int
) -> None:
    down, across = axes(geometry)
    own = sums + part.number * down.size * across.size * channels
    fill(own, 0, down.size * across.size * channels)
    start, stop = span(part, images * down.output, 1)
    for line in range(start, stop):
        image, top = divmod(line, down.output)
        dy = grad + line * across.output * channels
        for tap in range(down.size * across.size):
            i, j = divmod(tap, across.size)
            row = position(down, top, i)
            source = x + (image * down.input + row) * across.input * channels
            length = across.input if 0 <= row < down.input else 0
            for c in range(0, channels, LANES):
                n, total = channels - c, splat(0)
                for left in range(across.output):
                    at = position(across, left, j)
                    # Padding is multiplied too, because a gradient may be infinite.
                    values = load(source + (at * channels + c), n) if 0 <= at < length else splat(0)
                    total += load(dy + (left * channels + c), n) * values
                target = own + (tap * channels + c)
                store(target, load(target, n) + total, n)


def convolve(x: Array, filters: Array, bias: Array | None, window: Window) -> Array:
    """The convolution of images with finite filters."""
    geometry, y = geometry_of(window), empty((len(x), *window.output, x.shape[-1]))
    _convolve(parts_for(y.size * len(filters)), x, filters, bias, y, geometry, len(x))
    return y


def input_grad(grad: Array, filters: Array, window: Window) -> Array:
    """The gradient of `convolve` for its images."""
    geometry, x_grad = geometry_of(window), empty((len(grad), *window.input, grad.shape[-1]))
    _spread(parts_for(grad.size * len(filters)), grad, filters, x_grad, geometry, len(grad))
    return x_grad


def filter_grad(grad: Array, x: Array, window: Window) -> Array:
    """The gradient of `convolve` for its filters."""
    geometry, taps, channels = geometry_of(window), prod(window.size), x.shape[-1]
    parts = parts_for(grad.size * taps)
    sums = empty((parts, taps * channels))
    _correlate(parts, grad, x, sums, geometry, len(x), channels)
    return column_sums(sums).reshape(taps, channels)
