"""Products of two bfloat16 matrices, on processors that multiply and add them in pairs.

Two neighbours along the depth take the place of one float32. So these are the float32 product's
own loops and copies at half the depth, around a tile with another instruction.
"""

from llvmlite import ir

from nove.backend.dtypes import FLOAT32, Array
from nove.cpu.formats import SHORTS
from nove.cpu.jit.language import (
    I32,
    Builder,
    Floats,
    Raw,
    Value,
    View,
    call,
    matrix,
    primitive,
)
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, task
from nove.cpu.jit.vector import BITS, VECTOR, Vector, emit_load, store
from nove.cpu.matmul.gemm import blocked_product, corner, panel_product, zero
from nove.cpu.matmul.microkernel import PANEL, ROWS, tile_of


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's bfloat, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _add_pair_products(builder: Builder, a: Value, b: Value, total: Value) -> Value:
    pairs = (builder.bitcast(x, ir.VectorType(_BFloat(), 2 * LANES)) for x in (a, b))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, total, *pairs)


_gemm = blocked_product(panel_product(tile_of(_add_pair_products)))


@primitive
def _weave(builder: Builder, upper: int, lower: int, count: int, lower_count: int) -> Vector:
    """Values from two addresses, in turn."""
    halves = [
        emit_load(builder, SHORTS, builder.inttoptr(address, SHORTS.element.as_pointer()), n)
        for address, n in ((upper, count), (lower, lower_count))
    ]
    order = ir.VectorType(I32, 2 * LANES)([i // 2 + i % 2 * LANES for i in range(2 * LANES)])
    return builder.bitcast(builder.bitcast(builder.shuffle_vector(*halves, order), BITS), VECTOR)


@task
def _weave_rows(part: Part, x: Raw, pairs: Floats) -> None:
    depth, width = x.shape[0], x.shape[1]
    start, stop = span(part, depth, 2)
    for k in range(start, stop, 2):
        for j in range(0, width, LANES):
            at, count = x.address + k * x.strides[0] + 2 * j, width - j
            woven = _weave(at, at + x.strides[0], count, count if k + 1 < depth else 0)
            store(pairs + (k // 2 * width + j), woven, count)


def _paired(x: Array) -> Array:
    """`(K, N)` as `(K / 2, N)` pairs, in the same memory if its columns are contiguous."""
    if x.flags.f_contiguous and len(x) % 2 == 0 and (pairs := x.T.view(FLOAT32)).flags.aligned:
        return pairs.T
    pairs = empty(((len(x) + 1) // 2, x.shape[1]))
    _weave_rows(parts_for(x.size), x if x.strides[1] == 2 else x.copy(), pairs)
    return pairs


@task
def _product(part: Part, a: View, b: View, bias: Floats, c: Floats, across: int) -> None:
    rows, depth, width = a.shape[1], a.shape[0], b.shape[1]
    top, bottom = span(Part(part.number // across, part.total // across, c), rows, ROWS)
    left, right = span(Part(part.number % across, across, c), width, PANEL)
    if top < bottom and left < right:
        x = corner(matrix(a.data, a.strides[1], a.strides[0]), top, 0)
        y = corner(matrix(b.data, b.strides[0], b.strides[1]), 0, left)
        start = matrix(bias + left, 0, 1) if bias else zero()
        result = corner(matrix(c, width, 1), top, left)
        _gemm(bottom - top, right - left, depth, x, y, result, start, part.scratch)


def pair_product(parts: int, across: int, a: Array, b: Array, bias: Array | None) -> Array:
    """`a @ b + bias`, where the bias and the result are float32."""
    result = empty((len(a), b.shape[1]))
    _product(parts, _paired(a.T), _paired(b), bias, result, across)
    return result
