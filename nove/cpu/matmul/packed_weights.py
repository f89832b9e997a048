"""Products with a weight that stays as it is stored, and is decoded on its way to the registers.

`few_rows` and `many_rows` make the tasks for one format from its decoder (see `formats.py`). The
weight is a matrix whose rows are each contiguous.
"""

from collections.abc import Callable

from nove.cpu.formats import Decoder, read, write
from nove.cpu.jit.interpreter import floats
from nove.cpu.jit.language import Floats, Raw, ceil_div, inline, matrix
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES, REGISTERS
from nove.cpu.jit.tasks import Part, span, task
from nove.cpu.jit.vector import (
    Vector,
    load_all,
    prefetch,
    prefetch_far,
    splat,
    store_all,
    sum_four,
)
from nove.cpu.matmul.gemm import GEMM_SCRATCH, corner, gemm, transposed, zero
from nove.cpu.matmul.microkernel import PANEL, ROWS

Four = tuple[Vector, Vector, Vector, Vector]

FEW = 12
"""The most rows for `few_rows`."""

DEEPEST = SCRATCH // FEW - LANES
"""The longest rows for `few_rows`."""

_TOGETHER = 4 if REGISTERS == 32 else 2  # rows of the input that share a decoded vector
_AHEAD, _FURTHER = 4096, 16384  # bytes of the weight on their way to each level of cache
_CACHE_LINE = 64
_RUN = 64  # columns, as in a block of quantised weights
_COLUMNS, _DEPTH = 192, 384  # the block of a weight that is decoded at a time


@inline
def _add_products(sums: Four, x: Floats, weights: Four) -> Four:
    left = load_all(x)
    a, b, c, d = weights
    return sums[0] + left * a, sums[1] + left * b, sums[2] + left * c, sums[3] + left * d


@inline
def _fetch(address: int, size: int) -> None:
    """The first level of cache can wait for only a few lines, so the second runs ahead of it."""
    for line in range(0, size, _CACHE_LINE):
        prefetch(floats(address + line))
        prefetch_far(floats(address + line + _FURTHER))


@inline
def _widen_rows(x: Raw, kind: int, target: Floats, target_row: int) -> None:
    """Rows in float32, padded with zeros to whole vectors."""
    for i in range(x.shape[0]):
        for k in range(0, x.shape[1], LANES):
            values = read(kind, x.address + i * x.strides[0], k, x.shape[1] - k)
            store_all(target + (i * target_row + k), values)


def few_rows(decode: Decoder, bits: int) -> Callable[..., None]:
    """The task for `y = x @ weight.T + bias` that reads the weight once, at the speed of memory.

    A weight takes `bits`. `x`, `bias` and `y` are of one `kind`, and have contiguous rows.
    """
    stride, run_stride = 4 * LANES * bits // 8, 4 * _RUN * bits // 8

    @inline
    def decode_four(rows: tuple[int, int, int, int], k: int, count: int) -> Four:
        a, b, c, d = rows
        return decode(a, k, count), decode(b, k, count), decode(c, k, count), decode(d, k, count)

    @inline
    def one_row(x: Floats, rows: tuple[int, int, int, int], depth: int, ahead: int) -> Vector:
        """Runs of a fixed length need no masks, and read a block's scale once."""
        sums = splat(0), splat(0), splat(0), splat(0)
        for run in range(depth // _RUN):
            _fetch(ahead + run * run_stride, run_stride)
            for k in range(_RUN // LANES):
                at = run * _RUN + k * LANES
                sums = _add_products(sums, x + at, decode_four(rows, at, LANES))
        for k in range(depth - depth % _RUN, depth, LANES):
            sums = _add_products(sums, x + k, decode_four(rows, k, depth - k))
        return sum_four(sums[0], sums[1], sums[2], sums[3])

    @task
    def run(part: Part, x: Raw, weight: Raw, bias: Raw, y: Raw, kind: int) -> None:
        rows, depth, row = x.shape[0], x.shape[1], weight.strides[0]
        padded = ceil_div(depth, LANES) * LANES
        _widen_rows(x, kind, part.scratch, padded)
        start, stop = span(part, y.shape[1], 32)
        for j in range(start, stop, 4):
            at, count = weight.address + j * row, min(4, stop - j)
            four = at, at + row * (count > 1), at + row * 2 * (count > 2), at + row * (count - 1)
            added = read(kind, bias.address, j, count) if bias.address else splat(0)
            if rows == 1:
                sums = one_row(part.scratch, four, depth, at + max(4 * row, _AHEAD))
                write(kind, y.address, j, sums + added, count)
                continue
            for i in range(0, rows, _TOGETHER):
                height, left = min(_TOGETHER, rows - i), part.scratch + i * padded
                ahead = at + max(4 * row, _AHEAD)
                s0 = s1 = s2 = s3 = splat(0), splat(0), splat(0), splat(0)
                for k in range(0, depth, LANES):
                    if i == 0:
                        _fetch(ahead, stride)
                        ahead += stride
                    if depth - k >= LANES:
                        weights = decode_four(four, k, LANES)
                    else:
                        weights = decode_four(four, k, depth - k)
                    s0 = _add_products(s0, left + k, weights)
                    if height > 1:
                        s1 = _add_products(s1, left + (padded + k), weights)
                    if _TOGETHER > 2 and height > 2:
                        s2 = _add_products(s2, left + (2 * padded + k), weights)
                        s3 = _add_products(s3, left + ((height - 1) * padded + k), weights)
                for n in range(height):
                    a, b, c, d = s0 if n == 0 else s1 if n == 1 else s2 if n == 2 else s3
                    target = y.address + (i + n) * y.strides[0]
                    write(kind, target, j, sum_four(a, b, c, d) + added, count)

    return run


def many_rows(decode: Decoder) -> Callable[..., None]:
    """The task for `y = x @ weight + bias`, or with `flip` for `x @ weight.T + bias`, in float32.

    The parts form a grid with `across` columns. Each decodes a block at a time into its cache.
    """

    @inline
    def decode_block(weight: Raw, top: int, rows: int, left: int, width: int, to: Floats) -> None:
        for i in range(rows):
            row = weight.address + (top + i) * weight.strides[0]
            for j in range(0, width, LANES):
                store_all(to + (i * _DEPTH + j), decode(row, left + j, width - j))

    @task
    def run(
        part: Part,
        x: Floats,
        weight: Raw,
        flip: bool,
        bias: Floats,
        y: Floats,
        rows: int,
        width: int,
        depth: int,
        across: int,
    ) -> None:
        top, bottom = span(Part(part.number // across, part.total // across, y), rows, ROWS)
        left, right = span(Part(part.number % across, across, y), width, PANEL)
        block = matrix(part.scratch + GEMM_SCRATCH, _DEPTH, 1)
        step = ceil_div(ceil_div(depth, ceil_div(depth, _DEPTH)), 64) * 64
        for j in range(left, right if top < bottom else left, _COLUMNS):
            result = corner(matrix(y, width, 1), top, j)
            for k in range(0, depth, step):
                columns, deep = min(_COLUMNS, right - j), min(step, depth - k)
                if flip:
                    decode_block(weight, j, columns, k, deep, block.data)
                else:
                    decode_block(weight, k, deep, j, columns, block.data)
                a, b = corner(matrix(x, depth, 1), top, k), transposed(block) if flip else block
                start = result if k else matrix(bias + j, 0, 1) if bias else zero()
                gemm(bottom - top, columns, deep, a, b, result, start, part.scratch)

    return run
