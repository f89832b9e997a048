"""Attention: cuDNN's fused kernels in float16 and bfloat16, and nove's own for a single query.

A plan takes cuDNN a long time to build, and holds for one pair of lengths. So masked and causal
attention, which text of any length has, is padded with zeros to one of a few lengths.

cuDNN's dropout is not the portable kernel's. With dropout, the two passes and `attention_dropout`
therefore all run here, or none does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, INT64, Array, NumpyDType
from nove.backend.table import as_dtype
from nove.kernels import attention as portable
from nove.kernels.elementwise import contiguous
from nove_cuda import graphs
from nove_cuda.decoding import DEEPEST, attend_one
from nove_cuda.graphs import Graph, Slot
from nove_cuda.launch import (
    THREADS,
    VECTOR_BYTES,
    Unsupported,
    key_argument,
    launch,
    launch_each,
    stand_in,
)
from nove_cuda.layout import empty, floats
from nove_cuda.operands import broadcast_steps

Shape: TypeAlias = tuple[int, ...]

_BY_TOKEN = 0, 2, 1, 3  # how a projection leaves its heads, and how the next one wants them
_BY_HEAD = 0, 1, 2, 3
_NUMBER = Slot((1, 1, 1, 1), (1, 1, 1, 1), INT64)
_TILE = 64  # tokens


class _Graphs(NamedTuple):
    """Both passes, and the numbers of queries and keys that they are for."""

    forward: Graph
    backward: Graph
    queries: int
    keys: int


def _bucket(length: int) -> int:
    """The length rounded up to whole tiles, or by at most an eighth where that is more."""
    return length + -length % max(_TILE, 1 << max(length.bit_length() - 4, 0))


@lru_cache(graphs.MOST_PLANS)
def _steps(shape: Shape, strides: Shape) -> Shape | None:
    """Half-precision strides in elements, if cuDNN can follow them."""
    axes = [*zip(shape[:3], strides[:3], strict=True)]
    if strides[3] != 2 or any(n > 1 and (step <= 0 or step % VECTOR_BYTES) for n, step in axes):
        return None
    # cuDNN reads the stride of an axis of length 1 too, where an array's own may be anything.
    span = max(n * step if n > 1 else 2 * shape[3] for n, step in axes)
    return *[(step if n > 1 else span) // 2 for n, step in axes], 1


def _form(x: Array, tokens: int) -> tuple[Shape, Shape | None]:
    """The shape in which cuDNN gets `x` with this many tokens, and its strides if it is no copy."""
    shape = x.shape
    if shape[2] == tokens and not x.data.ptr % VECTOR_BYTES:
        return shape, _steps(shape, x.strides)
    return (shape[0], shape[1], tokens, shape[3]), None


@lru_cache(graphs.MOST_PLANS)
def _define(
    dtype: NumpyDType, mask: Shape | None, causal: bool, scale: float, p: float, *forms: Any
) -> _Graphs:
    """`mask` is the mask's first two sizes, and `forms` are those of q, k and v."""
    inputs = [
        Slot(shape, steps, dtype) if steps else Slot.dense(shape, _BY_TOKEN, dtype)
        for shape, steps in forms
    ]
    rows, keys = inputs[0].shape[:3], inputs[1].shape[2]
    out = Slot.dense((*rows, inputs[2].shape[3]), _BY_TOKEN, dtype)
    log_sums = Slot.dense((*rows, 1), _BY_HEAD, FLOAT32)
    bias = None if mask is None else Slot.dense((*mask, rows[2], keys), _BY_HEAD, dtype)
    extras = bias, *[_NUMBER if p else None] * 2

    def options(bias: Any, seed: Any, offset: Any) -> dict[str, Any]:
        dropout = (p, seed, offset) if p else None
        return {"attn_scale": scale, "use_causal_mask": causal, "bias": bias, "dropout": dropout}

    def forward(graph: Any, q: Any, k: Any, v: Any, *extras: Any) -> Any:
        return graph.sdpa(q=q, k=k, v=v, generate_stats=True, **options(*extras))

    def backward(graph: Any, *tensors: Any) -> Any:
        named = dict(zip(("q", "k", "v", "o", "dO", "stats"), tensors, strict=False))
        return graph.sdpa_backward(
            **named, use_deterministic_algorithm=True, **options(*tensors[6:])
        )

    grads = [Slot.dense(x.shape, _BY_TOKEN, dtype) for x in inputs]
    return _Graphs(
        Graph("attention", forward, [*inputs, *extras], [out, log_sums]),
        Graph("attention", backward, [*inputs, out, out, log_sums, *extras], grads),
        rows[2],
        keys,
    )


def _graphs(
    query: Array, key: Array, value: Array, mask: Array | None, causal: bool, scale: float, p: float
) -> _Graphs:
    """The graphs for these arguments. With dropout, the backward one is known to have a plan."""
    (_, _, queries, depth), (_, _, keys, width) = query.shape, value.shape
    if query.itemsize != 2 or (depth | width) % 8 or max(depth, width) > DEEPEST:
        raise Unsupported
    if queries == 1 and not (p and mask is not None):  # only padded, as for a classifier's token
        raise Unsupported
    if max(query.size, key.size, value.size) >> 31:  # `copy_tokens` divides in 32 bits
        raise Unsupported
    if mask is not None or (causal and queries <= keys):  # either hides the keys that are added
        queries, keys = _bucket(queries), _bucket(keys)
    forms = _form(query, queries), _form(key, keys), _form(value, keys)
    leading = None if mask is None else mask.shape[:2]
    found = _define(query.dtype, leading, bool(causal), float(scale), float(p), *forms)
    if p:
        graphs.plan(found.backward)
    return found


def _copied(x: Array, tokens: int) -> Array:
    """`(B, H, L, D)` cut or padded to a number of tokens, as a new `(B, tokens, H, D)`."""
    if x.data.ptr % VECTOR_BYTES or _steps(x.shape, x.strides) is None:
        x = contiguous(x)
    (batch, heads, length, width), strides = x.shape, _steps(x.shape, x.strides)
    assert strides is not None
    out = empty(x, (batch, tokens, heads, width))
    sizes = out.size // 8, tokens, heads, width, length
    launch_each("attention.copy_tokens", x, sizes[0], out, *sizes, x, *strides[:3])
    return out


@lru_cache(graphs.MOST_PLANS)
def _fills(slot: Slot, shape: Shape, strides: Shape) -> bool:
    axes = zip(shape, strides, slot.strides, strict=True)
    return shape == slot.shape and all(n == 1 or own == 2 * step for n, own, step in axes)


def _fitted(x: Array, slot: Slot | None) -> Array:
    """`x`, or a copy of it, whose memory is as a slot says."""
    assert slot is not None
    is_aligned = not x.data.ptr % VECTOR_BYTES
    return x if is_aligned and _fills(slot, x.shape, x.strides) else _copied(x, slot.shape[2])


def _bias(
    like: Array, found: _Graphs, keys: int, mask: Array, causal: bool, *seeding: Any
) -> tuple[Array, tuple[Array, int, int]]:
    """cuDNN's bias for the queries `like`, and its rows' shifts with their two strides."""
    (batch, heads), queries = mask.shape[:2], found.queries
    rows = batch * heads * queries
    bias, shifts = empty(like, (rows, found.keys)), empty(like, (rows,), FLOAT32)
    sizes = rows, heads, queries, found.keys, like.shape[2], keys, bool(causal)
    mask = mask if mask.dtype == like.dtype else as_dtype(mask, FLOAT32)
    given = mask, mask.dtype == FLOAT32, *broadcast_steps(mask)
    blocks = -(-32 * rows // THREADS)
    launch("attention.make_bias", like, blocks, THREADS, *seeding, bias, shifts, *sizes, *given)
    return bias, (shifts, heads * queries * (batch > 1), queries * (heads > 1))


def _addresses(arrays: Sequence[Array], bias: Array | None, state: Array | None) -> list[int]:
    """Those of a graph's inputs."""
    found = [x.data.ptr for x in arrays] + ([] if bias is None else [bias.data.ptr])
    return found if state is None else [*found, state.data.ptr, state.data.ptr + VECTOR_BYTES]


@stand_in(portable.attention, operands=3)
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, Array]:
    (batch, heads, length, depth), (_, _, keys, width) = query.shape, value.shape
    if length == 1 and not p and depth == width <= DEEPEST:
        return attend_one(query, key, value, mask, 1 if causal else keys, scale)
    found = _graphs(query, key, value, mask, causal, scale, p)
    plan, queries = graphs.plan(found.forward), found.queries
    state, bias, shifts = empty(query, (4,), INT64) if p else None, None, (None, 0, 0)
    if mask is not None:
        bias, shifts = _bias(query, found, keys, mask, causal, state, key_argument(seed))
    elif p:
        launch("attention.seed", query, 1, 1, state, key_argument(seed))
    inputs = [*map(_fitted, (query, key, value), found.forward.inputs)]
    out, rows = empty(query, (batch, queries, heads, width)), batch * heads * queries
    log_sums = empty(out, (rows,), FLOAT32)
    statistics = empty(out, (batch, heads, length, 2), FLOAT32)
    plan.run(*_addresses(inputs, bias, state), out.data.ptr, log_sums.data.ptr)
    sizes = rows, heads, queries, length
    launch_each("attention.finish", out, rows, statistics, log_sums, *sizes, *shifts, out, width)
    if queries > length:
        out = _copied(out.swapaxes(1, 2), length)
    return out.swapaxes(1, 2), statistics


@stand_in(portable.attention_backward, operands=5)
def _attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    statistics: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float = 0.0,
    seed: int = 0,
) -> tuple[Array, ...]:
    batch, heads, length, _ = query.shape
    found = _graphs(query, key, value, mask, causal, scale, p)
    graphs.plan(found.forward)  # or the statistics and the dropout are the portable kernel's
    plan, rows = graphs.plan(found.backward), batch * heads * found.queries
    state, bias, shifts = empty(query, (4,), INT64) if p else None, None, (None, 0, 0)
    if mask is not None:
        bias, shifts = _bias(query, found, key.shape[2], mask, causal, None, 0)
    log_sums, sizes = empty(query, (rows,), FLOAT32), (rows, heads, found.queries, length)
    arguments = floats(statistics), log_sums, *sizes, *shifts, state, key_argument(seed)
    launch_each("attention.resume", query, rows, *arguments)
    inputs = [*map(_fitted, (query, key, value, out, grad), found.backward.inputs), log_sums]
    grads = [empty(query, (b, n, h, d)) for (b, h, n, d), _, _ in found.backward.outputs]
    plan.run(*_addresses(inputs, bias, state), *(x.data.ptr for x in grads))
    pairs = zip(grads, (length, key.shape[2], key.shape[2]), strict=True)
    return tuple((x if x.shape[1] == n else x[:, :n]).swapaxes(1, 2) for x, n in pairs)


@portable.attention_dropout.stand_in("cuda")  # not for the doctor: it differs by design
def _attention_dropout(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float,
    seed: int,
) -> Any:
    """Ask cuDNN itself: with equal scores and one-hot values, a result is 0 where it dropped."""
    try:
        graphs.plan(_graphs(query, key, value, mask, causal, scale, p).forward)
    except Unsupported:
        return NotImplemented
    xp, (keys, width), parts = namespace(query), value.shape[2:], []
    q, k, level = (x if x is None else xp.zeros(x.shape, x.dtype) for x in (query, key, mask))
    for start in range(0, keys, width):
        hot = (xp.arange(keys)[:, None] == xp.arange(start, start + width)).astype(value.dtype)
        out, _ = _attention(q, k, xp.broadcast_to(hot, value.shape), level, causal, scale, p, seed)
        parts.append(out[..., : keys - start].astype(FLOAT32) != 0)
    return xp.concatenate(parts, axis=3).astype(FLOAT32) * (1 / (1 - p))


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Shared key heads, causal and padded on the left, so that the first queries see no key."""
    inputs, mask = (draw(2, 4, 24, 32), draw(2, 2, 24, 32), draw(2, 2, 24, 32)), draw(2, 1, 1, 24)
    mask[0, ..., :5] = -np.inf
    results = portable.attention.portable(*inputs, mask, True, 0.2)
    return {
        "attention": (*inputs, mask, True, 0.2),
        "attention_backward": (draw(2, 4, 24, 32), *inputs, *results, mask, True, 0.2),
    }
