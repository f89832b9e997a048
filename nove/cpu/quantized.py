"""Decoders of quantised weights, for the products in `matmul/`.

A packed row is padded to whole blocks with codes for zero, so they have no use for `count`.
"""

from llvmlite import ir

from nove.backend.dtypes import Array
from nove.cpu.formats import KINDS, Decoder
from nove.cpu.jit.language import F32, I8, I64, Builder, Value, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import parts_for, stand_in
from nove.cpu.jit.vector import VECTOR, Vector, broadcast
from nove.cpu.linalg import coded_product
from nove.cpu.matmul import four_bit
from nove.cpu.matmul.packed_weights import DEEPEST, FEW, few_rows, many_rows
from nove.kernels import quantized as portable
from nove.kernels.quantized import BLOCK, LEVELS, SCALE_BYTES, record_bytes


def _locate(builder: Builder, row: Value, column: Value, kind: str) -> tuple[Value, Value, Value]:
    """A column's scale in every lane, the offset of its block's codes, and its place among them."""
    record = builder.mul(builder.udiv(column, I64(BLOCK)), I64(record_bytes(kind)))
    scale = broadcast(builder, four_bit.load_at(builder, F32, row, record))
    return scale, builder.add(record, I64(SCALE_BYTES)), builder.urem(column, I64(BLOCK))


@primitive
def _decode_int8(builder: Builder, row: int, column: int, count: int) -> Vector:
    scale, start, place = _locate(builder, row, column, "int8")
    codes = four_bit.load_at(builder, ir.VectorType(I8, LANES), row, builder.add(start, place))
    return builder.fmul(builder.sitofp(codes, VECTOR), scale)


def _four_bit_decoder(kind: str) -> Decoder:
    @primitive
    def decode(builder: Builder, row: int, column: int, count: int) -> Vector:
        scale, start, place = _locate(builder, row, column, kind)
        return builder.fmul(four_bit.levels_at(builder, kind, row, start, place), scale)

    return decode


_DECODERS = {"int8": _decode_int8} | {kind: _four_bit_decoder(kind) for kind in LEVELS}
# One more bit stands for the scales, so that no cache line is left out of the prefetching.
_FEW_ROWS = {"int8": few_rows(_decode_int8, 8 + 1)}
_FEW_ROWS |= {kind: four_bit.few_rows(kind) for kind in LEVELS}
_DEEPEST = min(DEEPEST, four_bit.DEEPEST)
_MANY_ROWS = {kind: many_rows(decode) for kind, decode in _DECODERS.items()}


def _dense(x: Array | None) -> Array:
    return x if x is None or x.strides[-1] == x.itemsize else x.copy()


@stand_in(portable.quantized_linear, KINDS)
def _quantized_linear(x: Array, packed: Array, kind: str, bias: Array | None) -> Array:
    (rows, depth), width = x.shape, len(packed)
    if rows > FEW or depth > _DEEPEST or (bias is not None and bias.dtype != x.dtype):
        return coded_product(_MANY_ROWS[kind], x, _dense(packed), True, bias, width)
    y, parts = empty((rows, width), x.dtype), parts_for(width * depth // 2)
    _FEW_ROWS[kind](parts, _dense(x), _dense(packed), _dense(bias), y, KINDS[x.dtype])
    return y


@stand_in(portable.quantized_linear_backward, KINDS)
def _quantized_linear_backward(grad: Array, packed: Array, kind: str, width: int) -> Array:
    return coded_product(_MANY_ROWS[kind], grad, _dense(packed), False, None, width)
