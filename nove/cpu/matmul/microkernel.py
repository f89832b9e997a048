"""The innermost loop of every matrix product: a tile of the result, held in registers."""

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from nove.cpu.jit.language import I64, Builder, Matrix, Value, call, emitter, primitive
from nove.cpu.jit.target import AVX512, LANES, REGISTERS
from nove.cpu.jit.vector import (
    VECTOR,
    broadcast,
    emit_prefetch,
    load,
    load_all,
    store,
    store_all,
)

ROWS = 6
"""The height of a full tile."""

_VECTORS = 4 if REGISTERS == 32 else 2
PANEL = _VECTORS * LANES
"""The width of a full tile."""

_CACHE_LINE = 16  # floats
_ROWS_AHEAD = 8
_UNROLLED = 4  # steps

MultiplyAdd = Callable[[Builder, Value, Value, Value], Value]


class _Operand:
    """Emits addresses within a `Matrix`."""

    def __init__(self, builder: Builder, matrix: Value) -> None:
        self._builder = builder
        self.data, self.row, self.column = (builder.extract_value(matrix, i) for i in range(3))

    def at(self, row: Value, offset: Value) -> Value:
        start = self._builder.gep(self.data, [self._builder.mul(row, self.row)])
        return self._builder.gep(start, [offset])


def _prefetch(builder: Builder, x: _Operand, row: Value, vectors: int, cache_level: int) -> None:
    for offset in range(0, vectors * LANES, _CACHE_LINE):
        emit_prefetch(builder, x.at(row, I64(offset)), cache_level)


def _opaque(builder: Builder, value: Value) -> Value:
    """The same value, hidden from LLVM, which would turn multiples of a stride into serial sums."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def _add_outer_product(
    builder: Builder, step: MultiplyAdd, sums: list[list[Value]], column: list[Value], row: Value
) -> None:
    """`column` has the address of each row's factor, and `row` that of the vectors."""
    right = [
        emitter(load_all)(builder, builder.gep(row, [I64(j * LANES)])) for j in range(len(sums[0]))
    ]
    for address, totals in zip(column, sums, strict=True):
        left = broadcast(builder, builder.load(address))
        for total, values in zip(totals, right, strict=True):
            builder.store(step(builder, left, values, builder.load(total)), total)


def _accumulate(
    builder: Builder,
    step: MultiplyAdd,
    sums: list[list[Value]],
    depth: Value,
    a: _Operand,
    b: _Operand,
) -> None:
    """Narrow vectors leave few issue slots, so the usual strides get loops with no sums in them."""
    rows = [_opaque(builder, a.at(I64(i), I64(0))) for i in range(len(sums))]
    done = I64(0)
    if not AVX512 and (len(sums), len(sums[0])) == (ROWS, _VECTORS):
        packed, rounds = (
            builder.icmp_signed("==", b.row, I64(PANEL)),
            builder.udiv(depth, I64(_UNROLLED)),
        )
        for stride in 1, ROWS:
            fits = builder.and_(packed, builder.icmp_signed("==", a.column, I64(stride)))
            with builder.if_then(fits), cgutils.for_range(builder, rounds) as loop:
                for offset in range(_UNROLLED):
                    k = builder.add(builder.mul(loop.index, I64(_UNROLLED)), I64(offset))
                    column = [builder.gep(row, [builder.mul(k, I64(stride))]) for row in rows]
                    right = builder.gep(b.data, [builder.mul(k, I64(PANEL))])
                    _add_outer_product(builder, step, sums, column, right)
            done = builder.select(fits, builder.mul(rounds, I64(_UNROLLED)), done)
    with cgutils.for_range(builder, depth, start=done) as loop:
        _prefetch(
            builder, b, builder.add(loop.index, I64(_ROWS_AHEAD)), len(sums[0]), cache_level=1
        )
        column = [builder.gep(row, [builder.mul(loop.index, a.column)]) for row in rows]
        _add_outer_product(builder, step, sums, column, b.at(loop.index, I64(0)))


def _finish(
    builder: Builder, sums: list[list[Value]], width: Value, c: _Operand, start: _Operand
) -> None:
    last = len(sums[0]) - 1
    tail = builder.sub(width, I64(last * LANES))
    cells = [(I64(i), j, total) for i, row in enumerate(sums) for j, total in enumerate(row)]
    with builder.if_then(cgutils.is_not_null(builder, start.data)):
        for i, j, total in cells:
            source = start.at(i, I64(j * LANES))
            value = (
                emitter(load)(builder, source, tail)
                if j == last
                else emitter(load_all)(builder, source)
            )
            builder.store(builder.fadd(builder.load(total), value), total)
    for i, j, total in cells:
        if j == last:
            emitter(store)(builder, c.at(i, I64(j * LANES)), builder.load(total), tail)
        else:
            emitter(store_all)(builder, c.at(i, I64(j * LANES)), builder.load(total))


def _emit_tile(
    builder: Builder, step: MultiplyAdd, rows: Value, width: Value, depth: Value, *matrices: Value
) -> None:
    left, right, result, initial = (_Operand(builder, matrix) for matrix in matrices)
    slots = [[cgutils.alloca_once(builder, VECTOR) for _ in range(_VECTORS)] for _ in range(ROWS)]
    vectors = builder.udiv(builder.add(width, I64(LANES - 1)), I64(LANES))
    done = builder.append_basic_block()
    choice = builder.switch(builder.add(builder.mul(rows, I64(_VECTORS)), vectors), done)
    for height in range(1, ROWS + 1):
        for count in range(1, _VECTORS + 1):
            case = builder.append_basic_block()
            choice.add_case(I64(height * _VECTORS + count), case)
            builder.position_at_end(case)
            sums = [row[:count] for row in slots[:height]]
            for total in (total for row in sums for total in row):
                builder.store(VECTOR(None), total)
            for i in range(height):
                _prefetch(builder, result, I64(i), count, cache_level=2)
            with builder.if_then(cgutils.is_not_null(builder, initial.data)):
                for i in range(height):
                    _prefetch(builder, initial, I64(i), count, cache_level=2)
            _accumulate(builder, step, sums, depth, left, right)
            _finish(builder, sums, width, result, initial)
            builder.branch(done)
    builder.position_at_end(done)


def tile_of(step: MultiplyAdd) -> Callable[..., None]:
    """The tile whose every `a * b + total` is the instruction that `step` emits."""

    @primitive
    def tile(
        builder: Builder,
        rows: int,
        width: int,
        depth: int,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        start: Matrix,
    ) -> None:
        _emit_tile(builder, step, rows, width, depth, a, b, c, start)

    return tile


def _multiply_add(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, a, b, total)


tile = tile_of(_multiply_add)
"""`tile(rows, width, depth, a, b, c, start)` is `c = a @ b + start`, for up to `ROWS` by `PANEL`.

Only `a` has a column stride. The rows of `b` are read in whole vectors. `start.data` may be null.
"""
