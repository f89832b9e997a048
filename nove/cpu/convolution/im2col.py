"""Any convolution as matrix products, on as many patches at a time as the cache holds.

A patch is what one output position reads of one group, in the order `(kh, kw, C / groups)`.
Images are row-major `(N, *size, C)`.
"""

from math import prod

from nove.backend.dtypes import Array
from nove.cpu.convolution.windows import axes, geometry_of, pixels, position, reach, small_parts
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import Floats, Ints, View, ceil_div, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, task
from nove.cpu.jit.vector import copy, fill, load, store
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.cpu.matmul.gemm import GEMM_SCRATCH, corner, gemm, transposed, zero
from nove.cpu.matmul.microkernel import PANEL, ROWS
from nove.kernels.windows import Window, channels_first

_PIECE = 1 << 15  # floats of patches at a time
_LEAST_PATCHES = 32 * ROWS  # at a time, to repay the packing of the filters
_MOST_PATCHES = 128 * ROWS
_MOST_SUMS = 1 << 19  # floats of partial weight gradients, beyond those of one part a thread


@routine
def _gather(
    x: Floats, geometry: Ints, channels: int, width: int, start: int, count: int, patches: Floats
) -> None:
    """Copy out `count` patches, of the first `width` of the channels."""
    down, across = axes(geometry)
    joined = across.size if width == channels and across.dilation == 1 else 1
    run, depth = joined * width, down.size * across.size * width
    step = across.stride * channels
    for line in range(start // across.output, ceil_div(start + count, across.output)):
        image, top = divmod(line, down.output)
        first = line * across.output - start
        begin, end = max(0, -first), min(across.output, count - first)
        for i in range(down.size):
            y = position(down, top, i)
            row = x + (image * down.input + y) * across.input * channels
            length = across.input if 0 <= y < down.input else 0
            for j in range(0, across.size, joined):
                source = row + position(across, 0, j) * channels
                target = patches + (first * depth + (i * across.size + j) * width)
                # The patches from `low` to `high` have no padding in this run.
                low = min(max(reach(across, j)[0], begin), end) if length else end
                high = max(min(reach(across, j + joined - 1)[1], end), low)
                for k in range(0, run, LANES):
                    for left in range(low, high):
                        values = load(source + (left * step + k), run - k)
                        store(target + (left * depth + k), values, run - k)
                for edge in range(begin, end - (high - low)):
                    left = edge if edge < low else edge + high - low
                    at = position(across, left, j)
                    skip, stop = max(0, -at) * width, min(joined, length - at) * width
                    fill(target + left * depth, 0, run)
                    copy(target + (left * depth + skip), source + (left * step + skip), stop - skip)


@routine
def _scatter(
    x: Floats,
    geometry: Ints,
    channels: int,
    width: int,
    start: int,
    count: int,
    patches: Floats,
    first_row: int,
    last_row: int,
) -> None:
    """The transpose of `_gather`: add patches to `x`, within a range of all its images' rows."""
    down, across = axes(geometry)
    joined = across.size if width == channels and across.dilation == 1 else 1
    depth = down.size * across.size * width
    for line in range(start // across.output, ceil_div(start + count, across.output)):
        image, top = divmod(line, down.output)
        first = line * across.output - start
        for i in range(down.size):
            y = position(down, top, i)
            if not (0 <= y < down.input and first_row <= image * down.input + y <= last_row):
                continue
            row = x + (image * down.input + y) * across.input * channels
            for j in range(0, across.size, joined):
                for left in range(max(0, -first), min(across.output, count - first)):
                    at = position(across, left, j)
                    source = patches + ((first + left) * depth + (i * across.size + j) * width)
                    high = min(joined, across.input - at) * width
                    for k in range(max(0, -at) * width, high, LANES):
                        target, n = row + (at * channels + k), high - k
                        store(target, load(target, n) + load(source + k, n), n)


@task
def _convolve(
    part: Part,
    x: Floats,
    filters: View,
    bias: Floats,
    y: Floats,
    geometry: Ints,
    piece: int,
    groups: int,
    inputs: int,
    outputs: int,
    depth: int,
    positions: int,
    bands: int,
) -> None:
    top, bottom = span(Part(part.number // bands, part.total // bands, y), positions, ROWS)
    left, right = span(Part(part.number % bands, bands, y), outputs, PANEL)
    patches = matrix(part.scratch + GEMM_SCRATCH, depth, 1)
    for start in range(top, bottom, piece):
        count = min(piece, bottom - start)
        for group in range(groups):
            source, column = x + group * inputs, group * outputs + left
            _gather(source, geometry, groups * inputs, inputs, start, count, patches.data)
            weights = corner(
                matrix(filters.data, filters.strides[0], filters.strides[1]), 0, column
            )
            result = corner(matrix(y, groups * outputs, 1), start, column)
            initial = matrix(bias + column, 0, 1) if bias else zero()
            gemm(count, right - left, depth, patches, weights, result, initial, part.scratch)


@task
def _spread(
    part: Part,
    grad: Floats,
    filters: Floats,
    x_grad: Floats,
    geometry: Ints,
    piece: int,
    groups: int,
    inputs: int,
    outputs: int,
    depth: int,
    images: int,
) -> None:
    """Each part owns some rows of `x_grad`, and computes every patch that touches them."""
    down, across = axes(geometry)
    first, stop = span(part, images * down.input, 1)
    channels, last = groups * inputs, stop - 1
    fill(x_grad + first * across.input * channels, 0, (stop - first) * across.input * channels)
    top = ceil_div(first % down.input - position(down, 0, down.size - 1), down.stride)
    top = first // down.input * down.output + min(max(top, 0), down.output)
    bottom = (last % down.input + down.padding) // down.stride + 1
    bottom = last // down.input * down.output + min(max(bottom, 0), down.output)
    patches = matrix(part.scratch + GEMM_SCRATCH, depth, 1)
    for start in range(top * across.output, bottom * across.output, piece):
        count = min(piece, bottom * across.output - start)
        for group in range(groups):
            dy = corner(matrix(grad, groups * outputs, 1), start, group * outputs)
            weights = matrix(filters + group * outputs * depth, depth, 1)
            gemm(count, depth, outputs, dy, weights, patches, zero(), part.scratch)
            target = x_grad + group * inputs
            _scatter(target, geometry, channels, inputs, start, count, patches.data, first, last)


@task
def _correlate(
    part: Part,
    grad: Floats,
    x: Floats,
    sums: Floats,
    geometry: Ints,
    piece: int,
    groups: int,
    inputs: int,
    outputs: int,
    depth: int,
    positions: int,
    bands: int,
    by_tap: bool,
) -> None:
    """Each share of the positions has its own sums: `(O, depth)`, or `(depth, O)` if `by_tap`."""
    share, total = part.number // bands, groups * outputs
    top, bottom = span(Part(share, part.total // bands, x), positions, 1)
    left, right = span(Part(part.number % bands, bands, x), outputs, PANEL)
    patches = matrix(part.scratch + GEMM_SCRATCH, depth, 1)
    own = sums + share * total * depth
    for start in range(top, bottom, piece):
        count = min(piece, bottom - start)
        for group in range(groups):
            source, column = x + group * inputs, group * outputs + left
            _gather(source, geometry, groups * inputs, inputs, start, count, patches.data)
            dy = corner(matrix(grad, total, 1), start, column)
            if by_tap:
                rows, width, a, b = depth, right - left, patches, dy
                result = matrix(own + column, total, 1)
            else:
                rows, width, a, b = right - left, depth, dy, patches
                result = matrix(own + column * depth, depth, 1)
            initial = result if start > top else zero()
            gemm(rows, width, count, transposed(a), b, result, initial, part.scratch)


def _parts(positions: int, outputs: int, depth: int, limit: int) -> int:
    """Beyond one a thread, each part has enough positions to repay its packing of the filters."""
    work = (positions + 16) * (outputs + 16) * (depth + 16) // 32
    return max(parts_for(work, limit), small_parts(work, min(limit, positions // _LEAST_PATCHES)))


def _grid(positions: int, outputs: int, depth: int, groups: int, limit: int) -> tuple[int, int]:
    """Into how many shares to cut the positions, and into how many bands a group's outputs."""
    parts = _parts(positions, groups * outputs, depth, limit)
    fitting = (n for n in range(1, min(parts, -(-outputs // PANEL)) + 1) if parts % n == 0)
    bands = min(fitting, key=lambda n: positions * n / parts + 2 * outputs / n)
    return min(parts // bands, positions), bands


def _piece(positions: int, depth: int) -> int:
    """How many of a part's patches to take at a time."""
    capacity = (SCRATCH - GEMM_SCRATCH) // depth
    if not capacity:
        raise Unsupported
    pieces = max(1, round(positions / min(max(_PIECE // depth, _LEAST_PATCHES), _MOST_PATCHES)))
    pieces = max(pieces, -(-positions // capacity))
    return min(-(-positions // (pieces * ROWS)) * ROWS, capacity)


def convolve(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """The convolution of images with `(O, C / groups, *window.size)`."""
    geometry, y = geometry_of(window), empty((len(x), *window.output, len(weight)))
    positions, outputs, depth = y.size // len(weight), len(weight) // groups, weight[0].size
    shares, bands = _grid(positions, outputs, depth, groups, y.size)
    filters = pixels(weight).reshape(-1, depth).T
    if len(weight) <= PANEL:
        filters = row_major(filters)  # which `gemm` need not pack
    sizes = (
        _piece(-(-positions // shares), depth),
        groups,
        weight.shape[1],
        outputs,
        depth,
        positions,
        bands,
    )
    _convolve(shares * bands, x, filters, bias, y, geometry, *sizes)
    return y


def input_grad(grad: Array, weight: Array, window: Window, groups: int) -> Array:
    """The gradient of `convolve` for its images."""
    geometry, inputs, depth = geometry_of(window), weight.shape[1], weight[0].size
    x_grad = empty((len(grad), *window.input, groups * inputs))
    positions = grad.size // len(weight)
    parts = _parts(positions, len(weight), depth, len(grad) * prod(window.input[:-1]))
    sizes = (
        _piece(-(-positions // parts), depth),
        groups,
        inputs,
        len(weight) // groups,
        depth,
        len(grad),
    )
    _spread(parts, grad, pixels(weight), x_grad, geometry, *sizes)
    return x_grad


def weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The gradient of `convolve` for its weight, in row-major order."""
    geometry, total, inputs = geometry_of(window), grad.shape[-1], x.shape[-1] // groups
    positions, outputs, depth = grad.size // total, total // groups, inputs * prod(window.size)
    limit = max(parts_for(grad.size * depth), _MOST_SUMS // (total * depth))
    shares, bands = _grid(positions, outputs, depth, groups, limit)
    by_tap = depth % LANES != 0 and depth < 4 * PANEL and outputs >= LANES  # fills the vectors
    sums = empty((shares, total * depth))
    sizes = _piece(-(-positions // shares), depth), groups, inputs, outputs, depth, positions, bands
    _correlate(shares * bands, grad, x, sums, geometry, *sizes, by_tap)
    sums = column_sums(sums) if shares > 1 else sums
    filters = sums.reshape(depth, total).T if by_tap else sums
    return row_major(channels_first(filters.reshape(total, *window.size, inputs)))
