"""BERT: an encoder with learned positions and a norm after each addition, and its classifiers."""

from __future__ import annotations

import re

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.base import Model
from nove.models.config import Config, ModelConfig, Options
from nove.models.registry import register
from nove.models.text_model import (
    TextModel,
    check_inputs,
    join_heads,
    padding_bias,
    positions_of,
    split_heads,
)
from nove.nn import functional as F

_ENCODERS = "BertModel", "BertForMaskedLM", "BertForPreTraining", "BertForNextSentencePrediction"
_OF_TEXTS, _OF_TOKENS = "BertForSequenceClassification", "BertForTokenClassification"
_OF_THE_HEAD = "id2label", "label2id", "num_labels", "_num_labels", "problem_type"


def _norm(config: ModelConfig, width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, config.positive("layer_norm_eps", 1e-12), **config.placement)


def _count_classes(options: Options) -> int:
    return options.size("num_labels", len(options.section("id2label").values) or 2)


class Embeddings(nn.Module):
    """The sum of a vector for the token, one for its segment and one for its position."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        tokens = config.size("vocab_size", 30522)
        positions = config.size("max_position_embeddings", 512)
        padding = config.index("pad_token_id", tokens, 0)
        self.word_embeddings = config.embedding(tokens, width, padding)
        self.position_embeddings = config.embedding(positions, width)
        self.token_type_embeddings = config.embedding(config.size("type_vocab_size", 2), width)
        self.LayerNorm = _norm(config, width)
        self.dropout = config.dropout("hidden_dropout_prob", 0.1)

    def forward(self, input_ids: Tensor, segments: Tensor, positions: Tensor) -> Tensor:
        places = self.token_type_embeddings(segments) + self.position_embeddings(positions)
        return self.dropout(self.LayerNorm(self.word_embeddings(input_ids) + places))


class SelfAttention(nn.Module):
    """Attention of every token to every other, before its output projection."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        self.head_width = width // config.divisor("num_attention_heads", 12, of=width)
        self.dropout = config.fraction("attention_probs_dropout_prob", 0.1)
        self.query = config.linear(width, width)
        self.key = config.linear(width, width)
        self.value = config.linear(width, width)

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        query = split_heads(self.query(x), self.head_width)
        key = split_heads(self.key(x), self.head_width)
        value = split_heads(self.value(x), self.head_width)
        dropout = self.dropout if self.training else 0.0
        return join_heads(F.scaled_dot_product_attention(query, key, value, padding, dropout))


class Output(nn.Module):
    """The end of a branch: project it, add the branch's input, and normalise."""

    def __init__(self, config: ModelConfig, inner: int, width: int) -> None:
        super().__init__()
        self.dense = config.linear(inner, width)
        self.dropout = config.dropout("hidden_dropout_prob", 0.1)
        self.LayerNorm = _norm(config, width)

    def forward(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(branch)) + x)


class Dense(nn.Module):
    """A linear layer and an activation."""

    def __init__(self, dense: nn.Linear, activation: nn.Module) -> None:
        super().__init__()
        self.dense, self.activation = dense, activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.dense(x))


class Block(nn.Module):
    """Attention and then a feed-forward layer."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        inner = config.size("intermediate_size", 3072)
        parts = {"self": SelfAttention(config, width), "output": Output(config, width, width)}
        self.attention = nn.ModuleDict(parts)
        activation = config.activation("hidden_act", "gelu")
        self.intermediate = Dense(config.linear(width, inner), activation)
        self.output = Output(config, inner, width)

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        x = self.attention["output"](self.attention["self"](x, padding), x)
        return self.output(self.intermediate(x), x)


class Encoder(nn.Module):
    """The blocks, one after another."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        depth = config.depth("num_hidden_layers", 12)
        self.layer = nn.ModuleList(Block(config, width) for _ in range(depth))

    def forward(self, x: Tensor, padding: Tensor | None) -> Tensor:
        for block in self.layer:
            x = block(x, padding)
        return x


@register("bert")
class Bert(TextModel):
    """The encoder alone. `pooler(hidden[:, 0])` is the summary that a classifier of texts reads."""

    _LEFT_OVER = r"cls\..*|(bert\.)?(embeddings\.(position|token_type)_ids|pooler\..*)"
    _OPTIONAL = r"pooler\..*"
    _HEAD = r"(classifier|qa_outputs)\..*"

    def __init__(self, config: ModelConfig, pooler: bool = True) -> None:
        super().__init__(config)
        config.refuse("is_decoder", "is_causal")
        config.choice("position_embedding_type", "absolute", ["absolute"])
        width = config.size("hidden_size", 768)
        self.embeddings = Embeddings(config, width)
        self.encoder = Encoder(config, width)
        self.pooler = Dense(config.linear(width, width), nn.Tanh()) if pooler else None
        self.vocab_size = self.embeddings.word_embeddings.num_embeddings
        self.context_length = self.embeddings.position_embeddings.num_embeddings

    def forward_features(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """The last hidden states, `(batch, length, width)`. `attention_mask` is 0 at padding."""
        others = {"token_type_ids": token_type_ids, "position_ids": position_ids}
        check_inputs(input_ids, attention_mask=attention_mask, **others)
        positions = positions_of(input_ids, position_ids, self.context_length)
        segments = input_ids.new_zeros(1, 1) if token_type_ids is None else token_type_ids
        x = self.embeddings(input_ids, segments, positions)
        return self.encoder(x, padding_bias(attention_mask))

    forward = forward_features

    @classmethod
    def _create(cls, config: ModelConfig) -> Model:
        advice = "; num_classes loads the encoder with a new head, or with none if it is 0"
        saved_as = config.architecture((*_ENCODERS, _OF_TEXTS, _OF_TOKENS), advice)
        if saved_as in (_OF_TEXTS, _OF_TOKENS):
            return BertClassifier(config, of_texts=saved_as == _OF_TEXTS)
        return cls(config)

    @classmethod
    def _with_classes(cls, options: Options, num_classes: int) -> Config:
        config = {key: value for key, value in options.values.items() if key not in _OF_THE_HEAD}
        if not num_classes:
            return config | {"architectures": ["BertModel"]}
        kind = _OF_TOKENS if config.get("architectures") == [_OF_TOKENS] else _OF_TEXTS
        labels = {str(number): f"LABEL_{number}" for number in range(num_classes)}
        return config | {"architectures": [kind], "id2label": labels}

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self.embeddings.word_embeddings]

    def _own_name(self, key: str) -> str:
        key = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))
        return key.removeprefix("bert.")

    def _current_config(self) -> Config:
        return self.config | {"architectures": ["BertModel"]}


class BertClassifier(TextModel):
    """The encoder, as `bert`, under a linear `classifier` of whole texts or of each token."""

    _LEFT_OVER, _HEAD = Bert._LEFT_OVER, Bert._HEAD
    _OPTIONAL = r"bert\.pooler\..*"

    def __init__(self, config: ModelConfig, of_texts: bool) -> None:
        super().__init__(config)
        self.bert = Bert(config, pooler=of_texts)
        rate = config.fraction("hidden_dropout_prob", 0.1)
        self.dropout = config.dropout("classifier_dropout", rate)
        width = self.bert.embeddings.word_embeddings.embedding_dim
        self.classifier = config.linear(width, _count_classes(config))
        self.vocab_size, self.context_length = self.bert.vocab_size, self.bert.context_length

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """Logits: `(batch, classes)` for texts, or `(batch, length, classes)` for tokens."""
        features = self.forward_features(input_ids, attention_mask, token_type_ids, position_ids)
        return self.classifier(self.dropout(features))

    def forward_features(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> Tensor:
        """What the classifier reads: the pooled first token, or else the last hidden states."""
        hidden = self.bert(input_ids, attention_mask, token_type_ids, position_ids)
        return hidden if self.bert.pooler is None else self.bert.pooler(hidden[:, 0])

    def resize_token_embeddings(self, new_num_tokens: int) -> None:
        """Grow the encoder's vocabulary."""
        self.bert.resize_token_embeddings(new_num_tokens)
        self.vocab_size = self.bert.vocab_size

    def _own_name(self, key: str) -> str:
        name = self.bert._own_name(key)
        return f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name

    def _current_config(self) -> Config:
        classes = getattr(self.classifier, "out_features", None)
        options = Options(self.config, "The config")
        if classes is None or classes == _count_classes(options):
            return dict(self.config)
        return Bert._with_classes(options, classes)
