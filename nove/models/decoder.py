"""What the language models share: their inputs, packed rows, and the interface of a cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.config import ModelConfig
from nove.models.hub import GENERATION, Repository, read_bytes
from nove.models.loss import token_loss
from nove.models.text_model import (
    TextModel,
    check_inputs,
    masking_bias,
    packed_texts,
    padding_bias,
    positions_of,
)


class Cache(Protocol):
    """What the layers have kept of earlier tokens."""

    def recur(
        self, layer_index: str, function: Callable[..., tuple[Tensor, Any]], *inputs: Tensor
    ) -> Tensor:
        """Run `function(state or None, *inputs) -> (output, state)`, and keep the state by name."""

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        """Keep the new keys and values, and attend causally to all that the layer has kept.

        All are `(batch, heads, new tokens, head width)`, as is the result, and already carry their
        positions. Keys and values may have fewer heads than queries. With a `window`, a query sees
        only so many tokens, its own included.
        """

    def lengths(self, positions: Tensor) -> Tensor:
        """For each new token, the length of its sequence, with the tokens that are yet to come."""


class Past(NamedTuple):
    """What the tokens of one call may look back at."""

    padding: Tensor | None
    cache: Cache | None
    states: list[Tensor] | None = None
    """If given, it collects the input of each block."""

    def keep(self, x: Tensor) -> None:
        """Note a block's input."""
        if self.states is not None:
            self.states.append(x)

    def lengths(self, positions: Tensor) -> Tensor:
        """The length of each token's sequence. With no cache, that of the longest in the batch."""
        if self.cache is None:
            return positions.amax((0, 1), keepdim=True) + 1
        return self.cache.lengths(positions)


class LanguageModel(TextModel):
    """A model that generates text."""

    forward_head: Callable[[Tensor], Tensor]
    """The logits for any `(..., width)` choice of hidden states."""
    short_context: int | None = None
    """If set, all the positions of a longer sequence are encoded in another way."""

    def _opened_from(self, repository: Repository) -> None:
        super()._opened_from(repository)
        if file := repository.of_the_weights(GENERATION):
            self._generation_config = read_bytes(file)


class CausalModel(TextModel):
    """A model in which each token sees only those before it, with any head."""

    _body: Any
    """Gives the last hidden states for `(ids or embeddings, positions, past)`."""
    _learns_positions = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if not config.flag("is_causal", True):
            raise config.refusal("is_causal", "nove does not support it")

    def hidden_states(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The embeddings and then each block's output, the last one after the final norm."""
        states: list[Tensor] = []
        last = self._hidden(input_ids, inputs_embeds, attention_mask, position_ids, None, states)
        return *states, last

    def _hidden(
        self,
        input_ids: Tensor | None,
        inputs_embeds: Tensor | None,
        mask: Tensor | None,
        position_ids: Tensor | None,
        cache: Cache | None = None,
        states: list[Tensor] | None = None,
    ) -> Tensor:
        given = check_inputs(
            input_ids, inputs_embeds, attention_mask=mask, position_ids=position_ids
        )
        if cache is not None and (position_ids is None or mask is not None):
            raise ArgumentError("A cache needs position_ids, and does its own masking.")
        limit = self.context_length if self._learns_positions else None
        positions = positions_of(given, position_ids, limit)
        past = Past(padding_bias(mask), cache, states)
        may_be_packed = position_ids is not None and cache is None
        if may_be_packed and (texts := packed_texts(positions, mask)) is not None:
            return self._packed(given, positions, past, texts)
        return self._body(given, positions, past)

    def _packed(self, inputs: Tensor, positions: Tensor, past: Past, texts: Tensor) -> Tensor:
        """The last hidden states of rows whose `texts`, as from `packed_texts`, are kept apart."""
        bias = masking_bias(texts[:, None, :, None] != texts[:, None, None])
        bias = bias if past.padding is None else bias + past.padding
        return self._body(inputs, positions, past._replace(padding=bias))


class Decoder(CausalModel, LanguageModel):
    """A model that gives, at each position, the logits of the next token."""

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> Tensor:
        """`(batch, length, vocab_size)` logits for `(batch, length)` ids, or for embeddings.

        `attention_mask` is 0 at padding. Positions count from 0, padding included, unless given.
        Where they start again another text begins, which sees nothing of those before it.

        With `labels`, the result is the mean loss of predicting each label from the tokens before
        it. Labels of -100 are left out, and the logits are never all in memory.
        """
        inputs = input_ids, attention_mask, position_ids
        hidden = self.forward_features(*inputs, inputs_embeds=inputs_embeds)
        if labels is None:
            return self.forward_head(hidden)
        return token_loss(self, hidden, labels, shift=True)

    def forward_features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The last hidden states, `(batch, length, width)`. `cache` is for nove's generation."""
        return self._hidden(input_ids, inputs_embeds, attention_mask, position_ids, cache)
