"""T5: an encoder and a decoder, whose attention has a learned bias for each distance."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nove import nn
from nove.autograd.autocast import casting
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.errors import ArgumentError, ShapeError
from nove.models.config import Config, ModelConfig, Options
from nove.models.decoder import LanguageModel
from nove.models.loss import token_loss
from nove.models.registry import register
from nove.models.text_model import (
    check_inputs,
    embedded,
    join_heads,
    masking_bias,
    padding_bias,
    split_heads,
)
from nove.models.tokenizers.batches import IGNORED
from nove.nn import functional as F
from nove.nn import init
from nove.ops.creation import arange
from nove.ops.join import cat
from nove.ops.protocols import constant

_CLASSES = {"t5": "T5ForConditionalGeneration", "mt5": "MT5ForConditionalGeneration"}
_ARCHITECTURES = *_CLASSES.values(), "T5WithLMHeadModel", "T5Model", "MT5Model"
_MT5_DEFAULTS = {
    "vocab_size": 250112,
    "d_ff": 1024,
    "num_layers": 8,
    "num_heads": 6,
    "feed_forward_proj": "gated-gelu",
}
_ALIASES = {
    "hidden_size": "d_model",
    "num_attention_heads": "num_heads",
    "num_hidden_layers": "num_layers",
    "head_dim": "d_kv",
}
_FARTHEST = 1 << 20
_SAFE_PEAK = 1024  # well within float16, and large enough that a norm's epsilon does not count

Inputs: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None]
"""A stack's ids or else its embeddings, and its mask."""


class Caches(Protocol):
    """The KV caches of the sequences that are being generated, whose tokens share one row."""

    def sizes(self) -> set[tuple[int, int]]:
        """The sequences' numbers of earlier and of new tokens."""

    def each(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(cache, *inputs)` for each sequence. All are `(1, heads, new tokens, width)`."""


class Context(NamedTuple):
    """What the attention layers of one stack share in a pass."""

    biases: dict[tuple[int, int], Tensor]
    """What self-attention adds to its scores, by the numbers of earlier and of new tokens."""
    encoded: Tensor | None
    encoded_padding: Tensor | None
    caches: Caches | None


def _linear(config: ModelConfig, inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, inputs, outputs, False, **config.placement)
    init.normal_(layer.weight, std=config.positive("initializer_factor", 1) * gain * inputs**-0.5)
    return layer


def _table(config: ModelConfig, rows: int, width: int, std: float) -> nn.Embedding:
    layer = nn.utils.skip_init(nn.Embedding, rows, width, **config.placement)
    init.normal_(layer.weight, std=config.positive("initializer_factor", 1) * std)
    return layer


def _norm(config: ModelConfig, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, config.positive("layer_norm_epsilon", 1e-6), **config.placement)


def _normed(norm: nn.RMSNorm, x: Tensor) -> Tensor:
    """`norm(x)`. A float16 model's `x` is float32, and may be too large for float16."""
    if norm.weight is not None and norm.weight.dtype is dtypes.float16:
        excess = (x.detach().abs().amax(-1, keepdim=True) / _SAFE_PEAK).clamp(min=1)
        x = (x / excess).half()  # the norm undoes any scale
    return norm(x)


def _buckets(options: Options, count: int, causal: bool) -> NDArray[np.int64]:
    """The bucket of each offset of a key from its query, from `-farthest` to `farthest`.

    Half of a direction's buckets hold one distance each, and the rest widen logarithmically.
    """
    count = count if causal else count // 2
    exact = count // 2
    farthest = options.size("relative_attention_max_distance", 128, exact + 1, _FARTHEST)
    distances = np.arange(farthest + 1)
    # Some distances lie on an edge between buckets, so this rounds to float32 where T5 does.
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    logs = np.log(ratios, dtype=np.float64).astype(np.float32)
    steps = logs / np.float32(math.log(farthest / exact)) * np.float32(count - exact)
    far = np.minimum(exact + steps.astype(np.int64), count - 1)
    back = np.where(distances < exact, distances, far)
    return np.concatenate([back[::-1], np.zeros_like(back[1:]) if causal else back[1:] + count])


class _Attention(nn.Module):
    """The projections of an attention layer. Its scores are not scaled."""

    def __init__(self, config: ModelConfig, width: int, index: int) -> None:
        super().__init__()
        self.layer_index, self.head_width = index, config.size("d_kv", 64)
        self.dropout = config.fraction("dropout_rate", 0.1)
        inner = config.size("num_heads", 8) * self.head_width
        self.q = _linear(config, width, inner, self.head_width**-0.5)
        self.k, self.v = _linear(config, width, inner), _linear(config, width, inner)
        self.o = _linear(config, inner, width)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return split_heads(self.k(x), self.head_width), split_heads(self.v(x), self.head_width)

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=1.0)


class SelfAttention(_Attention):
    """Attention within a stack. That of the first block holds the bias of all."""

    relative_attention_bias: nn.Embedding

    def forward(self, x: Tensor, context: Context) -> Tensor:
        def cached(own: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = own.write(self.layer_index, key, value)
            return self._mix(query, keys, values, context.biases[own.length, query.shape[2]])

        heads = split_heads(self.q(x), self.head_width), *self.keys_and_values(x)
        if context.caches is not None:
            return self.o(join_heads(context.caches.each(cached, *heads)))
        return self.o(join_heads(self._mix(*heads, context.biases[0, x.shape[1]])))


class CrossAttention(_Attention):
    """Attention from the decoder to the encoder's last hidden states."""

    def forward(self, x: Tensor, context: Context) -> Tensor:
        def cached(own: Any, query: Tensor) -> Tensor:
            key, value = own.recurrent[self.layer_index]
            return self._mix(query, key, value, None)

        query = split_heads(self.q(x), self.head_width)
        if context.caches is not None:
            return self.o(join_heads(context.caches.each(cached, query)))
        assert context.encoded is not None
        mixed = self._mix(query, *self.keys_and_values(context.encoded), context.encoded_padding)
        return self.o(join_heads(mixed))


class FeedForward(nn.Module):
    """`wo(act(wi(x)))`, or from version 1.1 on `wo(act(wi_0(x)) * wi_1(x))`."""

    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        inner, form = config.size("d_ff", 2048), config.values.get("feed_forward_proj") or "relu"
        activation = "gelu_new" if form == "gated-gelu" else str(form).removeprefix("gated-")
        self.gated = config.flag("is_gated_act", activation != form)
        if self.gated:
            self.wi_0, self.wi_1 = _linear(config, width, inner), _linear(config, width, inner)
        else:
            self.wi = _linear(config, width, inner)
        self.wo = _linear(config, inner, width)
        name = "dense_act_fn" if config.values.get("dense_act_fn") else "feed_forward_proj"
        self.act = config.updated({"feed_forward_proj": activation}).activation(name, "relu")
        self.dropout = config.dropout("dropout_rate", 0.1)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        inner = self.act(self.wi_0(x)) * self.wi_1(x) if self.gated else self.act(self.wi(x))
        if inner.dtype is not dtypes.float16:
            return self.wo(self.dropout(inner))
        with casting({}):  # published weights give sums that overflow float16
            return self.wo(self.dropout(inner.float()))


class Residual(nn.Module):
    """Adds to its input what the branch with this name makes of it after a norm."""

    def __init__(self, config: ModelConfig, width: int, name: str, branch: nn.Module) -> None:
        super().__init__()
        self._name = name
        setattr(self, name, branch)
        self.layer_norm, self.dropout = _norm(config, width), config.dropout("dropout_rate", 0.1)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return x + self.dropout(getattr(self, self._name)(_normed(self.layer_norm, x), context))


class Block(nn.Module):
    """Self-attention, in the decoder attention to the encoder, and a feed-forward layer."""

    def __init__(self, config: ModelConfig, width: int, index: int, decodes: bool) -> None:
        super().__init__()
        branches: dict[str, nn.Module] = {"SelfAttention": SelfAttention(config, width, index)}
        if decodes:
            branches["EncDecAttention"] = CrossAttention(config, width, index)
        branches["DenseReluDense"] = FeedForward(config, width)
        self.layer = nn.ModuleList(Residual(config, width, *each) for each in branches.items())

    def forward(self, x: Tensor, context: Context) -> Tensor:
        for layer in self.layer:
            x = layer(x, context)
        return x


class Stack(nn.Module):
    """The encoder or the decoder, from embeddings to the last hidden states."""

    def __init__(self, config: ModelConfig, width: int, depth: int, decodes: bool) -> None:
        super().__init__()
        self.block = nn.ModuleList(Block(config, width, n, decodes) for n in range(depth))
        self.final_layer_norm = _norm(config, width)
        self.dropout = config.dropout("dropout_rate", 0.1)
        count = config.size("relative_attention_num_buckets", 32, least=4)
        table = _table(config, count, config.size("num_heads", 8), width**-0.5)
        self.get_submodule("block.0.layer.0.SelfAttention").relative_attention_bias = table
        self._causal, self._buckets = decodes, _buckets(config, count, decodes)

    def forward(
        self,
        x: Tensor,
        padding: Tensor | None,
        encoded: Tensor | None = None,
        encoded_padding: Tensor | None = None,
        caches: Caches | None = None,
        states: list[Tensor] | None = None,
    ) -> Tensor:
        """`states`, if given, collects the hidden states."""
        sizes = [(0, x.shape[1])] if caches is None else caches.sizes()
        biases = {size: self._bias(x, padding, *size) for size in sizes}
        context = Context(biases, encoded, encoded_padding, caches)
        x = self.dropout(x)
        for block in self.block:
            if states is not None:
                states.append(x)
            x = block(x, context)
        x = self.dropout(_normed(self.final_layer_norm, x))
        if states is not None:
            states.append(x)
        return x

    def _bias(self, like: Tensor, padding: Tensor | None, earlier: int, new: int) -> Tensor:
        """`(batch or 1, heads, new, earlier + new)`, with the padding and the future hidden."""
        places, farthest = arange(earlier + new, device=like.device), len(self._buckets) // 2
        offsets = places - places[earlier:, None]
        buckets = constant(self._buckets, dtypes.int64.numpy_dtype, like.device)
        # A user may have wrapped the block.
        first = next(part for part in self.block[0].modules() if isinstance(part, SelfAttention))
        by_offset = first.relative_attention_bias(buckets).t()
        bias = by_offset[:, offsets.clamp(-farthest, farthest) + farthest][None]
        if self._causal:
            bias = bias + masking_bias(offsets > 0)
        return bias if padding is None else bias + padding


@register("t5", "mt5")
class T5(LanguageModel):
    """T5, T5 1.1, Flan-T5 and mT5. The encoder reads `input_ids`, and the decoder the answer."""

    is_encoder_decoder = True
    _LEFT_OVER = r"(en|de)coder\.embed_tokens\.weight|.*\.EncDecAttention\.relative_attention_.*"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        config.architecture(_ARCHITECTURES)
        config.refuse_aliases(_ALIASES)
        tied = config.flag("tie_word_embeddings", True)
        self._scales = config.flag("scale_decoder_outputs", tied)
        if config.values["model_type"] == "mt5":
            config = ModelConfig(_MT5_DEFAULTS | config.as_dict, config._label, config.placement)
            self._scales = False
        self.vocab_size, width = config.size("vocab_size", 32128), config.size("d_model", 512)
        self._padding_id = config.size("pad_token_id", 0, 0, self.vocab_size - 1)
        self.start_token_id = config.size(
            "decoder_start_token_id", self._padding_id, 0, self.vocab_size - 1
        )
        self.shared = _table(config, self.vocab_size, width, 1.0)
        depth = config.depth("num_layers", 6)
        self.encoder = Stack(config, width, depth, decodes=False)
        self.decoder = Stack(config, width, config.depth("num_decoder_layers", depth), decodes=True)
        # transformers 5 writes that every T5 is tied, but only those that scale usually are.
        tied = tied and self._scales
        self.lm_head = _linear(config.on_meta() if tied else config, width, self.vocab_size)
        if tied:
            self.lm_head.weight = self.shared.weight

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> Tensor:
        """`(batch, decoder's length, vocab_size)` logits. The masks are 0 at padding.

        With `labels`, the result is the mean loss over those that are not -100, and the decoder's
        inputs may be left out.
        """
        if labels is not None and decoder_input_ids is None and decoder_inputs_embeds is None:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        inputs = input_ids, attention_mask, decoder_input_ids, decoder_attention_mask
        hidden = self.forward_features(
            *inputs, inputs_embeds=inputs_embeds, decoder_inputs_embeds=decoder_inputs_embeds
        )
        if labels is None:
            return self.forward_head(hidden)
        return token_loss(self, hidden, labels, shift=False)

    def forward_features(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The decoder's last hidden states, `(batch, decoder's length, width)`."""
        source = input_ids, inputs_embeds, attention_mask
        return self._run(source, (decoder_input_ids, decoder_inputs_embeds, decoder_attention_mask))

    def hidden_states(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """For the encoder and for the decoder, the embeddings and then each block's output."""
        source = input_ids, inputs_embeds, attention_mask
        target = decoder_input_ids, decoder_inputs_embeds, decoder_attention_mask
        self._run(source, target, first := list[Tensor](), second := list[Tensor]())
        return tuple(first), tuple(second)

    def encode(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """The encoder's last hidden states, `(batch, length, width)`."""
        return self.encoder(*self._inputs((input_ids, inputs_embeds, attention_mask)))

    def forward_head(self, hidden: Tensor) -> Tensor:
        """The logits for any `(..., width)` choice of the decoder's hidden states."""
        return self.lm_head(hidden * hidden.shape[-1] ** -0.5 if self._scales else hidden)

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """The start token and then all but the last of each row's labels. -100 becomes padding."""
        if not isinstance(labels, Tensor) or labels.ndim != 2:
            raise ArgumentError(f"labels must be a (batch, length) tensor, not {labels!r:.80}.")
        start = labels.new_full((labels.shape[0], 1), self.start_token_id)
        shifted = cat([start, labels[:, :-1]], 1)
        return shifted.masked_fill(shifted == IGNORED, self._padding_id)

    def _inputs(self, given: Inputs, prefix: str = "") -> tuple[Tensor, Tensor | None]:
        """A stack's embeddings, and the bias that hides their padding."""
        ids, embeds, mask = given
        inputs = check_inputs(ids, embeds, prefix, attention_mask=mask)
        return embedded(self.shared, inputs), padding_bias(mask)

    def _run(
        self,
        source: Inputs,
        target: Inputs,
        encoder_states: list[Tensor] | None = None,
        decoder_states: list[Tensor] | None = None,
    ) -> Tensor:
        x, padding = self._inputs(source)
        if target[0] is None and target[1] is None:
            raise ArgumentError(
                "A T5 needs decoder_input_ids, or labels to make them from. nove.text.Pipeline "
                "generates with it, and its encode runs the encoder alone."
            )
        y, own_padding = self._inputs(target, "decoder_")
        if x.shape[0] != y.shape[0]:
            raise ShapeError(f"The encoder has {x.shape[0]} rows, and the decoder {y.shape[0]}.")
        encoded = self.encoder(x, padding, states=encoder_states)
        return self.decoder(y, own_padding, encoded, padding, states=decoder_states)

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self.shared, self.lm_head]

    def _fit_to(self, names: Collection[str]) -> None:
        if self.config.get("tie_word_embeddings") is not False and "lm_head.weight" not in names:
            self.lm_head.weight = self.shared.weight

    def _current_config(self) -> Config:
        embedding, head = (layer.store.params.get("weight") for layer in self._vocabulary_layers())
        return self.config | {
            "architectures": [_CLASSES[self.config["model_type"]]],
            "decoder_start_token_id": self.start_token_id,
            "tie_word_embeddings": embedding is head,
            "scale_decoder_outputs": self._scales,
        }


def encoded_keys(model: T5, input_ids: Tensor) -> dict[int | str, tuple[Tensor, ...]]:
    """Each decoder layer's keys and values for a prompt, to keep as a cache's `recurrent`."""
    encoded = model.encode(input_ids)
    layers = (layer for layer in model.decoder.modules() if isinstance(layer, CrossAttention))
    return {
        layer.layer_index: tuple(x.contiguous() for x in layer.keys_and_values(encoded))
        for layer in layers
    }


def decoded_features(model: T5, ids: Tensor, caches: Caches) -> Tensor:
    """The last hidden states of new tokens of the decoder, whose caches have `encoded_keys`."""
    return model.decoder(model.shared(ids), None, caches=caches)
