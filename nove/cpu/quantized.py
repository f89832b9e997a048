"""Decoders of quantised weights, for the products in `matmul/packed_weights.py`.

A packed row is padded to whole blocks with codes for zero, so they have no use for `count`.
"""

from llvmlite import ir

from nove.backend.dtypes import Array
from nove.cpu.formats import KINDS, Decoder
from nove.cpu.jit.language import F32, I8, I32, I64, Builder, Value, call, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import AVX512, LANES
from nove.cpu.jit.tasks import parts_for, stand_in
from nove.cpu.jit.vector import BITS, VECTOR, Vector, broadcast
from nove.cpu.linalg import coded_product
from nove.cpu.matmul.packed_weights import DEEPEST, FEW, few_rows, many_rows
from nove.kernels import quantized as portable
from nove.kernels.quantized import BLOCK, LEVELS, SCALE_BYTES, WORDS, record_bytes


def _load_at(builder: Builder, kind: Value, address: Value, offset: Value) -> Value:
    start = builder.inttoptr(address, I8.as_pointer())
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def _locate(builder: Builder, row: Value, column: Value, kind: str) -> tuple[Value, Value, Value]:
    """A column's scale in every lane, the offset of its block's codes, and its place among them."""
    record = builder.mul(builder.udiv(column, I64(BLOCK)), I64(record_bytes(kind)))
    scale = broadcast(builder, _load_at(builder, F32, row, record))
    return scale, builder.add(record, I64(SCALE_BYTES)), builder.urem(column, I64(BLOCK))


@primitive
def _decode_int8(builder: Builder, row: int, column: int, count: int) -> Vector:
    scale, start, place = _locate(builder, row, column, "int8")
    codes = _load_at(builder, ir.VectorType(I8, LANES), row, builder.add(start, place))
    return builder.fmul(builder.sitofp(codes, VECTOR), scale)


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


def _four_bit_decoder(kind: str) -> Decoder:
    @primitive
    def decode(builder: Builder, row: int, column: int, count: int) -> Vector:
        scale, start, place = _locate(builder, row, column, kind)
        if LANES < WORDS:
            start = builder.add(start, builder.mul(builder.urem(place, I64(WORDS)), I64(4)))
        words = _load_at(builder, ir.VectorType(I32, min(LANES, WORDS)), row, start)
        words = builder.shuffle_vector(words, words, BITS([i % WORDS for i in range(LANES)]))
        shift = builder.trunc(builder.mul(builder.udiv(place, I64(WORDS)), I64(4)), I32)
        later = BITS([i // WORDS * 4 for i in range(LANES)])
        codes = builder.lshr(words, builder.add(broadcast(builder, shift), later))
        return builder.fmul(_look_up(builder, LEVELS[kind], codes), scale)

    return decode


_DECODERS = {"int8": _decode_int8} | {kind: _four_bit_decoder(kind) for kind in LEVELS}
# One more bit stands for the scales, so that no cache line is left out of the prefetching.
_FEW_ROWS = {kind: few_rows(decode, portable.BITS[kind] + 1) for kind, decode in _DECODERS.items()}
_MANY_ROWS = {kind: many_rows(decode) for kind, decode in _DECODERS.items()}


def _dense(x: Array | None) -> Array:
    return x if x is None or x.strides[-1] == x.itemsize else x.copy()


@stand_in(portable.quantized_linear, KINDS)
def _quantized_linear(x: Array, packed: Array, kind: str, bias: Array | None) -> Array:
    (rows, depth), width = x.shape, len(packed)
    if rows > FEW or depth > DEEPEST or (bias is not None and bias.dtype != x.dtype):
        return coded_product(_MANY_ROWS[kind], x, _dense(packed), True, bias, width)
    y, parts = empty((rows, width), x.dtype), parts_for(width * depth // 2)
    _FEW_ROWS[kind](parts, _dense(x), _dense(packed), _dense(bias), y, KINDS[x.dtype])
    return y


@stand_in(portable.quantized_linear_backward, KINDS)
def _quantized_linear_backward(grad: Array, packed: Array, kind: str, width: int) -> Array:
    return coded_product(_MANY_ROWS[kind], grad, _dense(packed), False, None, width)
