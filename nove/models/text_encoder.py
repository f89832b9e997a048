"""The encoders of text, such as BERT: token embeddings before the blocks, and heads after them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.base import Model
from nove.models.config import FIXED, Config, ModelConfig, Option, Options
from nove.models.encoder import (
    Builder,
    Chain,
    Encoder,
    EncoderSpec,
    Layout,
    may_skip_positions,
    roles_in,
    run,
    steps_of,
)
from nove.models.heads import ANSWERS, MASKS, TEXTS, TOKENS, Backbone, count_classes
from nove.models.sentences import Pooling, chosen_pooling, read_pooling
from nove.models.text_model import TextModel, check_inputs, embedded, padding_bias, positions_of


class Head(NamedTuple):
    """The layers after the encoder. `forward_features` ends after `features`.

    To an encoder's roles they add `classes`, `span` and `vocabulary` for the last linear layer,
    and `head_dropout`, whose rate is the option `dropout` or else the encoder's.
    """

    layers: Layout
    features: Mapping[str, str] = {}
    dropout: tuple[str, float | None] = FIXED, None
    pooler: bool = False
    """Whether the first token goes through the encoder's `pooler`."""


class EmbeddingSpec(NamedTuple):
    """How the config describes the embeddings. The defaults are BERT's."""

    vocab_size: Option[int] = "vocab_size", 30522
    padding_id: Option[int] = "pad_token_id", 0
    segments: Option[int] | None = "type_vocab_size", 2
    skips_padding: bool = False
    """Whether positions count only real tokens, and begin after the padding's id."""


class Embeddings(nn.Module):
    """The sum of a vector for the token, one for its position, and maybe one for its segment."""

    def __init__(self, builder: Builder, spec: EmbeddingSpec) -> None:
        super().__init__()
        config, width = builder.config, builder.width
        tokens, places = config.size(*spec.vocab_size), config.size("max_position_embeddings", 512)
        name, default = spec.padding_id
        padding, skipped = config.index(name, tokens, default), None
        if spec.skips_padding:
            padding = skipped = config.size(name, default, 0, min(tokens - 1, places - 2))
        self.word_embeddings = config.embedding(tokens, width, padding)
        self.position_embeddings = config.embedding(places, width, skipped)
        self.token_type_embeddings = (
            None if spec.segments is None else config.embedding(config.size(*spec.segments), width)
        )
        self.LayerNorm = builder.layer("norm")
        self.dropout = builder.layer("dropout")

    def forward(self, inputs: Tensor, segments: Tensor | None, positions: Tensor) -> Tensor:
        places = self.position_embeddings(positions)
        if self.token_type_embeddings is not None:
            segments = positions.new_zeros(1, 1) if segments is None else segments
            places = self.token_type_embeddings(segments) + places
        return self.dropout(self.LayerNorm(embedded(self.word_embeddings, inputs) + places))


class _TextEncoding(TextModel):
    """The calls that an encoder of text takes, with a head or without."""

    _LEFT_OVER = (
        r"(cls|lm_head|vocab_\w+|pre_classifier)\..*"
        r"|(\w+\.)?(embeddings\.(position|token_type)_ids|pooler\..*)"
    )
    _OPTIONAL = r"((\w+\.)?pooler|pre_classifier)\..*"
    _HEAD = r"(classifier|qa_outputs|cls|lm_head|vocab_\w+)\..*"

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """A head's logits, or with no head the last hidden states, for `(batch, length)` ids.

        `attention_mask` is 0 at padding. A family with no segments ignores `token_type_ids`.
        """
        inputs = input_ids, attention_mask, token_type_ids, position_ids
        return self.forward_head(self.forward_features(*inputs, inputs_embeds=inputs_embeds))


class TextEncoder(Backbone, _TextEncoding):
    """The encoder alone. A family is a subclass that sets what differs from BERT."""

    _SPEC: ClassVar[EncoderSpec] = EncoderSpec()
    _EMBEDDINGS: ClassVar[EmbeddingSpec] = EmbeddingSpec()
    _BLOCKS: ClassVar[tuple[str, type[Encoder]]] = "encoder", Encoder
    _HAS_POOLER: ClassVar[bool] = True
    _HEADS: ClassVar[Mapping[str, Head]]

    def __init__(self, config: ModelConfig, pooler: bool = True) -> None:
        super().__init__(config)
        config.refuse("is_decoder", "is_causal")
        config.choice("position_embedding_type", "absolute", ["absolute"])
        builder, (name, blocks) = Builder(self._SPEC, config), self._BLOCKS
        self.embeddings = Embeddings(builder, self._EMBEDDINGS)
        setattr(self, name, blocks(builder))
        pooling = dict(dense="dense", activation="tanh")
        self.pooler = Chain(builder, pooling) if pooler and self._HAS_POOLER else None
        places = self.embeddings.position_embeddings
        skipped = 0 if places.padding_idx is None else places.padding_idx + 1
        self.context_length = places.num_embeddings - skipped
        self.vocab_size, self.num_features = self.embeddings.word_embeddings.weight.shape

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "num_features" not in state:  # a pickle of version 1
            self.num_features = Options(self.config, "The config").size(*self._SPEC.width)

    def forward_features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The last hidden states, `(batch, length, num_features)`."""
        inputs = input_ids, attention_mask, token_type_ids, position_ids
        return self._blocks(*self._embedded(*inputs, inputs_embeds=inputs_embeds))

    def hidden_states(self, *inputs: Tensor | None, **named: Tensor | None) -> tuple[Tensor, ...]:
        """The output of the embeddings and of each block, for the arguments of `forward`."""
        states: list[Tensor] = []
        self._blocks(*self._embedded(*inputs, **named), states)
        return tuple(states)

    def embed(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        pooling: str | None = None,
        **named: Tensor | None,
    ) -> Tensor:
        """A vector for each text, pooled as the model's files of sentence-transformers say.

        `pooling`, such as "mean", "cls" or "max", takes the place of all that those files say.
        """
        pool = self._pooling if pooling is None else chosen_pooling(pooling)
        return pool(self(input_ids, attention_mask, token_type_ids, **named), attention_mask)

    @cached_property
    def _pooling(self) -> Pooling:
        return read_pooling(self._repository)

    @property
    def _blocks(self) -> Encoder:
        return getattr(self, self._BLOCKS[0])

    def _embedded(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """What the blocks take: the tokens' vectors, and the bias that hides padding."""
        others = {"token_type_ids": token_type_ids, "position_ids": position_ids}
        inputs = check_inputs(input_ids, inputs_embeds, attention_mask=attention_mask, **others)
        positions = positions_of(inputs, position_ids, self.context_length)
        if position_ids is None and self._EMBEDDINGS.skips_padding:
            padding = self.embeddings.position_embeddings.padding_idx or 0
            if input_ids is None:
                positions = positions + (padding + 1)
            else:
                real = (input_ids != padding).long()
                positions = real.cumsum(1) * real + padding
        return self.embeddings(inputs, token_type_ids, positions), padding_bias(attention_mask)

    @classmethod
    def _under(cls, head: str, config: ModelConfig) -> Model:
        return TextEncoderWithHead(config, cls, head)

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self.embeddings.word_embeddings]

    def _own_name(self, key: str) -> str:
        key = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))
        return super()._own_name(key)


class TextEncoderWithHead(_TextEncoding):
    """An encoder, under its family's name such as `bert`, and the layers of a head.

    The logits are `(batch, classes)` for texts, `(batch, length, classes)` for tokens,
    `(batch, length, 2)` for an answer's start and end, and `(batch, length, vocab_size)` for masks.
    """

    def __init__(self, config: ModelConfig, family: type[TextEncoder], head: str) -> None:
        super().__init__(config)
        spec, body = family._HEADS[head], family(config, family._HEADS[head].pooler)
        setattr(self, family._CHILD, body)
        self._note(family._CHILD, head)
        self.vocab_size, self.context_length = body.vocab_size, body.context_length
        if head == ANSWERS and count_classes(config) != 2:
            name = "num_labels" if "num_labels" in config.values else "id2label"
            raise config.refusal(name, "an answer has a start and an end, so there must be 2")
        builder, (option, rate) = Builder(family._SPEC, config), spec.dropout
        rate = config.fraction(*family._SPEC.dropout) if rate is None else rate
        builder.roles = {
            "head_dropout": lambda: config.dropout(option, rate),
            "classes": lambda: config.linear(builder.width, count_classes(config)),
            "span": lambda: config.linear(builder.width, 2),
            "vocabulary": lambda: _vocabulary_head(config, body.embeddings.word_embeddings.weight),
        }
        builder.add(self, {**spec.features, **spec.layers})
        self._share_bias()

    def _note(self, child: str, head: str) -> None:
        self._child, self._head = child, head
        spec, self.num_features = self._body._HEADS[head], self._body.num_features
        self._to_features, self._to_logits = steps_of(spec.features), steps_of(spec.layers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_head" not in state:  # BERT's classifier in a pickle of version 1
            self._note("bert", TOKENS if self.bert.pooler is None else TEXTS)

    @property
    def _body(self) -> TextEncoder:
        return getattr(self, self._child)

    def _path_of(self, role: str) -> str | None:
        return dict(roles_in(self._body._HEADS[self._head].layers)).get(role)

    def _share_bias(self) -> None:
        """Name a tied head's bias as the published files do: as its parent's too."""
        parent = (self._path_of("vocabulary") or "").rpartition(".")[0]
        if parent and self._is_tied():
            self.get_submodule(parent).bias = self._vocabulary_layers()[1].bias

    def _is_tied(self) -> bool:
        table, head = (layer.store.params.get("weight") for layer in self._vocabulary_layers())
        return table is head

    def forward_features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """What the head reads: `(batch, num_features)` for texts, or the last hidden states."""
        # A stand-in for the encoder need not take `inputs_embeds`.
        embeds = {} if inputs_embeds is None else {"inputs_embeds": inputs_embeds}
        inputs = input_ids, attention_mask, token_type_ids, position_ids
        if self._head != TEXTS:
            return self._body(*inputs, **embeds)
        first, pooler = _first_token(self._body, *inputs, **embeds), self._body.pooler
        return run(self, self._to_features, first if pooler is None else pooler(first))

    def forward_head(self, features: Tensor) -> Tensor:
        """The logits for what `forward_features` gives, or for any choice of its rows."""
        return run(self, self._to_logits, features)

    def hidden_states(self, *inputs: Tensor | None, **named: Tensor | None) -> tuple[Tensor, ...]:
        """The output of the embeddings and of each block, for the arguments of `forward`."""
        return self._body.hidden_states(*inputs, **named)

    def _vocabulary_layers(self) -> list[nn.Module]:
        path = self._path_of("vocabulary")
        return self._body._vocabulary_layers() + ([self.get_submodule(path)] if path else [])

    def resize_token_embeddings(self, new_num_tokens: int) -> None:
        """Grow the vocabulary, of the encoder and of a head for masked words."""
        super().resize_token_embeddings(new_num_tokens)
        self._body.vocab_size = self.vocab_size
        self._share_bias()

    def _own_name(self, key: str) -> str:
        name = self._body._own_name(key)
        return f"{self._child}.{name}" if re.fullmatch(self._body._PARTS, name) else name

    def _current_config(self) -> Config:
        classes: int | None = 0
        if path := self._path_of("classes"):
            classes = getattr(dict(self.named_modules()).get(path), "out_features", None)
            if classes == count_classes(Options(self.config, "The config")):
                classes = None
        config = self._body._with_head(self.config, self._head, classes)
        return config | ({"tie_word_embeddings": self._is_tied()} if self._head == MASKS else {})


def _first_token(body: nn.Module, *inputs: Tensor | None, **named: Tensor | None) -> Tensor:
    """The last hidden state of each text's first token. A user may have wrapped the `body`."""
    if (
        isinstance(body, TextEncoder)
        and isinstance(blocks := body._blocks, Encoder)
        and may_skip_positions(blocks.layer, blocks, body)
    ):
        return blocks(*body._embedded(*inputs, **named), first_only=True)[:, 0]
    return body(*inputs, **named)[:, 0]


def _vocabulary_head(config: ModelConfig, table: nn.Parameter) -> nn.Linear:
    rows, width = table.shape
    if not config.flag("tie_word_embeddings", True):
        return config.linear(width, rows)
    head = config.on_meta().linear(width, rows)
    head.weight, head.bias = table, config.constant(0, rows)
    return head
