"""What the language models share: causal attention with or without a cache, and the head."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from nove import nn
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.errors import ArgumentError
from nove.models.config import Blueprint, Config
from nove.models.text_model import (
    TextModel,
    check_inputs,
    join_heads,
    packed_texts,
    padding_bias,
    positions_of,
)
from nove.nn import functional as F
from nove.nn.random_init import skipping_random


class Cache(Protocol):
    """What the layers have kept of earlier tokens."""

    def recur(
        self, layer_index: str, function: Callable[..., tuple[Tensor, Any]], *inputs: Tensor
    ) -> Tensor:
        """Run `function(state or None, *inputs) -> (output, state)`, and keep the state by name."""

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Keep the new keys and values, and attend causally to all that the layer has kept.

        All are `(batch, heads, new tokens, head width)`, as is the result, and already carry their
        positions. Keys and values may have fewer heads than queries.
        """


class Past(NamedTuple):
    """What the tokens of one call may look back at."""

    padding: Tensor | None
    cache: Cache | None


class CausalAttention(nn.Module):
    """The part of an attention layer that comes between its projections."""

    def __init__(self, layer_index: int, head_width: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.layer_index, self.head_width = layer_index, head_width
        self.scale, self.dropout = scale, dropout

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, past: Past) -> Tensor:
        if past.cache is not None:
            return join_heads(past.cache.attend(self.layer_index, query, key, value, self.scale))
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(
            query, key, value, past.padding, dropout, True, scale=self.scale, enable_gqa=True
        )
        return join_heads(mixed)


class Transformer(nn.Module):
    """A body of attention blocks, from token ids to the last hidden states."""

    embed: Callable[[Tensor, Tensor], tuple[Tensor, ...]]
    """All that the blocks need of `(input_ids, positions)`."""
    transform: Callable[..., Tensor]
    """The blocks and the last norm, given a `Past` and the results of `embed`."""

    def forward(self, input_ids: Tensor, positions: Tensor, past: Past) -> Tensor:
        return self.transform(past, *self.embed(input_ids, positions))


class Decoder(TextModel):
    """A model that gives, at each position, the logits of the next token.

    A family has a body under the name `_BODY`, called with `(input_ids, positions, past)`.
    """

    _BODY: ClassVar[str]
    _EMBEDDING: ClassVar[str]
    """The name of the token embedding in the body."""
    _ARCHITECTURES: ClassVar[tuple[str, ...]]
    """The transformers classes whose checkpoints it loads. It is saved as the first."""
    _LEARNS_POSITIONS: ClassVar[bool] = False

    lm_head: nn.Module

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan)
        plan.architecture(self._ARCHITECTURES)
        plan.refuse("sliding_window")
        if not plan.flag("is_causal", True):
            raise plan.refusal("is_causal", "nove does not support it")

    def _add_head(self, plan: Blueprint, embedding: nn.Embedding, tied: bool, bias: bool) -> None:
        self.vocab_size, width = embedding.weight.shape
        if not plan.flag("tie_word_embeddings", tied):
            self.lm_head = plan.linear(width, self.vocab_size, bias)
            return
        with skipping_random():
            head = plan.linear(width, self.vocab_size, bias)
        head.weight = embedding.weight
        self.lm_head = head

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """`(batch, length, vocab_size)` logits for `(batch, length)` ids.

        `attention_mask` is 0 at padding. Positions count from 0, padding included, unless given.
        Where they start again another text begins, which sees nothing of those before it.
        """
        return self.forward_head(self.forward_features(input_ids, attention_mask, position_ids))

    def forward_features(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """The last hidden states, `(batch, length, width)`. `cache` is for nove's generation."""
        check_inputs(input_ids, attention_mask=attention_mask, position_ids=position_ids)
        if cache is not None and (position_ids is None or attention_mask is not None):
            raise ArgumentError("A cache needs position_ids, and does its own masking.")
        limit = self.context_length if self._LEARNS_POSITIONS else None
        positions = positions_of(input_ids, position_ids, limit)
        padding = padding_bias(attention_mask)
        may_be_packed = position_ids is not None and cache is None
        if may_be_packed and (texts := packed_texts(positions, attention_mask)) is not None:
            return self._packed(input_ids, positions, padding, texts)
        return getattr(self, self._BODY)(input_ids, positions, Past(padding, cache))

    def _packed(
        self, input_ids: Tensor, positions: Tensor, padding: Tensor | None, texts: Tensor
    ) -> Tensor:
        """The last hidden states of rows whose `texts`, as from `packed_texts`, are kept apart."""
        apart = texts[:, None, :, None] != texts[:, None, None]
        bias = apart.new_zeros(apart.shape, dtype=dtypes.float32).masked_fill(apart, -math.inf)
        past = Past(bias if padding is None else bias + padding, None)
        return getattr(self, self._BODY)(input_ids, positions, past)

    def forward_head(self, hidden: Tensor) -> Tensor:
        """The logits for any `(..., width)` choice of hidden states."""
        return self.lm_head(hidden)

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self.get_submodule(f"{self._BODY}.{self._EMBEDDING}"), self.lm_head]

    def _own_name(self, key: str) -> str:
        return key if key.startswith((f"{self._BODY}.", "lm_head.")) else f"{self._BODY}.{key}"

    def _current_config(self) -> Config:
        embedding, head = (layer.store.params.get("weight") for layer in self._vocabulary_layers())
        current = {
            "architectures": [self._ARCHITECTURES[0]],
            "tie_word_embeddings": embedding is head,
        }
        return self.config | current
