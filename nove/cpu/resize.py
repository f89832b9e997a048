"""Resampling, with the axes that lie further in than the resampled one in the lanes."""

from nove.backend.dtypes import Array
from nove.cpu.axes import Folded
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Ints, ceil_div, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import load, splat, store
from nove.cpu.layout import row_major
from nove.cpu.matmul.gemm import copy_matrix
from nove.kernels import resize as portable
from nove.kernels.windows import channels_first, channels_last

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


@task
def _blend_images(
    part: Part, x: Floats, y: Floats, starts: Ints, sources: Ints, weights: Floats,
    across_starts: Ints, across_sources: Ints, across_weights: Floats, images: int, height: int,
    width: int, channels: int, rows: int, columns: int,
) -> None:  # fmt: skip
    """Both axes of channels-last images, a row at a time while it is in the cache."""
    start, stop = span(part, images * rows, 1)
    row, length = part.scratch, width * channels
    for line in range(start, stop):
        image, target = x + line // rows * height * length, y + line * columns * channels
        _blend_rows(image, row, starts + line % rows, sources, weights, 1, length)
        _blend_rows(row, target, across_starts, across_sources, across_weights, columns, channels)


def _entries(blend: portable.Blend) -> tuple[Array, Array, Array]:
    return blend.starts, blend.sources, blend.single_weights


@stand_in(portable.resample)
def _resample(x: Array, blends: tuple[portable.Blend, ...]) -> Array:
    sizes = [each.size for each in blends]
    if len(blends) == 2 and x.strides[1] == x.itemsize and x.shape[1] * x.shape[3] <= SCRATCH:
        pixels, y = row_major(channels_last(x)), empty((len(x), *sizes, x.shape[1]))
        entries = *_entries(blends[0]), *_entries(blends[1])
        _blend_images(parts_for(x.size + y.size), pixels, y, *entries, *pixels.shape, *sizes)
        return channels_first(y)
    for axis, blend in portable.passes(blends):
        folded = Folded(x, axis)
        y = folded.empty(blend.size)
        parts = parts_for(x.size + y.size)
        _blend(parts, folded.array, y, *_entries(blend), *folded.sizes, blend.size)
        x = folded.restored(y)
    return x
