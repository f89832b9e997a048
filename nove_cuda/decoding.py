"""Attention of one new token. It is one launch that copies no keys, and needs no cuDNN plan."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import as_dtype
from nove.kernels import decoding as portable
from nove_cuda.launch import VECTOR_BYTES, Unsupported, lanes, launch, stand_in, tickets
from nove_cuda.layout import empty, row_major
from nove_cuda.operands import MULTIPROCESSORS, broadcast_steps, by_head

DEEPEST = 256
"""The most features in a head."""

_THREADS = 256
_SEQUENCES = 32  # in one launch, whose parameters hold their `Cache`
_CACHE = struct.Struct("qqqii")
_LEAST_PIECE, _MOST_PIECES = 128, 64  # keys for a block, and blocks for a head


@lru_cache(256)
def _variant(name: str, sharing: int, depth: int, vector: int) -> tuple[str, int]:
    """A kernel's name with its macros, and how many heads a block takes."""
    together = next(count for count in (4, 3, 2, 1) if sharing % count == 0)
    return f"decoding.{name} DEPTH={depth} HEADS={together} LANES={vector}", together


def _attend(name: str, vector: int, out: Array, groups: int, longest: int, *args: Any) -> None:
    """Fill `(sequences, heads, depth)`. A head's keys are split until there are enough blocks."""
    sequences, heads, depth = out.shape
    name, together = _variant(name, heads // groups, depth, vector)
    blocks = sequences * heads // together
    pieces = max(1, min(longest // _LEAST_PIECE, 4 * MULTIPROCESSORS // blocks, _MOST_PIECES))
    partials = empty(out, (sequences * heads * pieces, depth + 2), FLOAT32) if pieces > 1 else None
    shared = partials, tickets()
    launch(name, out, (blocks, pieces), _THREADS, out, *shared, heads, heads // groups, *args)


def _tokens(x: Array) -> tuple[Array, int, int]:
    """`(sequences, heads, depth)` with dense features, and its other strides in elements."""
    size = x.itemsize
    if x.strides[2] != size:
        x = row_major(x)
    return x, x.strides[0] // size * (len(x) > 1), x.strides[1] // size


@stand_in(portable.attend_next, operands=5)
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
    dtype, depth, caches, seen, addresses = query.dtype, query.shape[2], [], [], 0
    if depth > DEEPEST:
        raise Unsupported
    for k, v, length in zip(keys, values, lengths.tolist(), strict=True):
        if not (k.flags.c_contiguous and v.flags.c_contiguous and k.dtype == v.dtype == dtype):
            raise Unsupported
        seen.append(min(length + 1, window) if window > 0 else length + 1)
        first = length + 1 - seen[-1]
        caches.append(_CACHE.pack(k.data.ptr, v.data.ptr, k.shape[2], first, length))
        addresses |= k.data.ptr | v.data.ptr
    (query, a, b), (key, c, d), (value, e, f) = _tokens(query), _tokens(key), _tokens(value)
    vector = lanes(depth | a | b | c | d | e | f, query, key, value)
    out, vector = empty(query), 1 if addresses % VECTOR_BYTES else vector
    for start in range(0, len(caches), _SEQUENCES):
        part, skip = slice(start, start + _SEQUENCES), start * query.itemsize
        own = out[part] if len(caches) > _SEQUENCES else out
        _attend(
            "attend_next", vector, own, key.shape[1], max(seen[part]), float(scale),
            query.data.ptr + skip * a, a, b, key.data.ptr + skip * c, c, d,
            value.data.ptr + skip * e, e, f, b"".join(caches[part]),
        )  # fmt: skip
    return out


def attend_one(
    query: Array, key: Array, value: Array, mask: Array | None, length: int, scale: float
) -> tuple[Array, Array]:
    """The `attention` kernel's results for a single query, which sees the first `length` keys."""
    batch, heads, _, depth = query.shape
    query, a, b, _ = by_head(query)
    key, c, d, e = by_head(key)
    value, f, g, h = by_head(value)
    vector = lanes(depth | a | b | c | d | e | f | g | h, query, key, value)
    mask = as_dtype(mask, FLOAT32)
    i, j, _, k = [0] * 4 if mask is None else broadcast_steps(mask)
    out = empty(query, (batch, heads, depth))
    statistics = empty(query, (batch, heads, 1, 2), FLOAT32)
    inputs = statistics, length, query, a, b, key, c, d, e, value, f, g, h, mask, i, j, k
    _attend("attend_one", vector, out, key.shape[1], length, float(scale), *inputs)
    return out[:, :, None], statistics


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Two sequences, one of them long enough to be split."""
    new = draw(2, 4, 16), draw(2, 2, 16), draw(2, 2, 16)
    keys, values = ([draw(1, 2, room, 16) for room in (8, 300)] for _ in range(2))
    return {"attend_next": (*new, keys, values, np.array([5, 270]), 0.3, 260)}
