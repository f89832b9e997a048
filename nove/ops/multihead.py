"""Multi-head attention between its projections, for the layer and for the function."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from nove.autograd.modes import mode
from nove.autograd.tensor import Tensor, shape_of
from nove.backend import dtypes
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.attention import attention_weights, scaled_dot_product_attention
from nove.ops.conversion import upcast
from nove.ops.dropout import dropout
from nove.ops.join import cat
from nove.ops.linalg import linear

_NAME = "MultiheadAttention"


class Heads(NamedTuple):
    """The settings of a multi-head attention, and its weights but for the output's."""

    number: int
    weights: Sequence[Tensor]
    """One for query, key and value together, or one for each."""
    bias: Tensor | None
    bias_k: Tensor | None
    bias_v: Tensor | None
    add_zero_attn: bool
    dropout: float
    batch_first: bool

    def split(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """The three projections, each `(B, heads, length, head_dim)`."""
        weights, joint = self.weights, len(self.weights) == 1
        self._check_shapes(query, key, value, [w.shape[1] for w in weights] * (3 if joint else 1))
        if joint and query is key is value:
            parts = linear(query, weights[0], self.bias).chunk(3, -1)
        else:
            weights = weights[0].chunk(3) if joint else weights
            biases = [None] * 3 if self.bias is None else self.bias.chunk(3)
            parts = tuple(map(linear, (query, key, value), weights, biases))
        heads = [x.unflatten(-1, (self.number, x.shape[-1] // self.number)) for x in parts]
        if query.ndim == 2:
            return [x.transpose(0, 1)[None] for x in heads]
        return [x.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)) for x in heads]

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor, widths: list[int]) -> None:
        q, k, v = shape_of(query), shape_of(key), shape_of(value)
        batch = 0 if self.batch_first else 1
        if (
            len(q) not in (2, 3)
            or not len(q) == len(k) == len(v)
            or [q[-1], k[-1], v[-1]] != widths
            or k[:-1] != v[:-1]
            or (len(q) == 3 and q[batch] != k[batch])
        ):
            queries, keys = ("B, L", "B, S") if self.batch_first else ("L, B", "S, B")
            raise ShapeError(
                f"{_NAME} needs query ({queries}, {widths[0]}), key ({keys}, {widths[1]}) and "
                f"value ({keys}, {widths[2]}), or all without B, not {q}, {k} and {v}."
            )

    def attend(
        self,
        shape: tuple[int, ...],
        projections: Sequence[Tensor],
        key_padding_mask: Tensor | None,
        need_weights: bool,
        attn_mask: Tensor | None,
        average_attn_weights: bool,
        is_causal: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' results, joined in the query's `shape`, and the attention weights."""
        (q, k, v), batched = projections, len(shape) == 3
        extended = self.bias_k is not None or self.add_zero_attn
        if is_causal and attn_mask is None and extended:
            attn_mask = q.new_ones(q.shape[2], k.shape[2]).triu(1).bool()
        mask = _mask(attn_mask, key_padding_mask, q, k.shape[2], batched)
        if is_causal and key_padding_mask is None and not (need_weights or extended):
            mask = attn_mask = None
        causal, weights = is_causal and attn_mask is None, None
        if extended:
            k, v, mask = self._with_extra_keys(k, v, mask)
        if need_weights:
            weights = attention_weights(q, k, mask, causal, q.shape[3] ** -0.5)
            weights = dropout(weights.to(q.dtype), self.dropout)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            heads = scaled_dot_product_attention(q, k, v, mask, self.dropout, causal)
        order = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        return heads.permute(order).reshape(shape), weights

    def _with_extra_keys(
        self, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        shape, extras = (*k.shape[:2], 1, k.shape[3]), []
        if self.bias_k is not None and self.bias_v is not None:
            extras.append([x.reshape(shape[1:]).expand(shape) for x in (self.bias_k, self.bias_v)])
        if self.add_zero_attn:
            extras.append([k.new_zeros(shape)] * 2)
        for key, value in extras:
            k, v = cat([k, key], 2), cat([v, value], 2)
            mask = None if mask is None else cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1)
        return k, v, mask


def _mask(
    pairs: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
) -> Tensor | None:
    """The sum of both masks, in a shape that broadcasts to `(B, heads, L, S)`."""
    batch, heads, length, _ = q.shape
    if pairs is not None:
        shapes = [(length, keys), (batch * heads, length, keys)]
        pairs = _additive("attn_mask", pairs, shapes, q.dtype)
        pairs = pairs.unflatten(0, (batch, heads)) if pairs.ndim == 3 else pairs
    if padding is None:
        return pairs
    shape = (batch, keys) if batched else (keys,)
    padding = _additive("key_padding_mask", padding, [shape], q.dtype).reshape(batch, 1, 1, keys)
    return padding if pairs is None else pairs + padding


def _additive(
    name: str, mask: Tensor, shapes: list[tuple[int, ...]], dtype: dtypes.dtype
) -> Tensor:
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ShapeError(f"{_NAME}: {name} must be {wanted}, not {shape_of(mask)}.")
    if mask.dtype is dtypes.bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -inf)
    if not mask.is_floating_point():
        raise DTypeError(f"{_NAME}: {name} must be bool or a float, not {mask.dtype}.")
    return mask.to(dtype)


def check_heads(embed_dim: int, num_heads: int) -> None:
    """Refuse a width that the heads cannot share evenly."""
    if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
        raise ArgumentError(
            f"embed_dim must be a positive multiple of num_heads, not {embed_dim} and {num_heads}."
        )


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, from its weights, with the sequence first.

    `static_k` and `static_v`, `(B * heads, S, head_dim)`, replace the projected keys and values.
    Outside autocast, half-precision inputs are computed in float32.
    """
    check_heads(embed_dim_to_check, num_heads)
    if query.shape[-1:] != (embed_dim_to_check,):
        raise ShapeError(f"{_NAME} needs {embed_dim_to_check} features, not {shape_of(query)}.")
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    weights: Any = separate if use_separate_proj_weight else [in_proj_weight]
    if any(weight is None for weight in weights) or (bias_k is None) != (bias_v is None):
        raise ArgumentError(
            f"{_NAME} needs in_proj_weight or all three separate weights, and bias_k with bias_v."
        )
    rate = dropout_p if training else 0.0
    heads = Heads(num_heads, weights, in_proj_bias, bias_k, bias_v, add_zero_attn, rate, False)
    wide = {x: x if mode.autocast else upcast(x) for x in dict.fromkeys([query, key, value])}
    q, k, v = heads.split(wide[query], wide[key], wide[value])
    k = k if static_k is None else static_k.to(q.dtype).unflatten(0, q.shape[:2])
    v = v if static_v is None else static_v.to(q.dtype).unflatten(0, q.shape[:2])
    options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
    joined, shares = heads.attend(shape_of(query), (q, k, v), *options)
    output = linear(joined, out_proj_weight, out_proj_bias)
    dtype = output.dtype if mode.autocast else query.dtype
    return output.to(dtype), None if shares is None else shares.to(dtype)
