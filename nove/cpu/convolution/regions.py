"""A sliding window as boxes of positions that all have the same taps inside the image.

The interior is one such region, and each edge and corner another. So padding is never stored or
read, and compiled code tests no bounds. A transposed window, which gathers for each input position
from the outputs that read it, also has regions for each phase of the stride.

A region is two boxes, of positions and of taps. Each element of a box has two offsets: one into
the source, and one into the target for a position, or into the filters for a tap.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import gcd, prod
from typing import NamedTuple, TypeAlias

import numpy as np

from nove.backend.dtypes import Array
from nove.backend.recorder import table
from nove.cpu.convolution.windows import Axis, check_range
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import I64, Builder, Floats, Ints, inline, nothing, primitive
from nove.cpu.jit.tasks import Part, Unsupported, span
from nove.kernels.windows import Window

Step: TypeAlias = tuple[int, int, int]
"""An axis of a box: its length, and the stride of each of the two offsets."""

_AXES = 4
BOX = 3 + 3 * _AXES
"""The words of a box: its size and first two offsets, and then its steps, going outwards."""

MOST_LISTED = 1024
"""The elements of a box whose offsets fit in one of the `tables`."""

_TABLE = MOST_LISTED + 24  # words, which spreads the tables over the cache's sets
TABLES = 10 * _TABLE
"""The floats of scratch memory that the `tables` take."""


class _Segment(NamedTuple):
    """Along one axis, `targets[i]` takes `sources[i] + shifts[k]` through `taps[k]`."""

    targets: range
    sources: range
    taps: range
    shifts: range


def _segments(whole: _Segment, limit: int) -> Iterator[_Segment]:
    """Cut wherever a tap enters or leaves `range(limit)`, and keep the taps that are inside."""
    targets, sources, taps, shifts = whole
    cuts = {bisect_left(sources, edge - shift) for shift in shifts for edge in (0, limit)}
    for start, stop in pairwise(sorted({0, len(targets), *cuts})):
        inside = slice(*(bisect_left(shifts, edge - sources[start]) for edge in (0, limit)))
        yield _Segment(targets[start:stop], sources[start:stop], taps[inside], shifts[inside])


def _forward(axis: Axis) -> Iterator[_Segment]:
    size, stride, padding, dilation, source, target = axis
    shifts = range(-padding, size * dilation - padding, dilation)
    whole = _Segment(range(target), range(0, target * stride, stride), range(size), shifts)
    return _segments(whole, source)


def _backward(axis: Axis) -> Iterator[_Segment]:
    size, stride, padding, dilation, target, source = axis
    common = gcd(stride, dilation)
    last_taps = {(tap * dilation - padding) % stride: tap for tap in range(size)}
    for phase in range(min(stride, target)):
        targets, last = range(phase, target, stride), last_taps.get(phase, -1)
        taps, gap = range(last, -1, -stride // common), dilation // common
        shift = (phase + padding - last * dilation) // stride
        shifts = range(shift, shift + len(taps) * gap, gap)
        yield from _segments(_Segment(targets, range(len(targets)), taps, shifts), source)


def _box(
    outer: Sequence[Step], ranges: Sequence[Sequence[int]], inner: Sequence[Step]
) -> list[int]:
    """From steps going inwards. Each of `ranges` is a step, and then its two first offsets."""
    words = [1, sum(each[3] for each in ranges), sum(each[4] for each in ranges)]
    for length, first, second, *_ in reversed([*outer, *ranges, *inner]):
        words[0] *= length
        if len(words) > 3 and (first, second) == (words[-3] * words[-2], words[-3] * words[-1]):
            words[-3] *= length
        elif length != 1:
            words += length, first, second
    return words + [1] * (BOX - len(words))


def _scaled(first: range, first_unit: int, second: range, second_unit: int) -> tuple[int, ...]:
    steps = first.step * first_unit, second.step * second_unit
    return len(first), *steps, first.start * first_unit, second.start * second_unit


def regions_of(
    window: Window, transposed: bool, images: int, units: tuple[int, int, int], channels: Step
) -> Array:
    """`(regions, 2, BOX)`, for channels-last images.

    `units` are the strides of a source pixel, a target pixel and a tap. `channels` is the
    innermost axis of the taps.
    """
    check_range(window)
    if len(window.size) >= _AXES:
        raise Unsupported
    sizes = (window.output, window.input) if transposed else (window.input, window.output)
    per_axis = []
    for at, axis in enumerate(zip(*window, strict=True)):
        source, target, tap = (
            unit * prod(size[at + 1 :])
            for unit, size in zip(units, (*sizes, window.size), strict=True)
        )
        per_axis.append(
            [
                (_scaled(sources, source, targets, target), _scaled(shifts, source, taps, tap))
                for targets, sources, taps, shifts in (_backward if transposed else _forward)(
                    Axis(*axis)
                )
            ]
        )
    batch = images, units[0] * prod(sizes[0]), units[1] * prod(sizes[1])
    boxes = (zip(*region, strict=True) for region in product(*per_axis))
    words = [(_box([batch], places, []), _box([], taps, [channels])) for places, taps in boxes]
    return table(words, np.int64)


def blocks_for(regions: Array, most: int) -> int:
    """How many blocks leave each with at most so many positions of any region."""
    return -(-int(regions[:, 0, 0].max()) // most)


@primitive
def _as_words(builder: Builder, memory: Floats) -> Ints:
    return builder.bitcast(memory, I64.as_pointer())


@inline
def tables(part: Part) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """Scratch memory for the two offsets of positions, the two of taps, and a spare list."""
    words = _as_words(part.scratch)
    return words, words + _TABLE, words + 2 * _TABLE, words + 3 * _TABLE, words + 4 * _TABLE


@routine
def list_offsets(box: Ints, start: int, count: int, firsts: Ints, seconds: Ints) -> None:
    """Write the two offsets of `count` elements of a box."""
    done = 0
    while done < count:
        rest, first, second, word = start + done, box[1], box[2], 3
        run = min(box[3] - rest % box[3], count - done)
        while rest:
            outer = rest // box[word]
            first += (rest - outer * box[word]) * box[word + 1]
            second += (rest - outer * box[word]) * box[word + 2]
            rest, word = outer, word + 3
        first_step, second_step = box[4], box[5]
        for i in range(run):
            firsts[done + i], seconds[done + i] = first + i * first_step, second + i * second_step
        done += run


@inline
def list_block(
    regions: Ints, region: int, block: int, blocks: int, unit: int, sources: Ints, targets: Ints
) -> int:
    """List a block's share of a region's positions, cut at multiples of `unit`. Gives their number.

    A block takes the same fraction of each region, so that its reads lie close together. Regions
    that are too small to cut are dealt out in turn.
    """
    box = regions + 2 * BOX * region
    turn = (block + region) % blocks if box[0] <= 2 * unit else block
    start, stop = span(Part(turn, blocks, nothing()), box[0], unit)
    list_offsets(box, start, stop - start, sources, targets)
    return stop - start


@inline
def taps_of(regions: Ints, region: int) -> Ints:
    """A region's box of taps."""
    return regions + (2 * region + 1) * BOX
