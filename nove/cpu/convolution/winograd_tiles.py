"""Moving blocks of images and filters into Winograd's planes, and back.

Images are row-major `(N, height, width, channels)`, and their tiles are counted in that order. A
block of planes is a `Matrix` whose `row` leads to the next tile, or the next row of filters, and
whose `column` leads to the next plane. Its rows hold `width` channels, padded to whole vectors.
"""

from nove.cpu.convolution.windows import axes
from nove.cpu.convolution.winograd_transforms import (
    PLANES,
    TILE,
    contract_filter,
    contract_result,
    expand_filter,
    expand_input,
    expand_result,
)
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Ints, Matrix, ceil_div, inline, matrix
from nove.cpu.jit.target import LANES
from nove.cpu.jit.vector import load, prefetch, splat, sum_lanes, transpose_square
from nove.cpu.matmul.gemm import copy_matrix, corner, multiply_panels, zero

TAPS = 9
SKEW = 16
"""The floats between planes, which keep them in different sets of the cache."""

_CHUNK = 16  # rows of filters that are transposed at a time
STAGE = _CHUNK * TAPS * LANES
"""The floats of working memory that moving filters needs."""

_EVERY_CELL = (1 << PLANES) - 1
_FIRST_COLUMN = _EVERY_CELL // 63


@inline
def block(data: Floats, rows: int, width: int) -> Matrix:
    """A block of planes at `data`. It ends `PLANES * column` floats later."""
    row = ceil_div(width, LANES) * LANES
    return matrix(data, row, rows * row + SKEW)


@inline
def _within(start: int, length: int) -> tuple[int, int]:
    """Which of the six positions from `start` on lie in `range(length)`, as a start and a stop."""
    low = min(max(-start, 0), 6)
    return low, max(min(length - start, 6), low)


@inline
def _square(
    images: Floats, geometry: Ints, channels: int, tile: int, is_input: bool
) -> tuple[Matrix, int]:
    """A tile of the inputs or of the results, and the bits of its cells that are in the image."""
    down, across = axes(geometry)
    line, left = divmod(tile, ceil_div(across.output, TILE))
    image, top = divmod(line, ceil_div(down.output, TILE))
    top, left, height, width = top * TILE, left * TILE, down.output, across.output
    if is_input:
        top, left = top - down.padding, left - across.padding
        height, width = down.input, across.input
    (above, below), (before, after) = _within(top, height), _within(left, width)
    rows, columns = (1 << 6 * below) - (1 << 6 * above), (1 << after) - (1 << before)
    origin = images + ((image * height + top) * width + left) * channels
    return matrix(origin, width * channels, channels), rows & columns * _FIRST_COLUMN


@inline
def _shifted(square: Matrix, offset: int) -> Matrix:
    return matrix(square.data + offset, square.row, square.column)


@inline
def _prefetch_square(square: Matrix, offset: int, side: int) -> None:
    for i in range(side):
        for j in range(side):
            prefetch(square.data + (i * square.row + j * square.column + offset))


@routine
def expand_tiles(
    images: Floats,
    geometry: Ints,
    channels: int,
    start: int,
    count: int,
    width: int,
    is_input: bool,
    planes: Matrix,
) -> None:
    """Transform `count` tiles of the inputs, or of the gradient of the results."""
    for i in range(count):
        square, inside = _square(images, geometry, channels, start + i, is_input)
        following, _ = _square(images, geometry, channels, start + i + 1, is_input)
        for j in range(0, width, LANES):
            target = planes.data + (i * planes.row + j)
            if is_input:
                _prefetch_square(following, j, 6)
                expand_input(_shifted(square, j), inside, width - j, target, planes.column)
            else:
                _prefetch_square(following, j, TILE)
                expand_result(_shifted(square, j), inside, width - j, target, planes.column)


@routine
def contract_tiles(
    images: Floats,
    geometry: Ints,
    channels: int,
    start: int,
    count: int,
    width: int,
    bias: Floats,
    planes: Matrix,
) -> bool:
    """Write `count` tiles of results. Tells whether the planes were finite."""
    check = splat(0)
    for i in range(count):
        square, inside = _square(images, geometry, channels, start + i, False)
        for j in range(0, width, LANES):
            source, n = planes.data + (i * planes.row + j), width - j
            shift = load(bias + j, n) if bias else splat(0)
            target = _shifted(square, j)
            check += 0 * contract_result(source, planes.column, shift, target, inside, n)
    return sum_lanes(check) == 0


@routine
def expand_filters(
    weight: Matrix, rows: int, width: int, flipped: bool, planes: Matrix, stage: Floats
) -> None:
    """Transform `(rows, width)` filters, whose taps are contiguous and may be read backwards."""
    step = -LANES if flipped else LANES
    for j in range(0, width, LANES):
        n = min(LANES, width - j)
        for top in range(0, rows, _CHUNK):
            count, source = min(_CHUNK, rows - top), corner(weight, top, j).data
            if weight.row == TAPS:
                copy_matrix(count * TAPS, n, matrix(source, 1, weight.column), stage, LANES)
            else:
                for i in range(count):
                    taps = matrix(source + i * weight.row, 1, weight.column)
                    if n == LANES > TAPS and i + 1 < count:
                        # It reads and writes too much, but only within the next row.
                        transpose_square(taps.data, TAPS, stage + i * TAPS * LANES, LANES)
                    else:
                        copy_matrix(TAPS, n, taps, stage + i * TAPS * LANES, LANES)
            for i in range(count):
                for k in range(TAPS, 2 * TAPS):  # the filters that follow these in memory
                    prefetch(source + (i * max(weight.row, weight.column) + k * _CHUNK))
                square = matrix(stage + (i * TAPS + flipped * (TAPS - 1)) * LANES, 3 * step, step)
                target = planes.data + ((top + i) * planes.row + j)
                expand_filter(square, _EVERY_CELL, n, target, planes.column)


@routine
def contract_filters(
    weight: Floats, column: int, rows: int, width: int, planes: Matrix, stage: Floats
) -> bool:
    """Write `width` runs of `rows` filters, `column` apart, like `contract_tiles`."""
    check = splat(0)
    for j in range(0, width, LANES):
        for top in range(0, rows, _CHUNK):
            count = min(_CHUNK, rows - top)
            for i in range(count):
                source = planes.data + ((top + i) * planes.row + j)
                square = matrix(stage + i * TAPS * LANES, 3 * LANES, LANES)
                check += 0 * contract_filter(source, planes.column, 0, square, _EVERY_CELL, LANES)
            target, n = weight + (j * column + top * TAPS), min(LANES, width - j)
            copy_matrix(n, count * TAPS, matrix(stage, 1, LANES), target, column)
    return sum_lanes(check) == 0


@routine
def multiply_planes(
    rows: int, width: int, depth: int, a: Matrix, a_step: int, b: Matrix, c: Matrix, adds: bool
) -> None:
    """`c = a @ b` or `c += a @ b` in each plane. `a` is a plain matrix, repeated every `a_step`."""
    width = ceil_div(width, LANES) * LANES
    for plane in range(PLANES):
        right = matrix(b.data + plane * b.column, b.row, 1)
        result = matrix(c.data + plane * c.column, c.row, 1)
        left = _shifted(a, plane * a_step)
        multiply_panels(rows, width, depth, left, right, result, result if adds else zero())
