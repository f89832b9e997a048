"""Vectors of `LANES` float32 values, for compiled code.

They have arithmetic and comparisons, and a number stands for a vector wherever one is expected.
`a * b + c` may be fused; nothing else is reordered, so NaN and infinity behave as in NumPy.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing import templates
from numba.extending import lower_builtin, lower_cast, models, register_model

from nove.cpu.jit.language import (
    F32,
    I1,
    I32,
    I64,
    NUMBA_TYPES,
    Builder,
    Floats,
    Value,
    call,
    emitter,
    inline,
    primitive,
)
from nove.cpu.jit.target import AVX512, LANES

VECTOR, BITS, _MASK = (ir.VectorType(element, LANES) for element in (F32, I32, I1))
_SUFFIX = f"v{LANES}f32"

RUN = 16 * LANES
"""The values that a long sum adds in float32 before it goes on in float64."""


class Mask(Protocol):
    """The result of comparing vectors, for `where`."""


class Vector(Protocol):
    """`LANES` float32 values in a register."""

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...
    def __radd__(self, other: float) -> "Vector": ...
    def __rsub__(self, other: float) -> "Vector": ...
    def __rmul__(self, other: float) -> "Vector": ...
    def __rtruediv__(self, other: float) -> "Vector": ...
    def __lt__(self, other: "Vector | float") -> Mask: ...
    def __le__(self, other: "Vector | float") -> Mask: ...
    def __gt__(self, other: "Vector | float") -> Mask: ...
    def __ge__(self, other: "Vector | float") -> Mask: ...


class _Register(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self is _VECTOR and isinstance(other, types.Number) else None


register_model(_Register)(lambda manager, of: models.PrimitiveModel(manager, of, of.llvm_type))
_VECTOR = NUMBA_TYPES[Vector] = NUMBA_TYPES[Vector | float] = _Register("nove_vector", VECTOR)
NUMBA_TYPES[Mask] = _Register("nove_mask", _MASK)


def broadcast(builder: Builder, scalar: Value) -> Value:
    """Emit a vector with `scalar` in every lane."""
    blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, I32(0)), blank, BITS(None))


def _from_number(context: Any, builder: Builder, source: Any, target: Any, value: Value) -> Value:
    return broadcast(builder, context.cast(builder, value, source, types.float32))


def _define_operator(name: object, result: Any, emit: Callable[..., Value]) -> None:
    def generic(self: Any, args: tuple[Any, ...], keywords: Any) -> Any:
        return result(_VECTOR, _VECTOR) if _VECTOR in args else None

    templates.infer_global(name)(
        type("Template", (templates.AbstractTemplate,), {"generic": generic})
    )
    lower_builtin(name, _VECTOR, _VECTOR)(lambda _, builder, __, args: emit(builder, *args))


def _define_arithmetic(name: str, instruction: str) -> None:
    def emit(builder: Builder, a: Value, b: Value) -> Value:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    _define_operator(getattr(operator, name), _VECTOR, emit)
    _define_operator(getattr(operator, f"i{name}"), _VECTOR, emit)


def _define_comparison(name: object, symbol: str) -> None:
    _define_operator(
        name, NUMBA_TYPES[Mask], lambda builder, *ab: builder.fcmp_ordered(symbol, *ab)
    )


lower_cast(types.Number, _VECTOR)(_from_number)
for _names in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_arithmetic(*_names)
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _define_comparison(getattr(operator, _name), _symbol)


@primitive
def splat(builder: Builder, value: Vector | float) -> Vector:
    """`value` in every lane."""
    vector: Value = value
    return vector


@primitive
def first(builder: Builder, count: int) -> Mask:
    """True in the first `count` lanes: in none if it is negative, in all if it is large."""
    count = call(builder, "llvm.smin.i64", I64, count, I64(LANES))
    limit = broadcast(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", BITS(list(range(LANES))), limit)


@primitive
def where(builder: Builder, mask: Mask, a: Vector | float, b: Vector | float) -> Vector:
    """`a` in the lanes where `mask` holds, and `b` in the others."""
    return builder.select(mask, a, b)


@primitive
def load_all(builder: Builder, source: Floats) -> Vector:
    """The `LANES` values at `source`."""
    return builder.load(builder.bitcast(source, VECTOR.as_pointer()), align=4)


@primitive
def store_all(builder: Builder, target: Floats, value: Vector | float) -> None:
    """Write `LANES` values."""
    builder.store(value, builder.bitcast(target, VECTOR.as_pointer()), align=4)


def emit_prefetch(builder: Builder, address: Value, cache_level: int) -> None:
    """Emit a hint that `address`, which need not be valid, will soon be read."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(4 - cache_level), I32(1))


@primitive
def prefetch(builder: Builder, source: Floats) -> None:
    """Start bringing the values at `source` into the first-level cache."""
    emit_prefetch(builder, source, 1)


@primitive
def prefetch_far(builder: Builder, source: Floats) -> None:
    """Start bringing the values at `source` into the second-level cache."""
    emit_prefetch(builder, source, 2)


def _is_whole(builder: Builder, count: Value) -> Value:
    """Whether to skip the mask, which is free only with AVX-512."""
    return I1(0) if AVX512 else builder.icmp_signed(">=", count, I64(LANES))


def emit_load(builder: Builder, kind: Any, source: Value, count: Value) -> Value:
    """Emit `load` for a vector of any type of element."""
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            builder.store(builder.load(builder.bitcast(source, kind.as_pointer()), align=1), result)
        with partial:
            name = f"llvm.masked.load.v{LANES}{kind.element.intrinsic_name}.p0"
            args = source, I32(1), emitter(first)(builder, count), kind(None)
            builder.store(call(builder, name, kind, *args), result)
    return builder.load(result)


def emit_store(builder: Builder, target: Value, value: Value, count: Value) -> None:
    """Emit `store` for a vector of any type of element."""
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            builder.store(value, builder.bitcast(target, value.type.as_pointer()), align=1)
        with partial:
            name = f"llvm.masked.store.v{LANES}{value.type.element.intrinsic_name}.p0"
            args = value, target, I32(1), emitter(first)(builder, count)
            call(builder, name, ir.VoidType(), *args)


@primitive
def load(builder: Builder, source: Floats, count: int) -> Vector:
    """Up to `count` values, followed by zeros. Memory past them is not touched."""
    return emit_load(builder, VECTOR, source, count)


@primitive
def store(builder: Builder, target: Floats, value: Vector | float, count: int) -> None:
    """Write up to `count` values."""
    emit_store(builder, target, value, count)


@primitive
def maximum(builder: Builder, a: Vector | float, b: Vector | float) -> Vector:
    """The larger value in each lane, or `a` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


@primitive
def minimum(builder: Builder, a: Vector | float, b: Vector | float) -> Vector:
    """The smaller value in each lane, or `a` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)


@primitive
def is_nan(builder: Builder, x: Vector) -> Mask:
    """True in the lanes that hold NaN."""
    return builder.fcmp_unordered("uno", x, x)


@primitive
def absolute(builder: Builder, x: Vector) -> Vector:
    """|x|."""
    return call(builder, f"llvm.fabs.{_SUFFIX}", VECTOR, x)


@primitive
def sqrt(builder: Builder, x: Vector) -> Vector:
    """The square root."""
    return call(builder, f"llvm.sqrt.{_SUFFIX}", VECTOR, x)


def _fold(builder: Builder, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    distance = LANES // 2
    while distance:
        partners = BITS([lane ^ distance for lane in range(LANES)])
        x = combine(x, builder.shuffle_vector(x, x, partners))
        distance //= 2
    return builder.fpext(builder.extract_element(x, I32(0)), ir.DoubleType())


@primitive
def sum_lanes(builder: Builder, x: Vector) -> float:
    """The sum of the lanes."""
    return _fold(builder, x, builder.fadd)


@primitive
def sum_four(builder: Builder, a: Vector, b: Vector, c: Vector, d: Vector) -> Vector:
    """The sums of four vectors' lanes, in the first four lanes."""

    def add_neighbours(x: Value, y: Value) -> Value:
        picks = [i - i % 4 + i % 2 * 2 + i % 4 // 2 * LANES for i in range(LANES)]
        halves = (builder.shuffle_vector(x, y, BITS([i + odd for i in picks])) for odd in (0, 1))
        return builder.fadd(*halves)

    sums, distance = add_neighbours(add_neighbours(a, b), add_neighbours(c, d)), LANES // 2
    while distance >= 4:
        partners = BITS([lane ^ distance for lane in range(LANES)])
        sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        distance //= 2
    return sums


@primitive
def max_lanes(builder: Builder, x: Vector) -> float:
    """The largest lane, of a vector without NaN."""
    return _fold(builder, x, lambda a, b: emitter(maximum)(builder, a, b))


@primitive
def transpose_square(
    builder: Builder, source: Floats, source_row: int, target: Floats, target_row: int
) -> None:
    """Write the transpose of a block of `LANES` by `LANES` values."""

    def row(data: Value, stride: Value, index: int) -> Value:
        return builder.gep(data, [builder.mul(stride, I64(index))])

    half = LANES // 2
    weaves = [BITS([at + i // 2 + i % 2 * LANES for i in range(LANES)]) for at in (0, half)]
    rows = [emitter(load_all)(builder, row(source, source_row, i)) for i in range(LANES)]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(a, b, weave) for a, b in pairs for weave in weaves]
    for index, values in enumerate(rows):
        emitter(store_all)(builder, row(target, target_row, index), values)


@inline
def fill(target: Floats, value: float, count: int) -> None:
    """Set `count` values."""
    for i in range(0, count, LANES):
        store(target + i, value, count - i)


@inline
def copy(target: Floats, source: Floats, count: int) -> None:
    """Copy `count` values."""
    for i in range(0, count, LANES):
        store(target + i, load(source + i, count - i), count - i)


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """The sum of `count` products, taken like `sum_of`."""
    total = 0.0
    for start in range(0, count, RUN):
        sums = splat(0)
        for i in range(start, min(start + RUN, count), LANES):
            sums += load(a + i, count - i) * load(b + i, count - i)
        total += sum_lanes(sums)
    return total


@inline
def sum_of(source: Floats, count: int) -> float:
    """The sum of `count` values: of short runs in float32, and of those in float64."""
    total = 0.0
    for start in range(0, count, RUN):
        sums = splat(0)
        for i in range(start, min(start + RUN, count), LANES):
            sums += load(source + i, count - i)
        total += sum_lanes(sums)
    return total
