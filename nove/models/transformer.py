"""The one decoder-only transformer, under a head for the next token or for classes."""

from __future__ import annotations

import re
from typing import ClassVar

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.base import Model
from nove.models.config import Config, ModelConfig, Options
from nove.models.decoder import CausalModel, Decoder
from nove.models.decoder_layers import Body, Builder
from nove.models.decoder_spec import DecoderSpec, named
from nove.models.heads import HEAD_OPTIONS, count_classes, label_options
from nove.nn.lora.baseline import Origin, origin
from nove.ops.creation import arange

_HEADS = r"(lm_head|score|classifier|qa_outputs)\..*"


def _language_models(spec: DecoderSpec) -> tuple[str, ...]:
    return spec.language_models or (f"{spec.name}ForCausalLM",)


class _BodyModel(CausalModel):
    """A `Body`, under the name that its family gives it."""

    spec: DecoderSpec

    def _add_body(self, config: ModelConfig) -> Builder:
        builder = Builder(self.spec, config)
        self.vocab_size, self.context_length = builder.vocab_size, builder.context_length
        setattr(self, self.spec.body_name, Body(builder))
        return builder

    @property
    def _body(self) -> Body:
        return getattr(self, self.spec.body_name)

    @property
    def _learns_positions(self) -> bool:  # type: ignore[override]
        return "positions" in self.spec.body

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self._body.get_submodule(self.spec.body["tokens"])]


class Transformer(_BodyModel, Decoder):
    """A decoder-only transformer. A family is a subclass that sets `spec`, a `DecoderSpec`.

    Pass the subclass to `models.register`, and `load` and `build` make it from a config.
    """

    _LEFT_OVER: ClassVar[str] = r".*\.rotary_emb\.inv_freq"
    _logit_cap: float | None = None

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        builder, spec = self._add_body(config), self.spec
        table, tied = self._body._child("tokens").weight, config.flag(*named(spec.tied))
        where = config.on_meta() if tied else config
        self.lm_head = head = where.linear(builder.width, self.vocab_size, spec.head_bias)
        if tied:
            head.weight = table
            head.bias = nn.Parameter(table.new_zeros(self.vocab_size)) if spec.head_bias else None
        self._logit_cap = builder.logit_cap
        self.short_context = None if builder.rotary is None else builder.rotary.short_context

    def forward_head(self, hidden: Tensor) -> Tensor:
        """The logits for any `(..., width)` choice of hidden states."""
        logits, cap = self.lm_head(hidden), self._logit_cap
        return logits if cap is None else (logits / cap).tanh() * cap

    @classmethod
    def _standard(cls, config: Options) -> Config:
        """The config in the form that `spec` reads, which is also the one that is saved."""
        return dict(config.values)

    @classmethod
    def _create(cls, config: ModelConfig) -> Model:
        spec = cls._checked_spec()
        config = ModelConfig(cls._standard(config), config._label, config.placement)
        bare, classifier = f"{spec.name}Model", f"{spec.name}ForSequenceClassification"
        advice = "; num_classes loads the rest with a new head, or with none if it is 0"
        saved_as = config.architecture((*_language_models(spec), bare, classifier), advice)
        if saved_as == classifier or (saved_as == bare and config.values.get("num_labels") == 0):
            return DecoderClassifier(config, cls)
        return cls(config)

    @classmethod
    def _checked_spec(cls) -> DecoderSpec:
        if not isinstance(spec := getattr(cls, "spec", None), DecoderSpec):
            raise ArgumentError(f"{cls.__name__} must set spec to a nove.models.DecoderSpec.")
        return spec

    @classmethod
    def _with_classes(cls, options: Options, num_classes: int) -> Config:
        name, config = cls._checked_spec().name, cls._standard(options)
        config = {key: value for key, value in config.items() if key not in HEAD_OPTIONS}
        if not num_classes:
            return config | {"architectures": [f"{name}Model"], "num_labels": 0}
        labels = label_options(num_classes)
        return config | {"architectures": [f"{name}ForSequenceClassification"]} | labels

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [*super()._vocabulary_layers(), self.lm_head]

    @classmethod
    def _own_name(cls, key: str) -> str:
        body = f"{cls.spec.body_name}."
        return key if key.startswith(body) or re.fullmatch(_HEADS, key) else body + key

    def _current_config(self) -> Config:
        embedding, head = (layer.store.params.get("weight") for layer in self._vocabulary_layers())
        tied = named(self.spec.tied)[0] or "tie_word_embeddings"
        saved_as = [_language_models(self.spec)[0]]
        return self.config | {"architectures": saved_as, tied: embedding is head}


class DecoderClassifier(_BodyModel):
    """A family's `Body` under a linear `score` of each row's last token, or under no head."""

    _HEAD = _HEADS

    def __init__(self, config: ModelConfig, family: type[Transformer]) -> None:
        super().__init__(config)
        self._family = family
        width, classes = self._add_body(config).width, count_classes(config, least=0)
        self.score = config.linear(width, classes, bias=False) if classes else None

    @property
    def spec(self) -> DecoderSpec:  # type: ignore[override]
        """That of its family."""
        return self._family.spec

    @property
    def _LEFT_OVER(self) -> str:  # type: ignore[override]
        return self._family._LEFT_OVER

    @property
    def _TRANSPOSED(self) -> str:  # type: ignore[override]
        return self._family._TRANSPOSED

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """`(batch, classes)` logits, or with no head the last hidden states."""
        inputs = input_ids, attention_mask, position_ids
        features = self.forward_features(*inputs, inputs_embeds=inputs_embeds)
        return features if self.score is None else self.score(features)

    def forward_features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The hidden state of each row's last token that is neither masked nor `pad_token_id`.

        With no head, those of all the tokens.
        """
        hidden = self._hidden(input_ids, inputs_embeds, attention_mask, position_ids)
        if self.score is None:
            return hidden
        batch, length, width = hidden.shape
        places = arange(length, device=hidden.device).expand(batch, length)
        if attention_mask is not None:
            places = places * (attention_mask != 0)
        padding = self.config.get("pad_token_id", named(self.spec.padding_id)[1])
        if input_ids is not None and padding is not None:
            places = places * (input_ids != padding)
        return hidden.gather(1, places.amax(1)[:, None, None].expand(batch, 1, width))[:, 0]

    def _own_name(self, key: str) -> str:
        return self._family._own_name(key)

    def _current_config(self) -> Config:
        options = Options(self.config, "The config")
        classes = 0 if self.score is None else getattr(self.score, "out_features", None)
        if classes in (None, count_classes(options, least=0)):
            return dict(self.config)
        return self._family._with_classes(options, classes)


@origin.register
def _origin(model: DecoderClassifier) -> Origin:
    """With no head, transformers' class is the body itself."""
    prefix = f"{model.spec.body_name}." if model.score is None else ""
    return origin.dispatch(Model)(model)._replace(prefix=prefix)
