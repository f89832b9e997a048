"""Attention of single new tokens. Lengths are read as it runs, so a replay can repeat it."""

from math import nan

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, Ints, View, inline, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.pool import SCRATCH
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import (
    Arrays,
    Part,
    Unsupported,
    array_at,
    parts_for,
    size_at,
    span,
    stand_in,
    task,
)
from nove.cpu.jit.vector import copy, fill, load, store
from nove.cpu.layout import unit_stride
from nove.cpu.matmul.gemm import GEMM_SCRATCH, gemm, zero
from nove.cpu.softmax import softmax_row
from nove.kernels import decoding as portable

_MOST_KEYS = SCRATCH - GEMM_SCRATCH  # the scores lie in scratch memory


@inline
def _head(x: View, sequence: int, head: int) -> Floats:
    return x.data + (sequence * x.strides[0] + head * x.strides[1])


@inline
def _kept(caches: Arrays, sequence: int, group: int, groups: int) -> Floats:
    return array_at(caches, sequence) + size_at(caches, sequence) // groups * group


@inline
def _has_capacity(caches: Arrays, sequence: int, end: int, token_size: int) -> bool:
    return 0 <= end < size_at(caches, sequence) // token_size


@task
def _append(part: Part, key: View, value: View, keys: Arrays, values: Arrays, ends: Ints) -> None:
    sequences, groups, width = key.shape[:3]
    for i in range(sequences):
        for g in range(groups if _has_capacity(keys, i, ends[i], groups * width) else 0):
            copy(_kept(keys, i, g, groups) + ends[i] * width, _head(key, i, g), width)
            copy(_kept(values, i, g, groups) + ends[i] * width, _head(value, i, g), width)


@task
def _attend(
    part: Part,
    query: View,
    keys: Arrays,
    values: Arrays,
    ends: Ints,
    groups: int,
    reach: int,
    scale: float,
    out: Floats,
) -> None:
    sequences, heads, width = query.shape[:3]
    scores, scratch = part.scratch + GEMM_SCRATCH, part.scratch
    start, stop = span(part, sequences * heads, 1)
    for index in range(start, stop):
        i, g = index // heads, index % heads // (heads // groups)
        if not _has_capacity(keys, i, ends[i], groups * width):
            fill(out + index * width, nan, width)
            continue
        count, own = min(ends[i] + 1, reach), matrix(_head(query, i, index % heads), width, 1)
        weights, result = matrix(scores, count, 1), matrix(out + index * width, width, 1)
        skipped = (ends[i] + 1 - count) * width
        seen = matrix(_kept(keys, i, g, groups) + skipped, 1, width)
        gemm(1, count, width, own, seen, weights, zero(), scratch)
        for t in range(0, count, LANES):
            store(scores + t, load(scores + t, count - t) * scale, count - t)
        softmax_row(scores, scores, count)
        mixed = matrix(_kept(values, i, g, groups) + skipped, width, 1)
        gemm(1, width, count, weights, mixed, result, zero(), scratch)


@stand_in(portable.attend_next)
def _attend_next(
    query: Array,
    key: Array,
    value: Array,
    keys: list[Array],
    values: list[Array],
    lengths: Array,
    scale: float,
    window: int = 0,
) -> Array:
    capacity = max(each.shape[2] for each in keys)
    reach = min(window, capacity) if window > 0 else capacity
    if reach > _MOST_KEYS:
        raise Unsupported
    (sequences, heads, _), out = query.shape, empty(query.shape)
    kept = tuple(keys), tuple(values), lengths
    # Appending twice does no harm, so the second task may still decline.
    _append(1, unit_stride(key), unit_stride(value), *kept)
    threads = parts_for(query.size * reach, sequences * heads)
    parts = threads if threads == 1 else min(4 * threads, sequences * heads)
    _attend(parts, unit_stride(query), *kept, key.shape[1], reach, scale, out)
    return out
