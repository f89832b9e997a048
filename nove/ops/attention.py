"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.fused import fused
from nove.autograd.graph import tracks
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend.dtypes import BOOL, BY_NUMPY, FLOAT32, LOW_PRECISION, Array, compute_type, dtype
from nove.backend.recorder import scalar_in
from nove.errors import DTypeError, ShapeError
from nove.kernels import attention as kernels
from nove.ops.arguments import check_floating
from nove.ops.dropout import check_probability, masked
from nove.ops.op import op_in
from nove.ops.random import random_key

_NAME = "scaled_dot_product_attention"


def _wide(x: Tensor) -> dtype:
    return BY_NUMPY[compute_type(dtype_of(x))]


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Each query's share of each key, in float32 or wider. `mask` is added to the scores."""
    scores = query.to(_wide(query)) @ key.to(_wide(key)).mT * scale
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).triu(1).bool(), -math.inf)
    blind = (scores == -math.inf).all(-1, True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _with_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], 1)


def _composed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float,
    p: float,
    seed: Tensor | None,
    repeats_kernel: bool = False,
) -> Tensor:
    heads = query.shape[1]
    weights = attention_weights(query, _with_heads(key, heads), mask, causal, scale)
    if p and repeats_kernel and dtype_of(query) in LOW_PRECISION:
        weights = weights * _kept(query, key, value, mask, causal, scale, p, seed)
    elif p:
        weights = weights * 0 if seed is None else masked(weights, p, seed, False)
    return (weights @ _with_heads(value, heads).to(weights.dtype)).to(query.dtype)


def _attended(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    p: float,
    seed: Array | None,
) -> Sequence[Array]:
    return kernels.attention(
        q, k, v, mask, causal, scale, p, 0 if seed is None else scalar_in(seed)
    )


def _gradients(grad: Array, q: Array, k: Array, v: Array, *rest: Any) -> Sequence[Array]:
    mask, causal, scale, p, seed, y, statistics = rest
    options = mask, causal, scale, p, 0 if seed is None else scalar_in(seed)
    return kernels.attention_backward(grad, q, k, v, y, statistics, *options)


_kept = Primitive(
    "attention_dropout",
    lambda q, k, v, mask, causal, scale, p, seed: kernels.attention_dropout(
        q, k, v, mask, causal, scale, p, scalar_in(seed)
    ),
    lambda q, k, *others: Spec((*q.shape[:3], k.shape[2]), compute_type(q.dtype)),
)
_attention = fused(
    "attention",
    _attended,
    lambda q, k, v, *options: [
        Spec((*q.shape[:3], v.shape[3]), q.dtype),
        Spec((*q.shape[:3], 2), compute_type(q.dtype)),
    ],
    _gradients,
    partial(_composed, repeats_kernel=True),
    inputs=3,
    outputs=("y", "statistics"),
    saves=("y", "statistics"),
    launch_only=True,
)


def _leading_shape(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> tuple[int, ...]:
    """The result's dimensions before its last two."""
    q, k, v = shape_of(query), shape_of(key), shape_of(value)

    def refuse(why: str) -> ShapeError:
        return ShapeError(f"{_NAME} cannot take query {q}, key {k} and value {v}: {why}.")

    if min(len(q), len(k), len(v)) < 2 + grouped:
        raise refuse(f"each needs at least {2 + grouped} dimensions")
    if q[-1] != k[-1] or k[-2] != v[-2]:
        raise refuse("they must be (..., L, D), (..., S, D) and (..., S, E)")
    if q[:-2] == k[:-2] == v[:-2]:
        return q[:-2]
    if grouped and any(not shape[-3] or q[-3] % shape[-3] for shape in (k, v)):
        raise refuse("the numbers of key and value heads must divide the number of query heads")
    others = [(*shape[:-3], 1) if grouped else shape[:-2] for shape in (k, v)]
    try:
        return np.broadcast_shapes(q[:-2], *others)
    except ValueError:
        hint = "" if grouped else "; for fewer key heads, pass enable_gqa=True"
        raise refuse(f"their leading dimensions do not broadcast{hint}") from None


def _additive(mask: Tensor, query: Tensor, scores: tuple[int, ...]) -> Tensor:
    """A checked mask, as what is added to the scores."""
    if dtype_of(mask) not in (BOOL, FLOAT32, dtype_of(query)):
        raise DTypeError(f"{_NAME}: attn_mask must be bool or {query.dtype}, not {mask.dtype}.")
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(size not in (1, full) for size, full in sizes):
        raise ShapeError(
            f"{_NAME}: attn_mask of shape {shape_of(mask)} does not broadcast to {scores}."
        )
    if dtype_of(mask) == BOOL:
        return mask.new_full(mask.shape, -math.inf, dtype=_wide(query)).masked_fill(mask, 0)
    return mask if dtype_of(mask) == dtype_of(query) else mask.to(_wide(query))


def _four_dimensional(x: Tensor, batch: tuple[int, ...], heads: int | None = None) -> Tensor:
    """`x` broadcast to `(*batch, heads, ...)`, with one dimension for `batch`."""
    own_heads, *matrix = (1, 1, 1, *shape_of(x))[-3:]
    shape = (*batch, own_heads if heads is None else heads, *matrix)
    x = x if shape_of(x) == shape else x.expand(shape)
    return x if len(batch) == 1 else x.reshape(math.prod(batch), *shape[-3:])


@op_in(Cast.HALF)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`; `scale` defaults to `1 / sqrt(D)`.

    The shapes are `(..., L, D)`, `(..., S, D)` and `(..., S, E)`, and the result's `(..., L, E)`.
    A boolean mask is True where a query may look. With `is_causal`, query i sees keys 0 to i. A
    query that sees no key gives zeros. With `enable_gqa`, runs of query heads share a key head.
    """
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    seed: Tensor | None = None,
) -> Tensor:
    """`scaled_dot_product_attention`. Its dropout draws a `seed`, unless it is given one."""
    check_floating(_NAME, query, key, value)
    check_probability(_NAME, dropout_p)
    leading = _leading_shape(query, key, value, bool(enable_gqa))
    batch, heads = leading[:-1], leading[-1] if leading else 1
    length, width = shape_of(query)[-2:]
    q = _four_dimensional(query, batch, heads)
    k, v = (_four_dimensional(x, batch, None if heads else 0) for x in (key, value))
    if k.shape[1] != v.shape[1]:
        k, v = _with_heads(k, heads), _with_heads(v, heads)
    if mask is not None:
        mask = _additive(mask, query, (*leading, length, key.shape[-2]))
        mask = _four_dimensional(mask, batch if mask.shape[:-3].numel() != 1 else (1,) * len(batch))
    scale = 1 / math.sqrt(width or 1) if scale is None else float(scale)
    is_plain = dropout_p < 1 and 0 not in (q.numel(), v.numel())
    if seed is None and dropout_p and is_plain:
        seed = random_key()
    arguments = q, k, v, mask, bool(is_causal), scale, float(dropout_p), seed
    out = _attention(*arguments)[0] if is_plain and not tracks(mask) else _composed(*arguments)
    return out if len(batch) == 1 else out.reshape(*leading, length, value.shape[-1])
