"""Matrix products on one thread, for tasks to call.

The right operand is read in panels of `PANEL` columns. In a `Matrix` of panels, row k of the panel
that begins at column j is at `data + k * row + j * column`. `pack` makes one, and a row-major
matrix whose width is a multiple of `LANES` already is one.

Results have a column stride of 1. `start` is added to them: a bias is `matrix(bias, 0, 1)`, the
result itself accumulates, and `zero()` is nothing.
"""

from collections.abc import Callable

from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Matrix, ceil_div, inline, matrix, nothing
from nove.cpu.jit.target import AVX512, LANES
from nove.cpu.jit.vector import (
    fill,
    load,
    prefetch,
    prefetch_far,
    splat,
    store,
    store_all,
    sum_four,
    transpose_square,
)
from nove.cpu.matmul.microkernel import PANEL, ROWS, tile

_DEPTH = 384 if AVX512 else 320  # a strip of the left operand stays in the first-level cache
_BLOCK = 1 << (17 if AVX512 else 16)  # floats of packed panels: half of the second-level cache
_STRIP, _STRIP_DEPTH = 24 * ROWS, 256  # the block in which a transposed left operand is copied
_PADDED_ROWS = 8  # `ROWS` in whole vectors or halves, since some processors store masks slowly
_FAR = 64  # floats; rows further apart share cache sets and defeat the processor's prefetching

GEMM_SCRATCH = _BLOCK + _STRIP * (_STRIP_DEPTH + 1)
"""The floats of scratch memory that `gemm` needs."""


@inline
def zero() -> Matrix:
    """The `start` that adds nothing."""
    return matrix(nothing(), 0, 0)


@inline
def corner(a: Matrix, row: int, column: int) -> Matrix:
    """What is left of a matrix from this element on."""
    return matrix(a.data + (row * a.row + column * a.column), a.row, a.column)


@inline
def transposed(a: Matrix) -> Matrix:
    """The transpose, in the same memory."""
    return matrix(a.data, a.column, a.row)


def packed_size(depth: int, width: int) -> int:
    """The floats that `pack` may fill."""
    return depth * -(-width // PANEL) * PANEL


@inline
def panels(data: Floats, depth: int, width: int) -> Matrix:
    """The panels that `pack` left at `data`."""
    return matrix(data, min(PANEL, ceil_div(width, LANES) * LANES), depth)


@routine
def copy_matrix(rows: int, width: int, source: Matrix, target: Floats, target_row: int) -> None:
    """Copy a matrix of any strides into rows that are `target_row` apart."""
    if source.column == 1:
        for i in range(rows):
            for j in range(0, width, LANES):
                prefetch(source.data + ((i + 8) * source.row + j))
                values = load(source.data + (i * source.row + j), width - j)
                store(target + (i * target_row + j), values, width - j)
        return
    if source.column == 0:
        for i in range(rows):
            fill(target + i * target_row, source.data[i * source.row], width)
        return
    square_rows = rows - rows % LANES if source.row == 1 else 0
    square_width = width - width % LANES
    for j in range(0, square_width, LANES):
        for i in range(0, square_rows, LANES):
            block = source.data + (i + j * source.column)
            for ahead in range(LANES, 2 * LANES):
                prefetch_far(block + ahead * source.column)
            transpose_square(block, source.column, target + (i * target_row + j), target_row)
    for i in range(rows):
        j = square_width if i < square_rows else 0
        while j < width:
            target[i * target_row + j] = source.data[i * source.row + j * source.column]
            j += 1


@routine
def pack(depth: int, width: int, b: Matrix, target: Floats) -> Matrix:
    """Copy `(depth, width)` into panels, padded with zeros to whole vectors."""
    packed = panels(target, depth, width)
    if width % LANES:
        last = target + ((width - width % PANEL) * depth + width % PANEL - width % LANES)
        for k in range(depth):
            store_all(last + k * packed.row, 0)
    # Row-major sources are taken a few rows at a time, so that reading them is sequential.
    step = 8 if b.column == 1 else depth
    for k in range(0, depth, step):
        for j in range(0, width, PANEL):
            rows, columns = min(step, depth - k), min(PANEL, width - j)
            copy_matrix(rows, columns, corner(b, k, j), corner(packed, k, j).data, packed.row)
    return packed


def panel_product(tile: Callable[..., None]) -> Callable[..., None]:
    """`multiply_panels` around any tile."""

    @routine
    def multiply(
        rows: int, width: int, depth: int, a: Matrix, b: Matrix, c: Matrix, start: Matrix
    ) -> None:
        for i in range(0, rows, ROWS):
            for j in range(0, width, PANEL):
                height, columns = min(ROWS, rows - i), min(PANEL, width - j)
                left, right = corner(a, i, 0), corner(b, 0, j)
                tile(height, columns, depth, left, right, corner(c, i, j), corner(start, i, j))

    return multiply


multiply_panels = panel_product(tile)
"""`(rows, width, depth, a, b, c, start)`, where `b` is panels that best stay in the cache."""


@routine
def _multiply_by_dots(
    rows: int, width: int, depth: int, a: Matrix, b: Matrix, c: Matrix, start: Matrix, sums: Floats
) -> None:
    """For a few rows times a transposed matrix, which is then read once and not copied."""
    for j in range(0, width, 4):
        b0, b1 = b.data + j * b.column, b.data + min(j + 1, width - 1) * b.column
        b2 = b.data + min(j + 2, width - 1) * b.column
        b3 = b.data + min(j + 3, width - 1) * b.column
        for i in range(rows):
            s0 = s1 = s2 = s3 = splat(0)
            for k in range(0, depth, LANES):
                left = load(a.data + (i * a.row + k), depth - k)
                s0 += left * load(b0 + k, depth - k)
                s1 += left * load(b1 + k, depth - k)
                s2 += left * load(b2 + k, depth - k)
                s3 += left * load(b3 + k, depth - k)
            store_all(sums, sum_four(s0, s1, s2, s3))
            for n in range(4):
                if j + n < width:
                    total = sums[n] + corner(start, i, j + n).data[0] if start.data else sums[n]
                    corner(c, i, j + n).data[0] = total


@routine
def _pack_strips(rows: int, depth: int, a: Matrix, target: Floats) -> None:
    """Copy a column-major matrix into dense strips of `ROWS`, each with a spare column."""
    for k in range(depth):
        column = a.data + k * a.column
        for i in range(0, rows, ROWS):
            prefetch(column + (8 * a.column + i))
            for j in range(0, _PADDED_ROWS, LANES):
                values = load(column + (i + j), min(rows - i, _PADDED_ROWS) - j)
                store(target + (i * (depth + 1) + k * ROWS + j), values, _PADDED_ROWS - j)


def blocked_product(multiply: Callable[..., None]) -> Callable[..., None]:
    """The loops that cut a product into blocks for the caches, around a `panel_product`."""

    @routine
    def run(
        rows: int,
        width: int,
        depth: int,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        start: Matrix,
        scratch: Floats,
    ) -> None:
        in_place = b.column == 1 and width % LANES == 0 and (rows <= ROWS or b.row <= _FAR)
        gathers = a.row == 1 and a.column > _FAR
        if width <= _FAR and depth <= _DEPTH and not gathers:  # one block, and no slow divisions
            multiply(
                rows, width, depth, a, b if in_place else pack(depth, width, b, scratch), c, start
            )
            return
        deepest = 16 if in_place and b.row > _FAR else _STRIP_DEPTH if gathers else _DEPTH
        step = ceil_div(depth, ceil_div(depth, deepest))
        block = (
            ceil_div(ceil_div(width, PANEL), ceil_div(width, _BLOCK // step // PANEL * PANEL))
            * PANEL
        )
        strips = scratch + _BLOCK
        for j in range(0, width, block):
            for k in range(0, depth, step):
                columns, deep = min(block, width - j), min(step, depth - k)
                right = (
                    corner(b, k, j) if in_place else pack(deep, columns, corner(b, k, j), scratch)
                )
                result, initial = corner(c, 0, j), corner(c if k else start, 0, j)
                if not gathers:
                    multiply(rows, columns, deep, corner(a, 0, k), right, result, initial)
                    continue
                for i in range(0, rows, ROWS):
                    if i % _STRIP == 0:
                        _pack_strips(min(_STRIP, rows - i), deep, corner(a, i, k), strips)
                    left = matrix(strips + i % _STRIP * (deep + 1), 1, ROWS)
                    own, added = corner(result, i, 0), corner(initial, i, 0)
                    multiply(min(ROWS, rows - i), columns, deep, left, right, own, added)

    return run


_multiply_blocks = blocked_product(multiply_panels)


@routine
def gemm(
    rows: int,
    width: int,
    depth: int,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    start: Matrix,
    scratch: Floats,
) -> None:
    """`c = a @ b + start`, for any strides of `a` and `b`, and a depth of at least 1."""
    by_dots = a.column == 1 and b.row == 1 and min(rows, width) <= min(4, depth // 4)
    is_column = width == 1 and a.row == 1 and c.row == 1 and not bool(start.data)
    if rows > width and (by_dots or is_column):  # vectors should run along the longer side
        a, b, c, start = transposed(b), transposed(a), transposed(c), transposed(start)
        rows, width = width, rows
    if by_dots:
        _multiply_by_dots(rows, width, depth, a, b, c, start, scratch)
    else:
        _multiply_blocks(rows, width, depth, a, b, c, start, scratch)
