"""3x3 convolutions of stride 1 by Winograd's method, with a quarter of the multiplications.

Images are row-major `(N, height, width, C)`. Either the filters or the tiles, whichever are fewer,
are transformed beforehand, and the others a block at a time in the cache. The transforms would
spread NaN and infinity over whole tiles, so each function gives None if it meets one.
"""

import os
from math import prod

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.recorder import flag
from nove.cpu.convolution.windows import geometry_of, small_parts
from nove.cpu.convolution.winograd_tiles import (
    SKEW,
    STAGE,
    TAPS,
    block,
    contract_filters,
    contract_tiles,
    expand_filters,
    expand_tiles,
    multiply_planes,
)
from nove.cpu.convolution.winograd_transforms import PLANES, TILE
from nove.cpu.jit.language import Floats, Ints, Matrix, View, ceil_div, inline, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, task
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.cpu.matmul.gemm import corner
from nove.cpu.matmul.microkernel import PANEL, ROWS
from nove.errors import ArgumentError
from nove.kernels.windows import Window

# These blocks of planes about fill the second-level cache, and fit in the scratch memory.
_DEPTH = 64  # input channels
_TILES_FOR_FILTERS = 22 * ROWS  # that are multiplied by a block of filters while it is at hand
_TILES_FOR_SUMS = 48  # that are added to a block of the filters' gradient at once
_TILES = 4 * ROWS  # that meet all the filters at once
_MOST_CHANNELS = 2048  # so that a strip of tiles fits in the scratch memory


@inline
def _after(planes: Matrix) -> Floats:
    return planes.data + PLANES * planes.column


@inline
def _band(data: Floats, rows: int, channels: int, left: int, widest: int) -> Matrix:
    """The block that begins at channel `left`, of planes that are cut every `widest` channels."""
    start = left // widest * PLANES * (rows * widest + SKEW)
    return block(data + start, rows, min(widest, channels - left))


@task
def _expand_all_filters(part: Part, weight: View, flipped: bool, filters: Floats) -> None:
    inputs, outputs = weight.shape[0], weight.shape[1]
    top, bottom = span(part, inputs, LANES)
    for left in range(0, outputs, PANEL):
        source = corner(matrix(weight.data, weight.strides[0], weight.strides[1]), top, left)
        planes = corner(_band(filters, inputs, outputs, left, PANEL), top, 0)
        width = min(PANEL, outputs - left)
        expand_filters(source, bottom - top, width, flipped, planes, part.scratch)


@task
def _convolve_many_tiles(
    part: Part,
    x: Floats,
    filters: Floats,
    bias: Floats,
    y: Floats,
    spoilt: Floats,
    geometry: Ints,
    tiles: int,
    inputs: int,
    outputs: int,
    piece: int,
) -> None:
    first, stop = span(part, tiles, ROWS)
    planes = block(part.scratch, piece, inputs)
    for start in range(first, stop, piece):
        count, a = min(piece, stop - start), matrix(planes.data, planes.row, 1)
        expand_tiles(x, geometry, inputs, start, count, inputs, True, planes)
        for left in range(0, outputs, PANEL):
            width, b = min(PANEL, outputs - left), _band(filters, inputs, outputs, left, PANEL)
            sums, shift = block(_after(planes), piece, width), bias + left if bias else bias
            multiply_planes(count, width, inputs, a, planes.column, b, sums, False)
            if not contract_tiles(y + left, geometry, outputs, start, count, width, shift, sums):
                spoilt[0] = 1


@task
def _expand_all_tiles(
    part: Part, x: Floats, expanded: Floats, geometry: Ints, tiles: int, inputs: int
) -> None:
    start, stop = span(part, tiles, 1)
    for top in range(0, inputs, _DEPTH):
        planes = corner(_band(expanded, tiles, inputs, top, _DEPTH), start, 0)
        depth = min(_DEPTH, inputs - top)
        expand_tiles(x + top, geometry, inputs, start, stop - start, depth, True, planes)


@task
def _convolve_many_filters(
    part: Part,
    expanded: Floats,
    weight: View,
    flipped: bool,
    bias: Floats,
    y: Floats,
    spoilt: Floats,
    geometry: Ints,
    tiles: int,
    piece: int,
) -> None:
    inputs, outputs, pieces = weight.shape[0], weight.shape[1], ceil_div(tiles, piece)
    filters = matrix(weight.data, weight.strides[0], weight.strides[1])
    first, stop = span(part, ceil_div(outputs, PANEL) * pieces, 1)
    for job in range(first, stop):
        left, start = job // pieces * PANEL, job % pieces * piece
        width, count = min(PANEL, outputs - left), min(piece, tiles - start)
        b = block(part.scratch + STAGE, _DEPTH, width)
        sums, shift = block(_after(b), piece, width), bias + left if bias else bias
        for top in range(0, inputs, _DEPTH):
            depth = min(_DEPTH, inputs - top)
            planes = corner(_band(expanded, tiles, inputs, top, _DEPTH), start, 0)
            a = matrix(planes.data, planes.row, 1)
            expand_filters(corner(filters, top, left), depth, width, flipped, b, part.scratch)
            multiply_planes(count, width, depth, a, planes.column, b, sums, top > 0)
        if not contract_tiles(y + left, geometry, outputs, start, count, width, shift, sums):
            spoilt[0] = 1


@task
def _correlate(
    part: Part,
    grad: Floats,
    x: Floats,
    results: Floats,
    spoilt: Floats,
    geometry: Ints,
    tiles: int,
    inputs: int,
    outputs: int,
    shares: int,
    piece: int,
    tallest: int,
) -> None:
    """A job sums a block of filters over a share of the tiles. Each share has its own results."""
    bands, panels = ceil_div(inputs, tallest), ceil_div(outputs, PANEL)
    first, stop = span(part, shares * panels * bands, 1)
    for job in range(first, stop):
        share, index = divmod(job, panels * bands)
        left, top = index // bands * PANEL, index % bands * tallest
        rows, width = min(tallest, inputs - top), min(PANEL, outputs - left)
        sums = block(part.scratch + STAGE, rows, width)
        planes = block(_after(sums), piece, rows)
        a, b = matrix(planes.data, 1, planes.row), block(_after(planes), piece, width)
        begin, end = span(Part(share, shares, x), tiles, 1)
        for start in range(begin, end, piece):
            count = min(piece, end - start)
            expand_tiles(x + top, geometry, inputs, start, count, rows, True, planes)
            expand_tiles(grad + left, geometry, outputs, start, count, width, False, b)
            multiply_planes(rows, width, count, a, planes.column, b, sums, start > begin)
        target = results + ((share * outputs + left) * inputs + top) * TAPS
        if not contract_filters(target, inputs * TAPS, rows, width, sums, part.scratch):
            spoilt[0] = 1


def _tiles(images: int, window: Window) -> int:
    return images * prod(-(-length // TILE) for length in window.output)


def _even(count: int, most: int, unit: int) -> int:
    """The least multiple of `unit` that cuts `count` into as few pieces as `most` does."""
    return -(-count // (-(-count // most) * unit)) * unit


def _work(tiles: int, inputs: int, outputs: int) -> int:
    return (tiles + 8) * (inputs + 32) * (outputs + 32)


def _is_allowed() -> bool:
    choice = os.environ.get("NOVE_WINOGRAD") or "on"
    if choice not in ("on", "off"):
        raise ArgumentError(f'NOVE_WINOGRAD must be "on" or "off", not "{choice}".')
    return choice == "on"


def pays(images: int, inputs: int, outputs: int, window: Window) -> bool:
    """Whether the method applies, is allowed, and is quicker than the direct sum."""
    if window.size != (3, 3) or window.stride != (1, 1) or window.dilation != (1, 1):
        return False
    if min(inputs, outputs) < 16 or max(inputs, outputs) > _MOST_CHANNELS or not _is_allowed():
        return False
    tiles, positions = _tiles(images, window), images * prod(window.output)
    filters = inputs * outputs
    # Counted in multiplications. Moving a value takes as long as about 16, a transform as 400.
    moves = 16 * (positions * min(inputs, outputs) + filters)
    transforms = 400 * (tiles * (inputs + outputs) + filters)
    return PLANES * tiles * filters + transforms < TAPS * (positions * filters + moves)


def _bands(rows: int, channels: int, widest: int) -> Array:
    """Memory for `_band`."""
    return empty((-(-channels // widest), PLANES, rows * widest + SKEW))


def _apply(
    x: Array, weight: Array, flipped: bool, bias: Array | None, window: Window
) -> Array | None:
    """Convolve with `(inputs, outputs, 3, 3)` filters."""
    geometry, tiles = geometry_of(window), _tiles(len(x), window)
    inputs, outputs = weight.shape[:2]
    y, work = empty((len(x), *window.output, outputs)), _work(tiles, inputs, outputs)
    spoilt = flag(FLOAT32)
    if tiles > outputs:
        filters = _bands(inputs, outputs, PANEL)
        _expand_all_filters(parts_for(8 * weight.size), weight, flipped, filters)
        capacity = SCRATCH // PLANES // (inputs + LANES + PANEL + SKEW)
        piece = min(_TILES, capacity - capacity % ROWS)
        parts, counts = small_parts(work, -(-tiles // piece)), (tiles, inputs, outputs, piece)
        _convolve_many_tiles(parts, x, filters, bias, y, spoilt, geometry, *counts)
    else:
        planes, panels = _bands(tiles, inputs, _DEPTH), -(-outputs // PANEL)
        _expand_all_tiles(parts_for(planes.size, tiles), x, planes, geometry, tiles, inputs)
        piece = _even(tiles, min(_TILES_FOR_FILTERS, -(-tiles * panels // parts_for(work))), ROWS)
        parts = small_parts(work, panels * -(-tiles // piece))
        sizes = geometry, tiles, piece
        _convolve_many_filters(parts, planes, weight, flipped, bias, y, spoilt, *sizes)
    return None if spoilt[0] else y


def convolve(x: Array, weight: Array, bias: Array | None, window: Window) -> Array | None:
    """The convolution of images with `(O, C, 3, 3)`."""
    return _apply(x, row_major(weight).swapaxes(0, 1), False, bias, window)


def convolve_transposed(
    x: Array, weight: Array, bias: Array | None, window: Window
) -> Array | None:
    """The transpose of `convolve`: a convolution with the filters turned round."""
    padding = tuple(2 - before for before in window.padding)
    back = window._replace(padding=padding, input=window.output, output=window.input)
    return _apply(x, row_major(weight), True, bias, back)


def weight_grad(grad: Array, x: Array, window: Window) -> Array | None:
    """The gradient of `convolve` for its weight, in row-major order."""
    tiles, inputs, outputs = _tiles(len(x), window), x.shape[-1], grad.shape[-1]
    work, tallest = _work(tiles, inputs, outputs), _even(inputs, _DEPTH, LANES)
    blocks = -(-inputs // tallest) * -(-outputs // PANEL)
    shares = -(-small_parts(work, blocks * -(-tiles // (4 * _TILES_FOR_SUMS))) // blocks)
    piece = _even(-(-tiles // shares), _TILES_FOR_SUMS, 1)
    results, spoilt = empty((shares, outputs * inputs * TAPS)), flag(FLOAT32)
    sizes = geometry_of(window), tiles, inputs, outputs, shares, piece, tallest
    _correlate(small_parts(work, shares * blocks), grad, x, results, spoilt, *sizes)
    if spoilt[0]:
        return None
    return (column_sums(results) if shares > 1 else results).reshape(outputs, inputs, 3, 3)
