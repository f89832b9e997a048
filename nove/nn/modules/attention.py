"""Multi-head attention."""

from __future__ import annotations

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.nn import init
from nove.nn.module import Module
from nove.nn.modules.linear import Linear
from nove.nn.modules.options import number, size, switch
from nove.nn.modules.weights import DTypeLike, blank
from nove.ops.multihead import Heads, check_heads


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
        check_heads(embed_dim, num_heads)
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
        biases = self.in_proj_bias, self.bias_k, self.bias_v
        settings = self.add_zero_attn, self.dropout if self.training else 0.0, self.batch_first
        heads = Heads(self.num_heads, self._input_weights(), *biases, *settings)
        options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        joined, weights = heads.attend(shape_of(query), heads.split(query, key, value), *options)
        return self.out_proj(joined), weights
