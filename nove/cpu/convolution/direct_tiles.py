"""The innermost loops of direct convolution: a tile of results in registers.

Each is `c[i] = sum(a[i, k] * b[k] for k) + bias`, where tables give the offsets of the rows of `a`
and `c`, and of each `k` in `a` and `b`. So the operands are read where they lie.

    DENSE       `a[i, k]` is one value, and `b[k]` a row of `width`
    DEPTHWISE   both are rows of `width`
    DOTS        both are one vector, whose lanes are summed. `b` has `width` of them, `gap` apart
"""

from collections.abc import Callable
from typing import NamedTuple

from numba.core import cgutils

from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import I64, Builder, Floats, Ints, Value, call, emitter, primitive
from nove.cpu.jit.target import LANES, REGISTERS
from nove.cpu.jit.vector import (
    VECTOR,
    broadcast,
    emit_prefetch,
    load,
    load_all,
    store,
    sum_four,
)

DENSE, DEPTHWISE, DOTS = "dense", "depthwise", "dots"

ROWS = 6
"""The height of a full tile."""

VECTORS = 4 if REGISTERS == 32 else 2
"""The registers in a row of a full tile."""

_HEIGHTS = 1, 3, ROWS  # other heights repeat their last row
_CACHE_LINE = 16  # floats
_AHEAD = 8  # steps of `k`


class _Tile(NamedTuple):
    """The arguments, as LLVM values."""

    rows: Value
    width: Value
    depth: Value
    a: Value
    a_rows: Value
    a_depth: Value
    b: Value
    b_depth: Value
    gap: Value
    c: Value
    c_rows: Value
    bias: Value
    adds: Value


def _through(builder: Builder, data: Value, table: Value, index: Value) -> Value:
    return builder.gep(data, [builder.load(builder.gep(table, [index]))])


def _rows(builder: Builder, tile: _Tile, data: Value, table: Value, height: int) -> list[Value]:
    last = builder.sub(tile.rows, I64(1))
    indices = (call(builder, "llvm.smin.i64", I64, I64(i), last) for i in range(height))
    return [_through(builder, data, table, index) for index in indices]


def _lanes(builder: Builder, tile: _Tile, j: int, vectors: int) -> Value:
    return builder.sub(tile.width, I64(j * LANES)) if j == vectors - 1 else I64(LANES)


def _load_row(builder: Builder, tile: _Tile, row: Value, vectors: int) -> list[Value]:
    return [
        emitter(load)(
            builder, builder.gep(row, [I64(j * LANES)]), _lanes(builder, tile, j, vectors)
        )
        for j in range(vectors)
    ]


def _prefetch(builder: Builder, row: Value, vectors: int, cache_level: int) -> None:
    for at in range(0, vectors * LANES, _CACHE_LINE):
        emit_prefetch(builder, builder.gep(row, [I64(at)]), cache_level)


def _accumulate(builder: Builder, kind: str, tile: _Tile, sums: list[list[Value]]) -> None:
    vectors, rows = len(sums[0]), _rows(builder, tile, tile.a, tile.a_rows, len(sums))
    with cgutils.for_range(builder, tile.depth) as loop:
        b = _through(builder, tile.b, tile.b_depth, loop.index)
        if kind == DOTS:
            places = (builder.gep(b, [builder.mul(tile.gap, I64(j))]) for j in range(vectors))
            right = [emitter(load_all)(builder, place) for place in places]
        else:
            right = _load_row(builder, tile, b, vectors)
        if kind == DENSE and vectors == VECTORS:
            later = _through(builder, tile.b, tile.b_depth, builder.add(loop.index, I64(_AHEAD)))
            _prefetch(builder, later, vectors, cache_level=1)
        offset = builder.load(builder.gep(tile.a_depth, [loop.index]))
        for row, totals in zip(rows, sums, strict=True):
            a = builder.gep(row, [offset])
            if kind == DEPTHWISE:
                left = _load_row(builder, tile, a, vectors)
            elif kind == DOTS:
                left = [emitter(load_all)(builder, a)] * vectors
            else:
                left = [broadcast(builder, builder.load(a))] * vectors
            for total, *factors in zip(totals, left, right, strict=True):
                name = f"llvm.fmuladd.v{LANES}f32"
                builder.store(call(builder, name, VECTOR, *factors, builder.load(total)), total)


def _add(builder: Builder, totals: list[Value], values: list[Value]) -> None:
    for total, value in zip(totals, values, strict=True):
        builder.store(builder.fadd(builder.load(total), value), total)


def _finish(builder: Builder, kind: str, tile: _Tile, sums: list[list[Value]]) -> None:
    if kind == DOTS:
        for totals in sums:
            four = [*map(builder.load, totals), *[VECTOR(None)] * 3][:4]
            builder.store(emitter(sum_four)(builder, *four), totals[0])
        sums = [totals[:1] for totals in sums]
    vectors, rows = len(sums[0]), _rows(builder, tile, tile.c, tile.c_rows, len(sums))
    with builder.if_then(cgutils.is_not_null(builder, tile.bias)):
        bias = _load_row(builder, tile, tile.bias, vectors)
        for totals in sums:
            _add(builder, totals, bias)
    with builder.if_then(tile.adds):
        for row, totals in zip(rows, sums, strict=True):
            _add(builder, totals, _load_row(builder, tile, row, vectors))
    for row, totals in zip(rows, sums, strict=True):
        for j, total in enumerate(totals):
            target, count = builder.gep(row, [I64(j * LANES)]), _lanes(builder, tile, j, vectors)
            emitter(store)(builder, target, builder.load(total), count)


def _emit(builder: Builder, kind: str, tile: _Tile) -> None:
    slots = [[cgutils.alloca_once(builder, VECTOR) for _ in range(VECTORS)] for _ in range(ROWS)]
    unit = 1 if kind == DOTS else LANES
    vectors = builder.udiv(builder.add(tile.width, I64(unit - 1)), I64(unit))
    done = builder.append_basic_block()
    choice = builder.switch(builder.add(builder.mul(tile.rows, I64(VECTORS)), vectors), done)
    for lower, height in zip((0, *_HEIGHTS), _HEIGHTS, strict=False):
        for count in range(1, VECTORS + 1):
            case = builder.append_basic_block()
            for rows in range(lower + 1, height + 1):
                choice.add_case(I64(rows * VECTORS + count), case)
            builder.position_at_end(case)
            sums = [row[:count] for row in slots[:height]]
            for total in (total for row in sums for total in row):
                builder.store(VECTOR(None), total)
            for row in _rows(builder, tile, tile.c, tile.c_rows, height) if kind == DENSE else ():
                _prefetch(builder, row, count, cache_level=2)
            _accumulate(builder, kind, tile, sums)
            _finish(builder, kind, tile, sums)
            builder.branch(done)
    builder.position_at_end(done)


def tiles_of(kind: str) -> Callable[..., None]:
    """The routine for any number of rows, and a width of one tile. With `adds`, `c` accumulates."""

    @primitive
    def tile(
        builder: Builder, rows: int, width: int, depth: int, a: Floats, a_rows: Ints, a_depth: Ints,
        b: Floats, b_depth: Ints, gap: int, c: Floats, c_rows: Ints, bias: Floats, adds: bool,
    ) -> None:  # fmt: skip
        operands = a, a_rows, a_depth, b, b_depth, gap, c, c_rows, bias, adds
        _emit(builder, kind, _Tile(rows, width, depth, *operands))

    @routine
    def tiles(
        rows: int, width: int, depth: int, a: Floats, a_rows: Ints, a_depth: Ints,
        b: Floats, b_depth: Ints, gap: int, c: Floats, c_rows: Ints, bias: Floats, adds: bool,
    ) -> None:  # fmt: skip
        for i in range(0, rows, ROWS):
            height, left, own = min(ROWS, rows - i), a_rows + i, c_rows + i
            tile(height, width, depth, a, left, a_depth, b, b_depth, gap, c, own, bias, adds)

    return tiles
