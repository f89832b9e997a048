"""Multi-head attention."""

from __future__ import annotations

from math import inf

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import init
from nove.nn.functional import dropout
from nove.nn.module import Module
from nove.nn.modules.linear import Linear
from nove.nn.modules.options import number, size, switch
from nove.nn.modules.weights import DTypeLike, blank
from nove.ops.attention import attention_weights, scaled_dot_product_attention
from nove.ops.join import cat
from nove.ops.linalg import linear


class MultiheadAttention(Module):
    """Attention in `num_heads` learned subspaces, joined by a linear layer.

    `kdim` and `vdim` are the widths of keys and values, if not `embed_dim`. `add_bias_kv` appends a
    learned key and value to every sequence, and `add_zero_attn` a key and a value of zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        embed_dim, num_heads = size("embed_dim", embed_dim), size("num_heads", num_heads)
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ArgumentError(
                f"embed_dim must be a positive multiple of num_heads, not {embed_dim} and "
                f"{num_heads}."
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else size("kdim", kdim)
        self.vdim = embed_dim if vdim is None else size("vdim", vdim)
        self.dropout = number("dropout", dropout, 0, 1)
        self.batch_first = switch("batch_first", batch_first)
        self.add_zero_attn = switch("add_zero_attn", add_zero_attn)
        bias, add_bias_kv = switch("bias", bias), switch("add_bias_kv", add_bias_kv)

        def parameter(wanted: bool, *shape: int) -> Parameter | None:
            return blank(shape, device, dtype) if wanted else None

        joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(joint, 3 * embed_dim, embed_dim)
        self.q_proj_weight = parameter(not joint, embed_dim, embed_dim)
        self.k_proj_weight = parameter(not joint, embed_dim, self.kdim)
        self.v_proj_weight = parameter(not joint, embed_dim, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * embed_dim)
        self.bias_k = parameter(add_bias_kv, 1, 1, embed_dim)
        self.bias_v = parameter(add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _input_weights(self) -> list[Tensor]:
        weights = self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        return [weight for weight in weights if weight is not None]

    def _reset_parameters(self) -> None:
        for weight in self._input_weights():
            init.xavier_uniform_(weight)
        for bias in self.in_proj_bias, self.out_proj.bias:
            if bias is not None:
                init.zeros_(bias)
        for extra in self.bias_k, self.bias_v:
            if extra is not None:
                init.xavier_normal_(extra)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, shaped like `query`, and the weights, `(B, L, S)` or `(B, heads, L, S)`.

        `query` is `(L, B, E)` and the others `(S, B, ...)`, with `B` in front if `batch_first`, or
        left out. `key_padding_mask` is `(B, S)`; `attn_mask` is `(L, S)` or `(B * heads, L, S)`. A
        boolean mask is True where a query may not look, and a float one is added to the scores.
        `is_causal` promises that `attn_mask`, if given, is the causal one. `need_weights=False` is
        faster, and gives None for the weights.
        """
        self._check_shapes(query, key, value)
        batched = query.ndim == 3
        q, k, v = map(self._split_heads, self._projected(query, key, value))
        extended = self.bias_k is not None or self.add_zero_attn
        if is_causal and attn_mask is None and extended:
            attn_mask = q.new_ones(q.shape[2], k.shape[2]).triu(1).bool()
        mask = self._mask(attn_mask, key_padding_mask, q, k.shape[2], batched)
        if is_causal and key_padding_mask is None and not (need_weights or extended):
            mask = attn_mask = None
        causal = is_causal and attn_mask is None
        k, v, mask = self._with_extra_keys(k, v, mask)
        rate, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = attention_weights(q, k, mask, causal, self.head_dim**-0.5)
            weights = dropout(weights.to(q.dtype), rate)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            heads = scaled_dot_product_attention(q, k, v, mask, rate, causal)
        order = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        return self.out_proj(heads.permute(order).reshape(query.shape)), weights

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = shape_of(query), shape_of(key), shape_of(value)
        batch = 0 if self.batch_first else 1
        if (
            len(q) not in (2, 3)
            or not len(q) == len(k) == len(v)
            or (q[-1], k[-1], v[-1]) != (self.embed_dim, self.kdim, self.vdim)
            or k[:-1] != v[:-1]
            or (len(q) == 3 and q[batch] != k[batch])
        ):
            queries, keys = ("B, L", "B, S") if self.batch_first else ("L, B", "S, B")
            raise ShapeError(
                f"MultiheadAttention needs query ({queries}, {self.embed_dim}), key ({keys}, "
                f"{self.kdim}) and value ({keys}, {self.vdim}), or all without B, "
                f"not {q}, {k} and {v}."
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return linear(query, weight, bias).chunk(3, -1)
        weights = self._input_weights() if weight is None else weight.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return tuple(map(linear, (query, key, value), weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """A `(B, heads, length, head_dim)` view."""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.ndim == 3:
            return x.transpose(0, 1)[None]
        return x.permute((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    def _mask(
        self, pairs: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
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
        padding = _additive("key_padding_mask", padding, [shape], q.dtype)
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding

    def _with_extra_keys(
        self, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        shape = (len(k), self.num_heads, 1, self.head_dim)
        extras = []
        if self.bias_k is not None and self.bias_v is not None:
            extras.append([x.reshape(shape[1:]).expand(shape) for x in (self.bias_k, self.bias_v)])
        if self.add_zero_attn:
            extras.append([k.new_zeros(shape)] * 2)
        for key, value in extras:
            k, v = cat([k, key], 2), cat([v, value], 2)
            mask = None if mask is None else cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1)
        return k, v, mask


def _additive(
    name: str, mask: Tensor, shapes: list[tuple[int, ...]], dtype: dtypes.dtype
) -> Tensor:
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ShapeError(f"MultiheadAttention: {name} must be {wanted}, not {shape_of(mask)}.")
    if mask.dtype is dtypes.bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -inf)
    if not mask.is_floating_point():
        raise DTypeError(f"MultiheadAttention: {name} must be bool or a float, not {mask.dtype}.")
    return mask.to(dtype)
