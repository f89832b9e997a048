"""How stored numbers become vectors of float32, and back.

A decoder is `(row, column, count) -> Vector`: up to `count` values of the row at the address `row`,
from `column` on, followed by zeros. A new format of weights needs only a decoder; see `coded.py`.
"""

from collections.abc import Callable

from llvmlite import ir

from nove.backend.dtypes import FLOAT32, NumpyDType, bfloat16, float16
from nove.cpu.jit.interpreter import floats
from nove.cpu.jit.language import Builder, Value, inline, primitive
from nove.cpu.jit.target import HALF_CASTS, LANES
from nove.cpu.jit.vector import BITS, VECTOR, Vector, emit_load, emit_store, load, store

Decoder = Callable[[int, int, int], Vector]

BFLOAT16, FLOAT16 = bfloat16.numpy_dtype, float16.numpy_dtype
_SINGLE, _BRAIN, _HALF = range(3)
KINDS: dict[NumpyDType, int] = {FLOAT32: _SINGLE, BFLOAT16: _BRAIN}
"""The dtypes that `read` and `write` know, and their numbers."""
if HALF_CASTS:
    KINDS[FLOAT16] = _HALF

SHORTS = ir.VectorType(ir.IntType(16), LANES)


def _shorts_at(builder: Builder, row: Value, column: Value) -> Value:
    return builder.gep(builder.inttoptr(row, SHORTS.element.as_pointer()), [column])


def _each(value: int) -> Value:
    return BITS([value] * LANES)


@inline
def decode_float32(row: int, column: int, count: int) -> Vector:
    """The decoder of float32."""
    return load(floats(row) + column, count)


@primitive
def decode_bfloat16(builder: Builder, row: int, column: int, count: int) -> Vector:
    """The decoder of bfloat16, which is the upper half of a float32."""
    shorts = emit_load(builder, SHORTS, _shorts_at(builder, row, column), count)
    return builder.bitcast(builder.shl(builder.zext(shorts, BITS), _each(16)), VECTOR)


@primitive
def decode_float16(builder: Builder, row: int, column: int, count: int) -> Vector:
    """The decoder of float16."""
    if not HALF_CASTS:  # LLVM would call a library function that the process may lack
        return VECTOR(None)
    shorts = emit_load(builder, SHORTS, _shorts_at(builder, row, column), count)
    return builder.fpext(builder.bitcast(shorts, ir.VectorType(ir.HalfType(), LANES)), VECTOR)


@primitive
def _encode_bfloat16(builder: Builder, row: int, column: int, x: Vector, count: int) -> None:
    """Round to the nearest, and ties to even. A NaN is kept from carrying into its sign."""
    bits = builder.bitcast(x, BITS)
    odd = builder.and_(builder.lshr(bits, _each(16)), _each(1))
    rounded = builder.add(builder.add(bits, _each(0x7FFF)), odd)
    quiet = builder.or_(bits, _each(1 << 22))
    chosen = builder.select(builder.fcmp_unordered("uno", x, x), quiet, rounded)
    shorts = builder.trunc(builder.lshr(chosen, _each(16)), SHORTS)
    emit_store(builder, _shorts_at(builder, row, column), shorts, count)


@primitive
def _encode_float16(builder: Builder, row: int, column: int, x: Vector, count: int) -> None:
    if HALF_CASTS:
        shorts = builder.bitcast(builder.fptrunc(x, ir.VectorType(ir.HalfType(), LANES)), SHORTS)
        emit_store(builder, _shorts_at(builder, row, column), shorts, count)


@inline
def read(kind: int, row: int, column: int, count: int) -> Vector:
    """The decoder of any of `KINDS`."""
    if kind == _SINGLE:
        return decode_float32(row, column, count)
    if kind == _BRAIN:
        return decode_bfloat16(row, column, count)
    return decode_float16(row, column, count)


@inline
def write(kind: int, row: int, column: int, x: Vector, count: int) -> None:
    """Round up to `count` values to one of `KINDS`, and store them."""
    if kind == _SINGLE:
        store(floats(row) + column, x, count)
    elif kind == _BRAIN:
        _encode_bfloat16(row, column, x, count)
    else:
        _encode_float16(row, column, x, count)
