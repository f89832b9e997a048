"""NumPy's float32 normal draws, bit for bit, without its branch on each one's sign.

The method is Marsaglia and Tsang's ziggurat: 256 layers of one area cover the density. A draw picks
a layer and a place along it, and nearly always lies where the whole layer is under the curve.
"""

from math import erfc, exp, log, log1p, pi, sqrt

import numpy as np
from llvmlite import ir

from nove.backend.dtypes import FLOAT32, Array
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import I64, Builder, Floats, Ints, call, inline, primitive
from nove.cpu.jit.target import X86
from nove.cpu.jit.tasks import Part, stand_in, task
from nove.kernels import random as portable

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645  # PCG64's
_I128 = ir.IntType(128)
_LEFT = 4  # the word of a position that has the last 32 bits
_LAYERS = 256
_TAIL = 3.6541528853610088  # where the lowest layer ends, for so many layers
_TAIL_START, _TAIL_SCALE = np.float32(_TAIL), np.float32(1 / _TAIL)
_WIDTHS, _LIMITS, _HEIGHTS = 0, 2 * _LAYERS, 3 * _LAYERS


def _layers() -> Array:
    """Their widths with either sign and the places that are safe, in 23 bits, and their heights."""
    edges = [_TAIL]
    area = _TAIL * exp(-(_TAIL**2) / 2) + sqrt(pi / 2) * erfc(_TAIL / sqrt(2))
    while len(edges) < _LAYERS - 1:
        edges.append(sqrt(-2 * log(area / edges[-1] + exp(-(edges[-1] ** 2) / 2))))
    widths = np.array([area / exp(-(_TAIL**2) / 2), *reversed(edges)])
    limits = np.round(np.array([_TAIL, 0, *widths[1:-1]]) / widths * 2**23)
    heights = [1, *np.exp(-(widths[1:] ** 2) / 2)]
    return np.concatenate([widths / 2**23, -widths / 2**23, limits, heights]).astype(FLOAT32)


_TABLE = _layers()


@primitive
def _next_word(builder: Builder, position: Ints) -> int:
    """One step of PCG64."""
    numbers = builder.bitcast(position, _I128.as_pointer())
    state, increment = (builder.load(builder.gep(numbers, [I64(at)]), align=8) for at in (0, 1))
    state = builder.add(builder.mul(state, _I128(_MULTIPLIER)), increment)
    builder.store(state, numbers, align=8)
    high = builder.trunc(builder.lshr(state, _I128(64)), I64)
    mixed = builder.xor(high, builder.trunc(state, I64))
    return call(builder, "llvm.fshr.i64", I64, mixed, mixed, builder.lshr(high, I64(58)))


@inline
def _next_bits(position: Ints) -> int:
    left = position[_LEFT]
    if left >= 0:
        position[_LEFT] = left | -1 << 32
        return left & 0xFFFFFFFF
    word = _next_word(position)
    position[_LEFT] = word >> 32 & 0xFFFFFFFF
    return word & 0xFFFFFFFF


@inline
def _uniform(position: Ints) -> np.float32:
    return np.float32(_next_bits(position) >> 8) * np.float32(2.0**-24)


@routine
def _is_kept(x: Floats, bits: int, position: Ints, heights: Floats) -> bool:
    """For a draw at the end of its layer. The lowest layer's is replaced by one from the tail."""
    layer = bits % _LAYERS
    if layer:
        height = (heights[layer - 1] - heights[layer]) * _uniform(position) + heights[layer]
        return bool(height < exp(-0.5 * x[0] * x[0]))
    while True:
        beyond = -_TAIL_SCALE * log1p(-_uniform(position))
        level = -log1p(-_uniform(position))
        if level + level > beyond * beyond:
            x[0] = float(-(_TAIL_START + beyond) if bits >> 17 & 1 else _TAIL_START + beyond)
            return True


@task
def _draw(part: Part, target: Floats, size: int, position: Ints, table: Floats) -> None:
    done = 0
    while done < size:
        bits = _next_bits(position)
        place = np.float32(bits >> 9)
        target[done] = float(place * table[_WIDTHS + bits % (2 * _LAYERS)])
        safe = place < table[_LIMITS + bits % _LAYERS]
        if safe or _is_kept(target + done, bits, position, table + _HEIGHTS):
            done += 1


def _fill_normal(target: Array, position: Array) -> None:
    _draw(1, target, target.size, position, _TABLE)


if X86:  # elsewhere NumPy's compiler may fuse a product and a sum, and so keep other draws
    stand_in(portable.fill_normal)(_fill_normal)
