"""Any convolution as a direct sum over the `regions` of its window, without copying patches.

Images are row-major `(N, *size, C)`. The target's channels are cut into panels, each of which is
as wide as a tile, lies in one group, and has its filters together in memory. The transposed
convolution and the filters' gradient are the same sum with other offsets.
"""

from collections.abc import Callable
from functools import lru_cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.recorder import flag, table
from nove.backend.threads import get_num_threads
from nove.cpu.convolution.direct_tiles import DENSE, DEPTHWISE, DOTS, ROWS, VECTORS, tiles_of
from nove.cpu.convolution.regions import (
    TABLES,
    blocks_for,
    list_block,
    list_offsets,
    regions_of,
    tables,
    taps_of,
)
from nove.cpu.convolution.windows import small_parts
from nove.cpu.jit.language import Floats, Ints, ceil_div, inline, matrix, nothing
from nove.cpu.jit.memory import empty
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, task
from nove.cpu.jit.vector import copy, fill, sum_of
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.cpu.matmul.gemm import copy_matrix
from nove.kernels.elementwise import assign
from nove.kernels.reduction import fold
from nove.kernels.windows import Window, channels_first, padded

_PANEL = VECTORS * LANES
_BLOCK = 32 * ROWS  # positions of one region at a time
_RUN = 8 * ROWS  # the least positions that repay adding a tile to the filters' gradient
_DEPTH = 96 * ROWS  # taps times channels at a time
_BAND = 1 << 16  # floats of filters that stay in the second-level cache while all blocks pass
_WORTH_COPYING = 16 * ROWS  # taps times channels, which all read one panel of a gradient


@inline
def _gather(count: int, width: int, y: Floats, rows: Ints, copies: Floats, offsets: Ints) -> None:
    """Bring a panel's rows together, since far apart they would share the cache's sets."""
    for i in range(count):
        offsets[i] = i * _PANEL
        copy(copies + i * _PANEL, y + rows[i], width)


def _task_of(tiles: Callable[..., None]) -> Callable[..., None]:
    @task
    def run(
        part: Part,
        source: Floats,
        filters: Floats,
        bias: Floats,
        target: Floats,
        regions: Ints,
        panels: Ints,
        region_count: int,
        panel_count: int,
        gap: int,
        bands: int,
        across: int,
        blocks: int,
        for_filters: bool,
    ) -> None:
        """The parts are a grid of shares of the blocks by `across` shares of the bands of panels.

        `for_filters` reads `target` and writes `filters`, a set for each share of blocks.
        """
        sources, targets, shifts, weights, spare = tables(part)
        share = Part(part.number // across, part.total // across, source)
        first_block, last_block = span(share, blocks, 1)
        first_band, last_band = span(Part(part.number % across, across, source), bands, 1)
        own = filters + (share.number * panel_count * gap if for_filters else 0)
        unit = _RUN if for_filters else ROWS
        for band in range(first_band, last_band):
            left, right = span(Part(band, bands, source), panel_count, 1)
            if for_filters:
                fill(own + left * gap, 0, (right - left) * gap)
            for job in range(first_block * region_count, last_block * region_count):
                block, region = divmod(job, region_count)
                count = list_block(regions, region, block, blocks, unit, sources, targets)
                taps = taps_of(regions, region)
                for k in range(0, max(taps[0], 1) if count else 0, _DEPTH):
                    depth = min(_DEPTH, taps[0] - k)
                    list_offsets(taps, k, depth, shifts, weights)
                    for panel in range(4 * left, 4 * right, 4):
                        width, column = panels[panel], panels[panel + 2]
                        x, y, w = (
                            source + panels[panel + 1],
                            target + column,
                            own + panels[panel + 3],
                        )
                        start = bias + column if bias and k == 0 else nothing()
                        rows = targets
                        if for_filters and depth >= _WORTH_COPYING and panel_count > 1:
                            _gather(count, width, y, targets, part.scratch + TABLES, spare)
                            y, rows = part.scratch + TABLES, spare
                        # fmt: off
                        if for_filters:
                            tiles(depth, width, count, x, shifts, sources,
                                  y, rows, gap, w, weights, start, True)
                        else:
                            tiles(count, width, depth, x, sources, shifts,
                                  w, weights, gap, y, rows, start, k > 0)
                        # fmt: on

    return run


_TASKS = {kind: _task_of(tiles_of(kind)) for kind in (DENSE, DEPTHWISE, DOTS)}


@task
def _pack(
    part: Part,
    weight: Floats,
    filters: Floats,
    spoilt: Floats,
    groups: int,
    inputs: int,
    outputs: int,
    taps: int,
    width: int,
    step: int,
    transposed: bool,
) -> None:
    """Make `(panels, taps, inputs, width)`, from `step` inputs of a panel at a time."""
    panels, pieces, stage = ceil_div(outputs, width), ceil_div(inputs, step), part.scratch
    start, stop = span(part, groups * panels * pieces, 1)
    for job in range(start, stop):
        panel, top = job // pieces, job % pieces * step
        group, left = panel // panels, panel % panels * width
        rows, columns = min(step, inputs - top), min(width, outputs - left)
        # The weight's first axis becomes the last of the stage, after its second and the taps.
        if transposed:
            at, line, inner = (group * inputs + top) * outputs + left, outputs * taps, rows
            row, column = 1, taps * inner
        else:
            at, line, inner = (group * outputs + left) * inputs + top, inputs * taps, columns
            row, column = taps * inner, 1
        size = rows * columns * taps
        copy_matrix(size // inner, inner, matrix(weight + at * taps, 1, line), stage, inner)
        if not abs(sum_of(stage, size)) < inf:
            spoilt[0] = 1
        for tap in range(taps):
            target = filters + ((panel * taps + tap) * inputs + top) * width
            copy_matrix(rows, columns, matrix(stage + tap * inner, row, column), target, width)


class _Plan(NamedTuple):
    kind: str
    parts: int
    arguments: tuple[Array | int, ...]
    """Those of the task, from `regions` on."""
    groups: int
    inputs: int
    outputs: int
    """For one group. A depthwise convolution counts as one group with one input."""
    width: int
    """Of a panel's filters in memory."""
    panels: int
    shares: int


def _grid(
    positions: int, blocks: int, panels: int, size: int, work: int, for_filters: bool
) -> tuple[int, int, int, int]:
    """The numbers of bands, of shares of bands, of blocks and of shares of blocks.

    A panel has `size` floats of filters. Threads split the panels if they outweigh the images, or
    if their gradient is too large for each thread to have one.
    """
    bands, threads = -(-panels // max(1, _BAND // size)), parts_for(work)
    across = 1
    if panels * size > (_BAND if for_filters else 16 * positions) or positions < threads * _RUN:
        across = max(n for n in range(1, threads + 1) if threads % n == 0 and panels % n == 0)
    bands, shares = min(panels, -(-bands // across) * across), threads // across
    if not for_filters or panels * size <= _BAND // 4:
        shares = max(shares, small_parts(work, blocks * across) // across)
    shares = min(shares, -(-positions // ROWS))
    return bands, across, -(-blocks // shares) * shares, shares


@lru_cache(maxsize=512)
def _plan(
    window: Window,
    transposed: bool,
    images: int,
    channels: tuple[int, int],
    groups: int,
    task: str,
    threads: int,
) -> _Plan:
    """`channels` are the source's and the target's. `task` is "images", "filters" or "sums"."""
    inputs, outputs, taps = channels[0] // groups, channels[1] // groups, prod(window.size)
    kind, for_filters = DENSE, task == "filters"
    if inputs == outputs == 1 and (groups > 1 or task == "sums"):
        kind, groups, outputs = DEPTHWISE, 1, groups
    elif outputs <= LANES // 2 and inputs % LANES == 0 and not for_filters:
        kind = DOTS
    width = VECTORS if kind == DOTS else min(_PANEL, -(-outputs // LANES) * LANES)
    gap = size = taps * inputs * width
    if kind == DOTS:  # the filters are (outputs, taps, inputs)
        gap, tap, inner = taps * inputs, inputs, (inputs // LANES, LANES, LANES)
    elif for_filters:  # a panel is (inputs, taps, width), as the weight has it
        tap, inner = width, (inputs, 1, taps * width)
    else:
        tap, inner = 0 if task == "sums" else inputs * width, (inputs, 1, width)
    regions = regions_of(window, transposed, images, (*channels, tap), inner)
    panels: list[tuple[int, ...]] = []
    for group in range(groups):
        for left in range(0, outputs, width):
            column, source = group * outputs + left, left if kind == DEPTHWISE else group * inputs
            filters = column * gap if kind == DOTS else 0 if task == "sums" else len(panels) * gap
            panels.append((min(width, outputs - left), source, column, filters))
    positions = images * prod(window.input if transposed else window.output)
    products = images * prod(window.output) * len(panels) * size
    work = products // (4 if kind == DEPTHWISE else 32) + positions * channels[1]
    blocks = blocks_for(regions, _BLOCK)
    bands, across, blocks, shares = _grid(positions, blocks, len(panels), size, work, for_filters)
    counts = len(regions), len(panels), gap, bands, across, blocks, for_filters
    arguments = regions, table(panels, np.int64), *counts
    return _Plan(
        kind, shares * across, arguments, groups, inputs, outputs, width, len(panels), shares
    )


def _nan_unless_finite(m: Any, total: Array, count: int) -> Array:
    return abs(total * 0)


def _is_finite(x: Array) -> bool:
    """It may also say no if the sum overflows."""
    total = fold(x, tuple(range(x.ndim)), False, "add", _nan_unless_finite)
    assign(spoilt := flag(FLOAT32), total[...])
    return not spoilt[0]


def _packed(weight: Array, plan: _Plan, transposed: bool) -> tuple[Array, bool]:
    """The filters as the plan reads them, and whether they are all finite."""
    taps = prod(weight.shape[2:])
    if plan.kind == DOTS:
        grouped = weight.reshape(plan.groups, -1, weight.shape[1], taps)
        order = (0, 2, 3, 1) if transposed else (0, 1, 3, 2)
        return row_major(grouped.transpose(order)), _is_finite(weight)
    step = min(LANES, SCRATCH // (plan.width * taps))
    if not step:
        raise Unsupported
    filters, spoilt = empty((plan.panels, taps, plan.inputs, plan.width)), flag(FLOAT32)
    sizes = plan.groups, plan.inputs, plan.outputs, taps, plan.width, step
    turned = transposed and plan.kind == DENSE
    _pack(parts_for(2 * weight.size), row_major(weight), filters, spoilt, *sizes, turned)
    return filters, not spoilt[0]


def _with_padding(x: Array, window: Window) -> tuple[Array, Window]:
    """The padding as zeros in memory, for when a product with it would be NaN."""
    x = padded(channels_first(x), window, 0)
    return x, window._replace(padding=(0,) * len(window.size), input=x.shape[1:-1])


def convolve(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int, transposed: bool
) -> Array:
    """The convolution of images with `(O, C / groups, *window.size)`, or its transpose."""
    channels = x.shape[-1], weight.shape[1] * groups if transposed else len(weight)
    options = len(x), channels, groups, "images", get_num_threads()
    plan = _plan(window, transposed, *options)
    filters, finite = _packed(weight, plan, transposed)
    if not (finite or transposed):
        x, window = _with_padding(x, window)
        plan = _plan(window, transposed, *options)
    y = empty((len(x), *(window.input if transposed else window.output), channels[1]))
    _TASKS[plan.kind](plan.parts, x, filters, bias, y, *plan.arguments)
    return y


def window_sums(x: Array, window: Window, scale: float, transposed: bool) -> Array:
    """A depthwise convolution, or its transpose, whose every weight is `scale`."""
    channels = x.shape[-1]
    plan = _plan(window, transposed, len(x), (channels,) * 2, channels, "sums", get_num_threads())
    y = empty((len(x), *(window.input if transposed else window.output), channels))
    _TASKS[DEPTHWISE](plan.parts, x, table([scale] * _PANEL, FLOAT32), None, y, *plan.arguments)
    return y


def _filled(channels: int) -> float:
    """The share of the lanes that so many channels use."""
    return channels / (-(-channels // LANES) * LANES)


def _correlated(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """Padding is left out. The lanes hold the outputs, or the inputs if they fill many more."""
    inputs, outputs = x.shape[-1] // groups, grad.shape[-1] // groups
    transposed = _filled(inputs) > 1.5 * _filled(outputs)
    source, target = (grad, x) if transposed else (x, grad)
    channels = source.shape[-1], target.shape[-1]
    plan = _plan(window, transposed, len(x), channels, groups, "filters", get_num_threads())
    depth = plan.inputs * prod(window.size)
    sums = empty((plan.shares, plan.panels * depth * plan.width))
    _TASKS[plan.kind](plan.parts, source, sums, None, target, *plan.arguments)
    sums = (column_sums(sums) if plan.shares > 1 else sums).reshape(-1, depth, plan.width)
    filters = row_major(sums[..., : plan.outputs].swapaxes(1, 2))
    if transposed or filters.size > plan.groups * plan.outputs * depth:
        filters = filters.reshape(plan.groups, -1, plan.inputs, depth // plan.inputs)
        filters = filters[:, : plan.outputs]
        filters = row_major(filters.swapaxes(1, 2) if transposed else filters)
    return filters.reshape(groups * outputs, inputs, *window.size)


@lru_cache(maxsize=512)
def _reads_only_padding(window: Window) -> bool:
    """Whether some window may lie wholly in the padding."""
    return any(
        p > (k - 1) * d or (out - 1) * s - p >= n or d > n
        for k, s, p, d, n, out in zip(*window, strict=True)
    )


def weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The gradient of `convolve` for its weight, in row-major order."""
    result = _correlated(grad, x, window, groups)
    if _is_finite(grad if _reads_only_padding(window) else result):
        return result
    return _correlated(grad, *_with_padding(x, window), groups)
