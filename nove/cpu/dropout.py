"""Dropout, with the portable kernel's hash of each position."""

from nove.backend.dtypes import Array
from nove.cpu.jit.language import I32, Builder, Floats, Value, inline, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import BITS, Mask, Vector, broadcast, load, store, where
from nove.cpu.layout import row_major
from nove.kernels import dropout as portable


def _mix(builder: Builder, bits: Value) -> Value:
    def folded(value: Value, shift: int) -> Value:
        return builder.xor(value, builder.lshr(value, BITS([shift] * LANES)))

    for shift, multiplier in zip((16, 13), portable.MULTIPLIERS, strict=True):
        bits = builder.mul(folded(bits, shift), BITS([multiplier] * LANES))
    return folded(bits, 16)


@primitive
def _kept(builder: Builder, counter: int, step: int, salt: int, threshold: int) -> Mask:
    """Only the low 32 bits of each argument matter."""
    start, apart, key, limit = (
        broadcast(builder, builder.trunc(n, I32)) for n in (counter, step, salt, threshold)
    )
    bits = _mix(builder, builder.add(start, builder.mul(apart, BITS(list(range(LANES))))))
    return builder.icmp_unsigned(">=", _mix(builder, builder.xor(bits, key)), limit)


@inline
def dropout_factors(p: float, counter: int, step: int, salt: int) -> Vector:
    """0 or 1 / (1 - p), for elements that are `step` apart. `counter` is offset + position."""
    return where(_kept(counter, step, salt, int(p * 4294967296.0)), 1 / (1 - p), 0)


@inline
def offset_and_salt(key: int) -> tuple[int, int]:
    """The two halves of a key."""
    return key & 0xFFFFFFFF, key >> 32


@task
def _drop(part: Part, x: Floats, y: Floats, size: int, p: float, key: int) -> None:
    offset, salt = offset_and_salt(key)
    start, stop = span(part, size, LANES)
    for i in range(start, stop, LANES):
        store(y + i, load(x + i, stop - i) * dropout_factors(p, offset + i, 1, salt), stop - i)


@stand_in(portable.dropout)
def _dropout(x: Array, p: float, key: int) -> Array:
    y = empty(x.shape)
    _drop(parts_for(2 * x.size), row_major(x), y, x.size, p, key)
    return y
