"""The transforms of Winograd's F(4x4, 3x3), on a vector of channels at a time.

A 6x6 tile d and a filter g give 4x4 results: A'[(G g G') * (B d B')]A, where ' transposes. Each
matrix has a row for each of the points 0, a, -a, b, -b and infinity. A transformed square is 36
planes, so that the sum over channels is one matrix product for each plane.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product
from math import prod

import numpy as np
from numba.core import cgutils

from nove.cpu.jit.language import I64, Builder, Floats, Matrix, Value, emitter, primitive
from nove.cpu.jit.target import LANES
from nove.cpu.jit.vector import VECTOR, Vector, load, load_all, store, store_all

TILE = 4
"""The side of the results of one tile."""

PLANES = 36
"""The values in a transformed square."""

_POINTS = 0, 0.625, -0.625, 1.5, -1.5  # these round several times less than the usual 1 and 2
_OTHERS = [[q for q in _POINTS if q != p] for p in _POINTS]
_Rows = list[list[float]]


def _powers(count: int, scales: list[float]) -> _Rows:
    rows = [[p**k / scale for k in range(count)] for p, scale in zip(_POINTS, scales, strict=True)]
    return [*rows, [0.0] * (count - 1) + [1.0]]


_A = _powers(TILE, [1] * 5)
_G = _powers(3, [prod(p - q for q in others) for p, others in zip(_POINTS, _OTHERS, strict=True)])
_B = [[*np.poly(roots)[::-1].tolist(), 0][:6] for roots in (*_OTHERS, _POINTS)]


def _add(builder: Builder, a: Value, b: Value) -> Value:
    return builder.fadd(a, b, flags=["contract"])


def _subtract(builder: Builder, a: Value, b: Value) -> Value:
    return builder.fsub(a, b, flags=["contract"])


def _combine(builder: Builder, factors: list[float], values: list[Value]) -> Value:
    """A linear combination. A factor of 1 goes first, so that every product can be fused."""
    pairs = sorted(zip(factors, values, strict=True), key=lambda pair: pair[0] != 1)
    terms = (builder.fmul(x, VECTOR([k] * LANES), flags=["contract"]) for k, x in pairs if k)
    return reduce(lambda a, b: _add(builder, a, b), terms)


def _times(builder: Builder, rows: _Rows, x: list[Value]) -> list[Value]:
    """`rows @ x`. The rows of a point and its negative differ only in their odd terms' signs."""
    result = [_combine(builder, rows[0], x)]
    for row in rows[1], rows[3]:
        even, odd = (_combine(builder, row[k::2], x[k::2]) for k in (0, 1))
        result += [_add(builder, even, odd), _subtract(builder, even, odd)]
    return [*result, _combine(builder, rows[5], x)]


def _transpose_times(builder: Builder, rows: _Rows, x: list[Value]) -> list[Value]:
    """`rows.T @ x`."""
    folded = [
        [x[0], join(builder, x[1], x[2]), join(builder, x[3], x[4]), x[5]]
        for join in (_add, _subtract)
    ]
    columns = zip(rows[0], rows[1], rows[3], rows[5], strict=True)
    return [_combine(builder, list(column), folded[k % 2]) for k, column in enumerate(columns)]


def _cell(builder: Builder, square: Value, i: int, j: int) -> Value:
    data, row, column = (builder.extract_value(square, k) for k in range(3))
    return builder.gep(data, [builder.add(builder.mul(row, I64(i)), builder.mul(column, I64(j)))])


def _plane(builder: Builder, planes: Value, step: Value, i: int, j: int) -> Value:
    return builder.gep(planes, [builder.mul(step, I64(6 * i + j))])


def _has_bit(builder: Builder, bits: Value, index: int) -> Value:
    return cgutils.is_not_null(builder, builder.and_(bits, I64(1 << index)))


def _expander(rows: _Rows) -> Callable[[Matrix, int, int, Floats, int], None]:
    side = len(rows[0])

    @primitive
    def expand(
        builder: Builder, square: Matrix, inside: int, count: int, planes: Floats, step: int
    ) -> None:
        def read(i: int, j: int) -> Value:
            cell = cgutils.alloca_once_value(builder, VECTOR(None))
            with builder.if_then(_has_bit(builder, inside, 6 * i + j), likely=True):
                builder.store(emitter(load)(builder, _cell(builder, square, i, j), count), cell)
            return builder.load(cell)

        half = [_times(builder, rows, [read(i, j) for j in range(side)]) for i in range(side)]
        for j in range(6):
            for i, value in enumerate(_times(builder, rows, [row[j] for row in half])):
                emitter(store_all)(builder, _plane(builder, planes, step, i, j), value)

    return expand


def _contracter(rows: _Rows) -> Callable[[Floats, int, Vector | float, Matrix, int, int], Vector]:
    side = len(rows[0])

    @primitive
    def contract(
        builder: Builder,
        planes: Floats,
        step: int,
        bias: Vector | float,
        square: Matrix,
        inside: int,
        count: int,
    ) -> Vector:
        def read(i: int, j: int) -> Value:
            return emitter(load_all)(builder, _plane(builder, planes, step, i, j))

        half = [_transpose_times(builder, rows, [read(i, j) for i in range(6)]) for j in range(6)]
        whole = [_transpose_times(builder, rows, [row[i] for row in half]) for i in range(side)]
        for i, j in product(range(side), repeat=2):
            with builder.if_then(_has_bit(builder, inside, 6 * i + j), likely=True):
                value = _add(builder, whole[i][j], bias)
                emitter(store)(builder, _cell(builder, square, i, j), value, count)
        # Every plane has a part in some corner.
        corners = [whole[i][j] for i, j in product((0, -1), repeat=2)]
        return _combine(builder, [1] * 4, corners)

    return contract


# `expand_*(square, inside, count, planes, step)` writes 36 whole vectors, `step` apart. It reads
# `count` channels of each cell (i, j) for which bit `6 * i + j` of `inside` is set; the rest are 0.
expand_input, expand_filter, expand_result = _expander(_B), _expander(_G), _expander(_A)

# `contract_*(planes, step, bias, square, inside, count)` is the transpose, plus `bias`. It returns
# a vector that is finite only if all the planes are.
contract_filter, contract_result = _contracter(_G), _contracter(_A)
