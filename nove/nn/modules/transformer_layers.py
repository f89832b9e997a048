"""The blocks of a Transformer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from nove.autograd.tensor import Tensor
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError
from nove.nn.functional import gelu, relu
from nove.nn.module import Module
from nove.nn.modules.attention import MultiheadAttention
from nove.nn.modules.dropout import Dropout
from nove.nn.modules.linear import Linear
from nove.nn.modules.norm import LayerNorm
from nove.nn.modules.options import switch
from nove.nn.modules.weights import DTypeLike

Activation: TypeAlias = str | Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in _ACTIVATIONS:
        raise ArgumentError(f'activation is "relu", "gelu" or a function, not {activation!r}.')
    return _ACTIVATIONS[activation]


class _Layer(Module):
    """Residual sublayers: one for each name in `_attentions`, then a feed-forward network."""

    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        activation = _get_activation_fn(activation) if isinstance(activation, str) else activation
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **shared
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = switch("norm_first", norm_first)
        numbers = range(1, len(self._attentions) + 2)
        for number in numbers:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in numbers:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation = activation

    def _residual(self, number: int, x: Tensor, block: Callable[..., Tensor], *args: Any) -> Tensor:
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        if self.norm_first:
            return x + dropout(block(norm(x), *args))
        return norm(x + dropout(block(x, *args)))

    def _attend(
        self,
        x: Tensor,
        attention: MultiheadAttention,
        memory: Tensor | None,
        mask: Tensor | None,
        padding: Tensor | None,
        causal: bool,
    ) -> Tensor:
        source = x if memory is None else memory
        options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": causal}
        return attention(x, source, source, need_weights=False, **options)[0]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network.

    Each is added to its input, with a layer norm after the sum, or before it if `norm_first`.
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """`src`, transformed. Shapes and masks are those of `MultiheadAttention`."""
        masks = src_mask, src_key_padding_mask, is_causal
        x = self._residual(1, src, self._attend, self.self_attn, None, *masks)
        return self._residual(2, x, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, then a feed-forward network.

    Each is added to its input, with a layer norm after the sum, or before it if `norm_first`.
    """

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """`tgt`, transformed. Shapes and masks are those of `MultiheadAttention`."""
        own_masks = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(1, tgt, self._attend, self.self_attn, None, *own_masks)
        x = self._residual(2, x, self._attend, self.multihead_attn, memory, *memory_masks)
        return self._residual(3, x, self._feed_forward)
