"""The layers of the one decoder-only transformer. Each part knows its children by their roles."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

from nove import nn
from nove.autograd.primitive import is_exporting
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.errors import ArgumentError
from nove.models.config import ModelConfig
from nove.models.decoder import Cache, Past
from nove.models.decoder_spec import DecoderSizes, DecoderSpec, named
from nove.models.rotary import Rotary, Rotation
from nove.models.text_model import embedded, join_heads, masking_bias, split_heads
from nove.nn import functional as F
from nove.nn import init
from nove.ops.creation import arange

_ROLES = {
    "body": "tokens positions embedding_dropout blocks norm",
    "block": "attention mlp attention_norm mlp_norm attention_post_norm mlp_post_norm dropout",
    "attention": "query key value qkv output query_norm key_norm dropout",
    "mlp": "gate up gate_up activation down dropout",
}
_NEEDED = {
    "body": ["tokens blocks norm"],
    "block": ["attention mlp attention_norm"],
    "attention": ["query key value output", "qkv output"],
    "mlp": ["up activation down", "gate_up activation down"],
}
SPECS_OF_VERSION_1: list[DecoderSpec] = []
"""The families whose older pickles hold no roles. Each adds itself."""


class ScaledEmbedding(nn.Embedding):
    """Gives its rows times the square root of their width."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.embedding_dim**0.5


class OffsetRMSNorm(nn.RMSNorm):
    """An RMS norm that scales by `1 + weight`."""

    def reset_parameters(self) -> None:
        assert self.weight is not None
        init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        assert self.weight is not None
        # In half precision the sum would lose most of a small weight.
        weight = self.weight.float() if self.weight.dtype.itemsize < 4 else self.weight
        return F.rms_norm(x, self.normalized_shape, weight + 1, self.eps)


class Builder(DecoderSizes):
    """Makes the layer for each role, with the sizes that a spec reads from one config."""

    def __init__(self, spec: DecoderSpec, config: ModelConfig) -> None:
        _check_roles(spec)
        super().__init__(spec, config)
        self.spec, self.config = spec, config

    def layer(self, role: str, index: int) -> nn.Module:
        """The child with this role, for the block numbered `index`."""
        spec, config, width, inner = self.spec, self.config, self.width, self.mlp_width
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        bias, mlp_bias = (config.flag(*named(x)) for x in (spec.attention_bias, spec.mlp_bias))
        output_bias = bias if spec.output_bias is None else config.flag(*named(spec.output_bias))
        gain = (2 * self.depth) ** -0.5 if spec.scaled_init else 1
        norm = partial(spec.norm, eps=self.norm_eps, **config.placement)
        makers: dict[str, Callable[[], nn.Module]] = {
            "tokens": self._tokens,
            "positions": lambda: config.embedding(self.context_length, width),
            "embedding_dropout": lambda: config.dropout(*named(spec.embedding_dropout)),
            "blocks": lambda: nn.ModuleList(Block(self, n) for n in range(self.depth)),
            "attention": lambda: Attention(self, index),
            "query": lambda: config.linear(width, queries, bias),
            "key": lambda: config.linear(width, keys, bias),
            "value": lambda: config.linear(width, keys, bias),
            "qkv": lambda: config.linear(width, queries + 2 * keys, bias),
            "output": lambda: config.linear(queries, width, output_bias, gain),
            "mlp": lambda: FeedForward(self),
            "gate": lambda: config.linear(width, inner, mlp_bias),
            "up": lambda: config.linear(width, inner, mlp_bias),
            "gate_up": lambda: config.linear(width, 2 * inner, mlp_bias),
            "activation": lambda: config.activation(*named(spec.activation)),
            "down": lambda: config.linear(inner, width, mlp_bias, gain),
            "dropout": lambda: config.dropout(*named(spec.residual_dropout)),
        }
        if role in ("query_norm", "key_norm"):
            return norm(self.head_width) if config.flag(*named(spec.qk_norm)) else nn.Identity()
        return norm(width) if role.endswith("norm") else makers[role]()

    def _tokens(self) -> nn.Embedding:
        name, default = named(self.spec.padding_id)
        padding = self.config.index(name, self.vocab_size, default)
        table = self.config.embedding(self.vocab_size, self.width, padding)
        if not self.spec.scaled_embeddings:
            return table
        return ScaledEmbedding.from_pretrained(table.weight.detach(), False, padding)


def _check_roles(spec: DecoderSpec) -> None:
    for part, known in _ROLES.items():
        roles, label = getattr(spec, part).keys(), f"The {part} of {spec.name}'s DecoderSpec"
        if odd := roles - set(known.split()):
            raise ArgumentError(f"{label} has the role {min(odd)!r}. The roles are: {known}.")
        if not any(roles >= set(needed.split()) for needed in _NEEDED[part]):
            raise ArgumentError(f"{label} needs the roles: {'; or: '.join(_NEEDED[part])}.")


class Context(NamedTuple):
    """What the attention layers of one kind, with a window or without, share in a pass."""

    rotation: Rotation | None
    bias: Tensor | None
    cache: Cache | None


class _Part(nn.Module):
    """A module that knows its children by role, whatever the family calls them."""

    _FIELD: ClassVar[str]
    """The field of `DecoderSpec` that lists them."""

    def __init__(self, builder: Builder, index: int = 0) -> None:
        super().__init__()
        self._names: dict[str, str] = dict(getattr(builder.spec, self._FIELD))
        for role, name in self._names.items():
            setattr(self, name, builder.layer(role, index))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_names" not in state:  # a pickle of version 1, whose children tell its family
            known = (dict(getattr(spec, self._FIELD)) for spec in SPECS_OF_VERSION_1)
            self._names = min(known, key=lambda names: len(names.values() - state.keys()))

    def _child(self, role: str) -> Any:
        return getattr(self, self._names[role])

    def _through(self, role: str, x: Tensor) -> Tensor:
        """`x` through the child with this role, or as it is if the family has none."""
        return getattr(self, self._names[role])(x) if role in self._names else x


class Attention(_Part):
    """Causal self-attention, in which several query heads may share a key head.

    It has `query`, `key` and `value` or one fused `qkv`, and `output`. It may have `query_norm`
    and `key_norm`, for each head, and a last `dropout`.
    """

    _FIELD = "attention"
    window: int | None = None
    """How many tokens a query sees, its own included. None is all."""
    _queries_per_key = 1

    def __init__(self, builder: Builder, index: int) -> None:
        super().__init__(builder)
        spec, config = builder.spec, builder.config
        self.layer_index, self.head_width, self.scale = index, builder.head_width, builder.scale
        if config.flag(*named(spec.scale_by_layer)):
            self.scale /= index + 1
        self.dropout = config.fraction(*named(spec.attention_dropout))
        self.window = builder.window if builder.sliding[index] else None
        self._queries_per_key = builder.heads // builder.kv_heads

    def _heads(self, role: str, x: Tensor) -> Tensor:
        return split_heads(self._child(role)(x), self.head_width)

    def forward(self, x: Tensor, full: Context, sliding: Context) -> Tensor:
        if "qkv" in self._names:
            fused = self._heads("qkv", x)
            keys = fused.shape[1] // (self._queries_per_key + 2)
            query, key, value = fused.split([keys * self._queries_per_key, keys, keys], 1)
        else:
            query, key, value = (self._heads(role, x) for role in ("query", "key", "value"))
        query, key = self._through("query_norm", query), self._through("key_norm", key)
        rotation, bias, cache = sliding if self.window else full
        if rotation is not None:
            query, key = rotation(query), rotation(key)
        if cache is not None:
            mixed = cache.attend(self.layer_index, query, key, value, self.scale, self.window)
        else:
            dropout = self.dropout if self.training else 0.0
            mixed = F.scaled_dot_product_attention(
                query, key, value, bias, dropout, True, scale=self.scale, enable_gqa=True
            )
        return self._through("dropout", self._child("output")(join_heads(mixed)))


class FeedForward(_Part):
    """`down(activation(up(x)))` or `down(activation(gate(x)) * up(x))`, and then any `dropout`.

    One fused `gate_up` may stand for `gate` and `up`.
    """

    _FIELD = "mlp"

    def forward(self, x: Tensor) -> Tensor:
        activation = self._child("activation")
        if "gate_up" in self._names:
            gate, up = self._child("gate_up")(x).chunk(2, -1)
            inner = activation(gate) * up
        elif "gate" in self._names:
            inner = activation(self._child("gate")(x)) * self._child("up")(x)
        else:
            inner = activation(self._child("up")(x))
        return self._through("dropout", self._child("down")(inner))


class Block(_Part):
    """`attention` after `attention_norm` and `mlp` after `mlp_norm`, each added to its input.

    With no `mlp_norm`, the two run in parallel on the same input. They may end in an
    `attention_post_norm` and an `mlp_post_norm`, and each in a `dropout`.
    """

    _FIELD = "block"

    def forward(self, x: Tensor, full: Context, sliding: Context) -> Tensor:
        normed = self._child("attention_norm")(x)
        attended = self._end("attention_post_norm", self._child("attention")(normed, full, sliding))
        if "mlp_norm" not in self._names:
            return attended + self._end("mlp_post_norm", self._child("mlp")(normed)) + x
        x = x + attended
        return x + self._end("mlp_post_norm", self._child("mlp")(self._child("mlp_norm")(x)))

    def _end(self, norm: str, branch: Tensor) -> Tensor:
        return self._through("dropout", self._through(norm, branch))


class Body(_Part):
    """From token ids or embeddings to the last hidden states: `tokens`, `blocks` and `norm`.

    Positions are rotary, unless it has a table of `positions`. It may have an `embedding_dropout`.
    """

    _FIELD = "body"
    _rotary: Rotary | None = None
    _sliding_rotary: Rotary | None = None
    _window: int | None = None

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._rotary, self._sliding_rotary = builder.rotary, builder.sliding_rotary
        self._window = builder.window

    def forward(self, inputs: Tensor, positions: Tensor, past: Past) -> Tensor:
        x = embedded(self._child("tokens"), inputs)
        if "positions" in self._names:
            x = x + self._child("positions")(positions)
        contexts = self._contexts(positions, past, x.dtype)
        x = self._through("embedding_dropout", x)
        for block in self._child("blocks"):
            past.keep(x)
            x = block(x, *contexts)
        return self._child("norm")(x)

    def _contexts(self, positions: Tensor, past: Past, dtype: dtypes.dtype) -> list[Context]:
        """For the layers with no window, and for those with one."""
        rotation = None if self._rotary is None else self._rotary.at(positions, dtype, past.lengths)
        full = Context(rotation, past.padding, past.cache)
        if self._window is None:
            return [full, full]
        if self._sliding_rotary is not None:
            rotation = self._sliding_rotary.at(positions, dtype, past.lengths)
        bias, length = past.padding, positions.shape[1]
        if past.cache is None and (length > self._window or is_exporting()):
            places = arange(length, device=positions.device)
            beyond = masking_bias(places[:, None] - places >= self._window)
            bias = beyond if bias is None else bias + beyond
        return [full, Context(rotation, bias, past.cache)]
