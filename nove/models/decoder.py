"""What the language models share: their inputs, packed rows, and the interface of a cache."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Protocol

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.config import ModelConfig
from nove.models.hub import GENERATION, Repository, read_bytes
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


class Decoder(TextModel):
    """A model that gives, at each position, the logits of the next token."""

    forward_head: Callable[[Tensor], Tensor]
    """The logits for any `(..., width)` choice of hidden states."""
    _body: Any
    """Gives the last hidden states for `(input_ids, positions, past)`."""
    _LEARNS_POSITIONS: ClassVar[bool] = False

    def __init__(self, config: ModelConfig, architectures: Collection[str]) -> None:
        super().__init__(config)
        config.architecture(architectures)
        config.refuse("sliding_window")
        if not config.flag("is_causal", True):
            raise config.refusal("is_causal", "nove does not support it")

    def _opened_from(self, repository: Repository) -> None:
        super()._opened_from(repository)
        if file := repository.of_the_weights(GENERATION):
            self._generation_config = read_bytes(file)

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
        return self._body(input_ids, positions, Past(padding, cache))

    def _packed(
        self, input_ids: Tensor, positions: Tensor, padding: Tensor | None, texts: Tensor
    ) -> Tensor:
        """The last hidden states of rows whose `texts`, as from `packed_texts`, are kept apart."""
        bias = masking_bias(texts[:, None, :, None] != texts[:, None, None])
        past = Past(bias if padding is None else bias + padding, None)
        return self._body(input_ids, positions, past)
