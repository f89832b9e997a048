"""Running sums, kept in float64."""

from typing import Any

from nove.backend.dtypes import Array
from nove.cpu.axes import Folded
from nove.cpu.jit.lanes import F64, vector_of
from nove.cpu.jit.language import Builder, Floats, ceil_div, primitive
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import VECTOR, Vector, fill, load, store
from nove.kernels import scan as portable

_FEW = 1 << 11  # elements, which never wait for a compiler
_COLUMNS = 1024


@primitive
def _add_to_doubles(builder: Builder, totals: Floats, terms: Vector) -> Vector:
    """Add to the `LANES` float64 values that lie at `totals`, and give the sums."""
    place = builder.bitcast(totals, vector_of(F64).as_pointer())
    sums = builder.fadd(builder.load(place, align=4), builder.fpext(terms, vector_of(F64)))
    builder.store(sums, place, align=4)
    return builder.fptrunc(sums, VECTOR)


@task
def _sums(
    part: Part, x: Floats, y: Floats, outer: int, length: int, width: int, block: int, step: int
) -> None:
    blocks = ceil_div(width, block)
    start, stop = span(part, outer * blocks, 1)
    for index in range(start, stop):
        b, left = index // blocks, index % blocks * block
        at = (b * length + (0 if step > 0 else length - 1)) * width + left
        if width == 1:
            total = 0.0
            for _ in range(length):
                total += x[at]
                y[at] = total
                at += step
            continue
        columns = min(block, width - left)
        fill(part.scratch, 0, 2 * block)
        for _ in range(length):
            for j in range(0, columns, LANES):
                sums = _add_to_doubles(part.scratch + 2 * j, load(x + (at + j), columns - j))
                store(y + (at + j), sums, columns - j)
            at += step * width


@stand_in(portable.cumsum)
def _cumsum(x: Array, axis: int, backwards: bool) -> Any:
    if x.size < _FEW:
        return NotImplemented
    folded, parts = Folded(x, axis), parts_for(2 * x.size)
    y, block = folded.empty(), folded.columns_each(parts, _COLUMNS)
    _sums(parts, folded.array, y, *folded.sizes, block, -1 if backwards else 1)
    return folded.restored(y)
