"""How stored numbers become vectors of float32, and back.

A decoder is `(row, column, count) -> Vector`: up to `count` values of the row at the address `row`,
from `column` on, followed by zeros. A new format of weights needs only a decoder; see
`matmul/packed_weights.py`.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from nove.backend.dtypes import FLOAT32, NumpyDType, bfloat16, float16
from nove.cpu.jit.interpreter import floats
from nove.cpu.jit.lanes import Lanes, select
from nove.cpu.jit.language import F32, I32, Builder, Value, inline, primitive
from nove.cpu.jit.target import HALF_CASTS, LANES
from nove.cpu.jit.vector import VECTOR, Vector, emit_load, emit_store, load, store

Decoder = Callable[[int, int, int], Vector]

BFLOAT16, FLOAT16 = bfloat16.numpy_dtype, float16.numpy_dtype
_SINGLE, _BRAIN, _HALF = range(3)
KINDS: dict[NumpyDType, int] = {FLOAT32: _SINGLE, BFLOAT16: _BRAIN}
"""The dtypes that `read` and `write` know, and their numbers."""
if HALF_CASTS:
    KINDS[FLOAT16] = _HALF

_SHORT = ir.IntType(16)
SHORTS = ir.VectorType(_SHORT, LANES)
INTEGERS = frozenset(map(np.dtype, ["uint8", "int8", "int16", "int32", "int64"]))
"""What a generated kernel can also read, as floats."""
STORED = {FLOAT32: F32, BFLOAT16: _SHORT, FLOAT16: _SHORT}
STORED |= {dtype: ir.IntType(8 * dtype.itemsize) for dtype in INTEGERS}
"""The type that each is read and written as."""


def _shorts_at(builder: Builder, row: Value, column: Value) -> Value:
    return builder.gep(builder.inttoptr(row, SHORTS.element.as_pointer()), [column])


def decoded(stored: Lanes, dtype: NumpyDType) -> Lanes:
    """Emit the float32 values of one of `KINDS` or `INTEGERS`."""
    if dtype in INTEGERS:
        return stored.to("sitofp" if dtype.kind == "i" else "uitofp", F32)
    if dtype == BFLOAT16:  # the upper half of a float32
        return (stored.to("zext", I32) << 16).floats()
    return stored if dtype == FLOAT32 else stored.to("bitcast", ir.HalfType()).to("fpext", F32)


def encoded(x: Lanes, dtype: NumpyDType) -> Lanes:
    """Emit the rounding to one of `KINDS`: to the nearest, and ties to even."""
    if dtype == BFLOAT16:
        bits = x.bits()
        rounded = bits + 0x7FFF + (bits >> 16 & 1)
        # A NaN is kept from carrying into its sign.
        return (select(x.compare("!=", x), bits | 1 << 22, rounded) >> 16).to("trunc", _SHORT)
    return x if dtype == FLOAT32 else x.to("fptrunc", ir.HalfType()).to("bitcast", _SHORT)


def _decode(builder: Builder, dtype: NumpyDType, row: Value, column: Value, count: Value) -> Value:
    if dtype not in KINDS:  # LLVM would call a library function that the process may lack
        return VECTOR(None)
    shorts = emit_load(builder, SHORTS, _shorts_at(builder, row, column), count)
    return decoded(Lanes(builder, shorts), dtype).value


def _encode(builder: Builder, dtype: NumpyDType, place: Value, x: Value, count: Value) -> None:
    if dtype in KINDS:
        emit_store(builder, place, encoded(Lanes(builder, x), dtype).value, count)


@inline
def decode_float32(row: int, column: int, count: int) -> Vector:
    """The decoder of float32."""
    return load(floats(row) + column, count)


@primitive
def decode_bfloat16(builder: Builder, row: int, column: int, count: int) -> Vector:
    """The decoder of bfloat16."""
    return _decode(builder, BFLOAT16, row, column, count)


@primitive
def decode_float16(builder: Builder, row: int, column: int, count: int) -> Vector:
    """The decoder of float16."""
    return _decode(builder, FLOAT16, row, column, count)


@primitive
def _encode_bfloat16(builder: Builder, row: int, column: int, x: Vector, count: int) -> None:
    _encode(builder, BFLOAT16, _shorts_at(builder, row, column), x, count)


@primitive
def _encode_float16(builder: Builder, row: int, column: int, x: Vector, count: int) -> None:
    _encode(builder, FLOAT16, _shorts_at(builder, row, column), x, count)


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
