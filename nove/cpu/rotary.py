"""Rotary positions in one pass."""

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, View
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import load, store
from nove.cpu.layout import row_major, unit_stride
from nove.kernels import rotary as portable


@task
def _turn(part: Part, x: View, cos: Floats, sin: Floats, y: Floats, rows: int, width: int) -> None:
    """`y` is `(B, L, H, D)`. The tables have `rows` rows, which repeat over the batch."""
    batches, heads, length, depth = x.shape[:4]
    half = width // 2
    start, stop = span(part, batches * length, 1)
    for row in range(start, stop):
        c, s = cos + row % rows * width, sin + row % rows * width
        first = x.data + (row // length * x.strides[0] + row % length * x.strides[2])
        for head in range(heads):
            old, new = first + head * x.strides[1], y + (row * heads + head) * depth
            for i in range(0, half, LANES):
                j, n = i + half, half - i
                a, b = load(old + i, n), load(old + j, n)
                store(new + i, a * load(c + i, n) + b * load(s + i, n), n)
                store(new + j, b * load(c + j, n) + a * load(s + j, n), n)
            for i in range(width, depth, LANES):
                store(new + i, load(old + i, depth - i), depth - i)


@stand_in(portable.rotate)
def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    batch, heads, length, depth = x.shape
    y, tables = empty((batch, length, heads, depth)), (row_major(cos), row_major(sin))
    _turn(parts_for(x.size), unit_stride(x), *tables, y, len(cos) * length, cos.shape[3])
    return y.swapaxes(1, 2)
