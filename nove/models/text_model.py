"""What the models of text share: checked inputs, padding masks and a vocabulary that can grow."""

from __future__ import annotations

import math
from functools import cached_property

from nove import nn
from nove.autograd.modes import no_grad
from nove.autograd.primitive import is_exporting
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.arguments import is_whole
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.models.base import Model
from nove.models.config import ModelConfig
from nove.models.tokenizers.tokenizer import Tokenizer, tokenizer_of
from nove.ops.arguments import check_indices
from nove.ops.creation import arange
from nove.ops.join import cat


class TextModel(Model):
    """A model of token ids. It knows `vocab_size` tokens and `context_length` positions."""

    vocab_size: int
    context_length: int | None = None  # None if any number will do

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        config.refuse("add_cross_attention", "per_layer_config", "pruned_heads")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the model's files, read at first use. Assign one to replace it."""
        return tokenizer_of(self)

    def _vocabulary_layers(self) -> list[nn.Module]:
        raise NotImplementedError

    def get_input_embeddings(self) -> nn.Module:
        """The layer that turns token ids into what `inputs_embeds` takes."""
        return self._vocabulary_layers()[0]

    def resize_token_embeddings(self, new_num_tokens: int) -> None:
        """Grow the vocabulary. Each new row is the mean of the old ones, and ties are kept.

        The embedding and the head get new parameters, so make the optimizer afterwards.
        """
        if not is_whole(new_num_tokens, self.vocab_size):
            raise ArgumentError(
                f"The vocabulary has {self.vocab_size} tokens and can only grow, "
                f"not become {new_num_tokens!r}."
            )
        layers, new_num_tokens = self._vocabulary_layers(), int(new_num_tokens)
        if any(layer.store.state_dict().keys() - {"weight", "bias"} for layer in layers):
            raise ArgumentError("Grow the vocabulary before adapting or quantising its layers.")
        if new_num_tokens == self.vocab_size:
            return
        held = [(layer, *entry) for layer in layers for entry in layer.named_parameters()]
        with self.store.lock():
            distinct = {id(param): param for _, _, param in held}
            grown = {key: _grown(param, new_num_tokens) for key, param in distinct.items()}
            for layer, name, param in held:
                setattr(layer, name, grown[id(param)])
                rows = "num_embeddings" if isinstance(layer, nn.Embedding) else "out_features"
                setattr(layer, rows, new_num_tokens)
            self.vocab_size = self.config["vocab_size"] = new_num_tokens


def vocabulary_layers(model: TextModel) -> list[nn.Module]:
    """The layers with a row for each token: the embedding, and then any head."""
    return model._vocabulary_layers()


def _grown(param: nn.Parameter, rows: int) -> nn.Parameter:
    with no_grad():
        mean = param.mean(0, keepdim=True).expand(rows - len(param), *param.shape[1:])
        return nn.Parameter(cat([param, mean]), param.requires_grad)


def check_inputs(
    input_ids: Tensor | None,
    inputs_embeds: Tensor | None = None,
    prefix: str = "",
    /,
    **others: Tensor | None,
) -> Tensor:
    """Whichever was given of `(batch, length)` ids and `(batch, length, width)` embeddings.

    The others must be `(batch, length)` tensors, or have one row for the whole batch. Errors
    put `prefix` before the names.
    """
    if input_ids is not None and inputs_embeds is not None:
        raise ArgumentError(f"Give either {prefix}input_ids or {prefix}inputs_embeds, not both.")
    own, given, axes = f"{prefix}input_ids", input_ids, ["batch", "length"]
    if inputs_embeds is not None:
        own, given, axes = f"{prefix}inputs_embeds", inputs_embeds, [*axes, "width"]
    if not isinstance(given, Tensor):
        other = " Give it, or else inputs_embeds." if given is None else ""
        raise DTypeError(f"{own} must be a tensor, not {type(given).__name__}.{other}")
    shape = tuple(given.shape)
    if len(shape) != len(axes) or not shape[1]:
        raise ShapeError(f"{own} must be ({', '.join(axes)}) with at least 1 token, not {shape}.")
    for name, value in others.items():
        if value is not None and not isinstance(value, Tensor):
            raise DTypeError(f"{prefix}{name} must be a tensor, not {type(value).__name__}.")
        if value is not None and value.shape not in (shape[:2], (1, shape[1])):
            raise ShapeError(f"{prefix}{name} has shape {tuple(value.shape)}, and {own} {shape}.")
    return given


def embedded(table: nn.Module, inputs: Tensor) -> Tensor:
    """The vectors for what `check_inputs` gave: ids go through `table`, and embeddings do not."""
    if inputs.ndim == 2:
        return table(inputs)
    if not inputs.is_floating_point():
        raise DTypeError(f"inputs_embeds must be floating-point, not {inputs.dtype}.")
    if inputs.shape[2] != (width := getattr(table, "embedding_dim", inputs.shape[2])):
        raise ShapeError(f"inputs_embeds has width {inputs.shape[2]}, and the model's is {width}.")
    return inputs


def positions_of(inputs: Tensor, position_ids: Tensor | None, limit: int | None) -> Tensor:
    """`position_ids`, or else 0, 1, 2 and so on. `limit` is the size of a table of positions."""
    if position_ids is not None:
        return position_ids
    length = inputs.shape[1]
    if limit is not None and length > limit:
        raise ShapeError(f"The input has {length} tokens, and the model's context holds {limit}.")
    return arange(length, device=inputs.device)[None]


def padding_bias(attention_mask: Tensor | None) -> Tensor | None:
    """What to add to attention scores so that no query sees a key whose mask is 0."""
    if attention_mask is None:
        return None
    if dtype_of(attention_mask).kind not in "bu":  # an additive mask would be read inverted
        name = "attention_mask is 1 for a token and 0 for padding, and is not added to scores"
        check_indices(name, "sign", attention_mask.sign().long(), 2)
    return masking_bias((attention_mask == 0)[:, None, None])


def masking_bias(hidden: Tensor) -> Tensor:
    """An additive attention mask: -inf where `hidden` is True, and 0 elsewhere."""
    return hidden.new_zeros(hidden.shape, dtype=dtypes.float32).masked_fill(hidden, -math.inf)


def packed_texts(positions: Tensor, attention_mask: Tensor | None) -> Tensor | None:
    """For each token, the number of its text in its row. None if no row has a second text.

    A text begins where the position does not go up. Padding may have any position, so a text
    begins after padding only at position 0.
    """
    later = positions[:, 1:]
    begins = later <= positions[:, :-1]
    if attention_mask is not None:
        real = attention_mask != 0
        follows = real[:, :-1] | ((later == 0) & (real.cumsum(1)[:, :-1] > 0))
        begins = begins & follows & real[:, 1:]
    if not is_exporting() and not begins.any():
        return None
    return cat([begins.new_zeros(len(begins), 1), begins], 1).cumsum(1)


def split_heads(x: Tensor, head_width: int) -> Tensor:
    """From `(batch, length, heads * head_width)` to `(batch, heads, length, head_width)`."""
    batch, length, width = shape_of(x)
    return x.reshape(batch, length, width // head_width, head_width).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    return x.transpose(1, 2).flatten(2)
