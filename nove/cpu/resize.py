"""Resampling, with the axes that lie further in than the resampled one in the lanes."""

from nove.backend.dtypes import Array
from nove.cpu.axes import Folded
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Ints, ceil_div, matrix
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import load, splat, store
from nove.cpu.matmul.gemm import copy_matrix
from nove.kernels import resize as portable

_ROWS = 2 * LANES


@routine
def _blend_rows(
    x: Floats, y: Floats, starts: Ints, sources: Ints, weights: Floats, count: int, width: int
) -> None:
    for m in range(count):
        for j in range(0, width, 2 * LANES):
            left, right, n = splat(0), splat(0), width - j
            for k in range(starts[m], starts[m + 1]):
                row = x + (sources[k] * width + j)
                left += load(row, n) * weights[k]
                right += load(row + LANES, n - LANES) * weights[k]
            store(y + (m * width + j), left, n)
            store(y + (m * width + j + LANES), right, n - LANES)


@task
def _blend(
    part: Part, x: Floats, y: Floats, starts: Ints, sources: Ints, weights: Floats, outer: int,
    length: int, width: int, size: int,
) -> None:  # fmt: skip
    if width == 1 and (length + size) * _ROWS <= SCRATCH:  # rows are transposed to fill the lanes
        start, stop = span(part, outer, _ROWS)
        given, found = part.scratch, part.scratch + length * _ROWS
        for b in range(start, stop, _ROWS):
            rows = min(_ROWS, stop - b)
            copy_matrix(length, rows, matrix(x + b * length, 1, length), given, rows)
            _blend_rows(given, found, starts, sources, weights, size, rows)
            copy_matrix(rows, size, matrix(found, 1, rows), y + b * size, size)
        return
    start, stop = span(part, outer * size, 1)
    for b in range(start // size, ceil_div(stop, size)):
        first, last = max(start - b * size, 0), min(stop - b * size, size)
        source, target = x + b * length * width, y + (b * size + first) * width
        _blend_rows(source, target, starts + first, sources, weights, last - first, width)


@stand_in(portable.resample)
def _resample(x: Array, axis: int, blend: portable.Blend) -> Array:
    folded = Folded(x, axis)
    y, entries = folded.empty(blend.size), (blend.starts, blend.sources, blend.single_weights)
    _blend(parts_for(x.size + y.size), folded.array, y, *entries, *folded.sizes, blend.size)
    return folded.restored(y)
