"""The product of a few rows with a 4-bit weight, which is bound by decoding and not by memory.

So unlike `packed_weights.few_rows` it takes a whole block at a time, in the order in which its
levels are cheapest to find, and scales sums of products instead of each level.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from nove.cpu.formats import read, write
from nove.cpu.jit.interpreter import floats
from nove.cpu.jit.lanes import Lanes, fma
from nove.cpu.jit.language import (
    F32,
    I8,
    I32,
    I64,
    Builder,
    Floats,
    Raw,
    Value,
    call,
    ceil_div,
    emitter,
    inline,
    primitive,
)
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import AVX2, AVX512, LANES
from nove.cpu.jit.tasks import Part, span, task
from nove.cpu.jit.vector import (
    BITS,
    VECTOR,
    broadcast,
    emit_prefetch,
    load_all,
    splat,
    store_all,
    sum_four,
)
from nove.cpu.matmul.packed_weights import FEW
from nove.kernels.quantized import BLOCK, LEVELS, SCALE_BYTES, WORDS, record_bytes

_BY_BYTES = AVX2 and not AVX512
_BYTES, _SHORTS = ir.VectorType(I8, 32), ir.VectorType(ir.IntType(16), 16)
_AHEAD = 4096  # bytes of the weight on their way to the cache
_CHAIN = 4  # products that are summed before they are scaled; more would wait for each other
_TOTALS = 4 * FEW * LANES  # floats of scratch memory: a vector for each of four outputs of a row

DEEPEST = (SCRATCH - _TOTALS) // FEW - BLOCK
"""The longest rows for `few_rows`."""

_ORDER = list(range(BLOCK))
"""The places in a block of the levels that `_block_levels` gives."""
if _BY_BYTES:  # from (byte, nibble, half of the register, word) to (nibble, word, half, byte)
    _ORDER = np.arange(BLOCK).reshape(4, 2, 2, 4).transpose(1, 3, 2, 0).ravel().tolist()


def load_at(builder: Builder, kind: Value, address: Value, offset: Value) -> Value:
    """Emit an unaligned load of any type."""
    start = builder.inttoptr(address, I8.as_pointer())
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def _look_up(builder: Builder, levels: tuple[float, ...], codes: Value) -> Value:
    """The levels that the lowest four bits of each lane name, by permuting a vector at a time."""
    if AVX512:  # which ignores the higher bits by itself
        return call(builder, "llvm.x86.avx512.permvar.sf.512", VECTOR, VECTOR(list(levels)), codes)
    codes = builder.and_(codes, BITS([len(levels) - 1] * LANES))
    lanes, found = builder.and_(codes, BITS([LANES - 1] * LANES)), None
    for first in range(0, len(levels), LANES):
        table, picked = VECTOR(list(levels[first : first + LANES])), VECTOR(None)
        for lane in map(I32, range(LANES)):
            level = builder.extract_element(table, builder.extract_element(lanes, lane))
            picked = builder.insert_element(picked, level, lane)
        reached = builder.icmp_signed(">=", codes, BITS([first] * LANES))
        found = picked if found is None else builder.select(reached, picked, found)
    return found


def _codes_at(builder: Builder, row: Value, start: Value, place: Value) -> Value:
    if LANES < WORDS:
        start = builder.add(start, builder.mul(builder.urem(place, I64(WORDS)), I64(4)))
    words = load_at(builder, ir.VectorType(I32, min(LANES, WORDS)), row, start)
    words = builder.shuffle_vector(words, words, BITS([i % WORDS for i in range(LANES)]))
    shift = builder.trunc(builder.mul(builder.udiv(place, I64(WORDS)), I64(4)), I32)
    later = BITS([i // WORDS * 4 for i in range(LANES)])
    return builder.lshr(words, builder.add(broadcast(builder, shift), later))


def levels_at(builder: Builder, kind: str, row: Value, start: Value, place: Value) -> Value:
    """Emit a vector of levels, from `place` on, of the block whose codes are at `row + start`."""
    return _look_up(builder, LEVELS[kind], _codes_at(builder, row, start, place))


def _interleave(builder: Builder, kind: Value, a: Value, b: Value) -> Iterator[Value]:
    """AVX2's two unpack instructions, which stay within each half of a register."""
    a, b, half = builder.bitcast(a, kind), builder.bitcast(b, kind), kind.count // 2
    for first in (0, half // 2):
        picks = [at + first + i // 2 + i % 2 * kind.count for at in (0, half) for i in range(half)]
        yield builder.shuffle_vector(a, b, ir.VectorType(I32, kind.count)(picks))


def _block_levels(builder: Builder, kind: str, record: Value) -> Iterable[Value]:
    """Emit the vectors of a block's levels, in `_ORDER`."""
    start, places = I64(SCALE_BYTES), range(0, BLOCK, LANES)
    if _BY_BYTES:
        return _levels_by_bytes(builder, kind, record)
    if not AVX512:
        return (levels_at(builder, kind, record, start, I64(place)) for place in places)
    # Empty assembly keeps LLVM from merging the shifts, which would load a constant for each.
    first = _codes_at(builder, record, start, I64(0))
    first = builder.asm(ir.FunctionType(BITS, [BITS]), "", "=v,0", [first], False)
    codes = (builder.lshr(first, BITS([place // WORDS * 4] * LANES)) for place in places)
    return (_look_up(builder, LEVELS[kind], each) for each in codes)


def _levels_by_bytes(builder: Builder, kind: str, record: Value) -> Iterator[Value]:
    """AVX2's only table of 16 entries is of bytes, so a float32 is looked up a byte at a time."""
    planes = np.array(LEVELS[kind] * 2, np.float32).view(np.int8).reshape(-1, 4).T.tolist()
    stored = load_at(builder, _SHORTS, record, I64(SCALE_BYTES))
    for shift in (0, 4):
        codes = builder.and_(builder.lshr(stored, _SHORTS([shift] * 16)), _SHORTS([0x0F0F] * 16))
        codes = builder.bitcast(codes, _BYTES)
        found = [call(builder, "llvm.x86.avx2.pshuf.b", _BYTES, _BYTES(p), codes) for p in planes]
        lower, upper = (_interleave(builder, _BYTES, *found[at : at + 2]) for at in (0, 2))
        for halves in zip(lower, upper, strict=True):
            for levels in _interleave(builder, _SHORTS, *halves):
                yield builder.bitcast(levels, VECTOR)


@primitive
def _reorder(builder: Builder, block: Floats) -> None:
    place = builder.bitcast(block, ir.VectorType(F32, BLOCK).as_pointer())
    values = builder.load(place, align=4)
    ordered = builder.shuffle_vector(values, values, ir.VectorType(I32, BLOCK)(_ORDER))
    builder.store(ordered, place, align=4)


@inline
def _arrange(x: Raw, kind: int, target: Floats, padded: int) -> None:
    """Rows in float32, padded with zeros to whole blocks, and each of those in `_ORDER`."""
    for i in range(x.shape[0]):
        row, source = target + i * padded, x.address + i * x.strides[0]
        for k in range(0, padded, LANES):
            store_all(row + k, read(kind, source, k, x.shape[1] - k))
        for k in range(0, padded, BLOCK):
            _reorder(row + k)


def _dot_products(kind: str, height: int) -> Callable[[int, Floats, int, Floats], None]:
    """A packed row's products with `height` arranged rows, as every fourth vector of `totals`.

    The sums are taken in the same order for any height, so a row's result is the same in any batch.
    """

    @primitive
    def products(builder: Builder, row: int, x: Floats, padded: int, totals: Floats) -> None:
        def load(source: Value, column: Value) -> Lanes:
            return Lanes(builder, emitter(load_all)(builder, builder.gep(source, [column])))

        starts = [builder.gep(x, [builder.mul(padded, I64(i))]) for i in range(height)]
        sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in starts]
        with cgutils.for_range(builder, builder.udiv(padded, I64(BLOCK))) as block:
            record = builder.add(row, builder.mul(block.index, I64(record_bytes(kind))))
            emit_prefetch(builder, emitter(floats)(builder, builder.add(record, I64(_AHEAD))), 1)
            scale = Lanes(builder, broadcast(builder, load_at(builder, F32, record, I64(0))))
            first = builder.mul(block.index, I64(BLOCK))
            chains: dict[int, Lanes] = {}
            for n, levels in enumerate(_block_levels(builder, kind, record)):
                column = builder.add(first, I64(n * LANES))
                for i, total in enumerate(sums):
                    a, b = load(starts[i], column), Lanes(builder, levels)
                    chains[i] = fma(a, b, chains[i]) if n % _CHAIN else a * b
                    if n % _CHAIN == _CHAIN - 1:
                        earlier = Lanes(builder, builder.load(total))
                        builder.store(fma(chains[i], scale, earlier).value, total)
        for i, total in enumerate(sums):
            place = builder.gep(totals, [I64(4 * i * LANES)])
            emitter(store_all)(builder, place, builder.load(total))

    return products


def few_rows(levels: str) -> Callable[..., None]:
    """As `packed_weights.few_rows`, for a weight of the kind `levels`."""
    one, two, four = (_dot_products(levels, height) for height in (1, 2, 4))

    @task
    def run(part: Part, x: Raw, weight: Raw, bias: Raw, y: Raw, kind: int) -> None:
        rows, padded = x.shape[0], ceil_div(x.shape[1], BLOCK) * BLOCK
        arranged = part.scratch + _TOTALS
        _arrange(x, kind, arranged, padded)
        start, stop = span(part, y.shape[1], 32)
        for j in range(start, stop, 4):
            count, i = min(4, stop - j), 0
            while i < rows:
                height, left = 4 if rows - i >= 4 else min(2, rows - i), arranged + i * padded
                for n in range(count):
                    row = weight.address + (j + n) * weight.strides[0]
                    totals = part.scratch + (4 * i + n) * LANES
                    if height == 1:
                        one(row, left, padded, totals)
                    elif height == 2:
                        two(row, left, padded, totals)
                    else:
                        four(row, left, padded, totals)
                i += height
            added = read(kind, bias.address, j, count) if bias.address else splat(0)
            for i in range(rows):
                at = part.scratch + 4 * i * LANES
                a, b = load_all(at), load_all(at + LANES)
                c, d = load_all(at + 2 * LANES), load_all(at + 3 * LANES)
                write(kind, y.address + i * y.strides[0], j, sum_four(a, b, c, d) + added, count)

    return run
