"""One configurable decoder-only transformer. A family is a `DecoderSpec` of its differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import Config, ModelConfig
from nove.models.decoder import Decoder, Past
from nove.models.rotary import Rotary
from nove.models.text_model import join_heads, split_heads
from nove.nn import functional as F

T = TypeVar("T")

Option: TypeAlias = tuple[str, T]
"""An option's name in config.json, and its default."""
FIXED = ""
"""In place of the name of an option that a family's configs do not have."""


class DecoderSpec(NamedTuple):
    """How a family is laid out, and how its config is read. The defaults are Llama's.

    `body`, `block`, `attention` and `mlp` list the children of `Body`, `Block`, `Attention` and
    `FeedForward` in their order, as `{role: published name}`. Those classes describe the roles.
    """

    architectures: tuple[str, ...]
    """The transformers classes whose checkpoints it loads. It is saved as the first."""
    body_name: str = "model"
    body: Mapping[str, str] = dict(tokens="embed_tokens", blocks="layers", norm="norm")
    block: Mapping[str, str] = dict(
        attention="self_attn",
        mlp="mlp",
        attention_norm="input_layernorm",
        mlp_norm="post_attention_layernorm",
    )
    attention: Mapping[str, str] = dict(
        query="q_proj", key="k_proj", value="v_proj", output="o_proj"
    )
    mlp: Mapping[str, str] = dict(
        gate="gate_proj", up="up_proj", down="down_proj", activation="act_fn"
    )

    vocab_size: Option[int] = "vocab_size", 32000
    context_length: Option[int] = "max_position_embeddings", 2048
    width: Option[int] = "hidden_size", 4096
    depth: Option[int] = "num_hidden_layers", 32
    heads: Option[int] = "num_attention_heads", 32
    kv_heads: str = "num_key_value_heads"  # by default `heads`
    head_width: str = "head_dim"  # by default `width / heads`
    mlp_width: Option[int | None] = "intermediate_size", 11008  # None is `4 * width`
    padding_id: str = "pad_token_id"

    norm: Callable[..., nn.Module] = nn.RMSNorm
    norm_eps: Option[float] = "rms_norm_eps", 1e-6
    qk_norm: Option[bool] = FIXED, True
    activation: Option[str] = "hidden_act", "silu"
    partial_rotary: float | None = None
    """The default share of a head that is rotated. With None, it must be the whole head."""
    scale_by_width: Option[bool] = FIXED, True
    scale_by_layer: Option[bool] = FIXED, False

    attention_bias: Option[bool] = "attention_bias", False
    mlp_bias: Option[bool] = "mlp_bias", False
    head_bias: bool = False
    tied: Option[bool] = "tie_word_embeddings", False
    scaled_init: bool = False
    """Whether each branch's last weight starts smaller, so that they add up to the size of one."""

    embedding_dropout: Option[float] = "embd_pdrop", 0
    attention_dropout: Option[float] = "attention_dropout", 0
    residual_dropout: Option[float] = "resid_pdrop", 0


class _Builder:
    """The sizes that a spec reads from one config, and the layer for each role."""

    def __init__(self, spec: DecoderSpec, config: ModelConfig) -> None:
        self.spec, self.config = spec, config
        self.width, self.depth = config.size(*spec.width), config.depth(*spec.depth)
        self.heads = config.divisor(*spec.heads, of=self.width)
        self.head_width = config.size(spec.head_width, self.width // self.heads)

    def layer(self, role: str, index: int) -> nn.Module:
        """The child with this role, for the block numbered `index`."""
        spec, config, width, head_width = self.spec, self.config, self.width, self.head_width
        rows, queries = config.size(*spec.vocab_size), self.heads * head_width
        keys = config.divisor(spec.kv_heads, self.heads, of=self.heads) * head_width
        inner = config.size(spec.mlp_width[0], spec.mlp_width[1] or 4 * width)
        bias, mlp_bias = config.flag(*spec.attention_bias), config.flag(*spec.mlp_bias)
        gain = (2 * self.depth) ** -0.5 if spec.scaled_init else 1
        norm = partial(spec.norm, eps=config.positive(*spec.norm_eps), **config.placement)
        makers: dict[str, Callable[[], nn.Module]] = {
            "tokens": lambda: config.embedding(rows, width, config.index(spec.padding_id, rows)),
            "positions": lambda: config.embedding(config.size(*spec.context_length), width),
            "embedding_dropout": lambda: config.dropout(*spec.embedding_dropout),
            "blocks": lambda: nn.ModuleList(Block(self, n) for n in range(self.depth)),
            "attention": lambda: Attention(self, index),
            "query": lambda: config.linear(width, queries, bias),
            "key": lambda: config.linear(width, keys, bias),
            "value": lambda: config.linear(width, keys, bias),
            "qkv": lambda: config.linear(width, 3 * queries, bias),
            "output": lambda: config.linear(queries, width, bias, gain),
            "mlp": lambda: FeedForward(self),
            "gate": lambda: config.linear(width, inner, mlp_bias),
            "up": lambda: config.linear(width, inner, mlp_bias),
            "activation": lambda: config.activation(*spec.activation),
            "down": lambda: config.linear(inner, width, mlp_bias, gain),
            "dropout": lambda: config.dropout(*spec.residual_dropout),
        }
        if role in ("query_norm", "key_norm"):
            return norm(head_width) if config.flag(*spec.qk_norm) else nn.Identity()
        return norm(width) if role.endswith("norm") else makers[role]()


class _Part(nn.Module):
    """A module that knows its children by role, whatever the family calls them."""

    _FIELD: ClassVar[str]
    """The field of `DecoderSpec` that lists them."""

    def __init__(self, builder: _Builder, index: int = 0) -> None:
        super().__init__()
        self._names: dict[str, str] = dict(getattr(builder.spec, self._FIELD))
        for role, name in self._names.items():
            setattr(self, name, builder.layer(role, index))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_names" not in state:  # a pickle of version 1, whose children tell its family
            specs = (family._SPEC for family in Transformer.__subclasses__())
            known = (dict(getattr(spec, self._FIELD)) for spec in specs)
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

    def __init__(self, builder: _Builder, index: int) -> None:
        super().__init__(builder)
        spec, config, head_width = builder.spec, builder.config, builder.head_width
        self.layer_index, self.head_width = index, head_width
        self.scale = head_width**-0.5 if config.flag(*spec.scale_by_width) else 1.0
        if config.flag(*spec.scale_by_layer):
            self.scale /= index + 1
        self.dropout = config.fraction(*spec.attention_dropout)

    def _heads(self, role: str, x: Tensor) -> Tensor:
        return split_heads(self._child(role)(x), self.head_width)

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        """`context` is the `Rotation`, if positions are rotary, and then the `Past`."""
        if "qkv" in self._names:
            query, key, value = self._heads("qkv", x).chunk(3, 1)
        else:
            query, key, value = (self._heads(role, x) for role in ("query", "key", "value"))
        query, key = self._through("query_norm", query), self._through("key_norm", key)
        if len(context) == 2:
            query, key = map(context[0], (query, key))
        padding, cache = context[-1]
        if cache is not None:
            mixed = cache.attend(self.layer_index, query, key, value, self.scale)
        else:
            dropout = self.dropout if self.training else 0.0
            mixed = F.scaled_dot_product_attention(
                query, key, value, padding, dropout, True, scale=self.scale, enable_gqa=True
            )
        return self._through("dropout", self._child("output")(join_heads(mixed)))


class FeedForward(_Part):
    """`down(activation(up(x)))` or `down(activation(gate(x)) * up(x))`, and then any `dropout`."""

    _FIELD = "mlp"

    def forward(self, x: Tensor) -> Tensor:
        up, activation = self._child("up"), self._child("activation")
        if "gate" in self._names:
            inner = activation(self._child("gate")(x)) * up(x)
        else:
            inner = activation(up(x))
        return self._through("dropout", self._child("down")(inner))


class Block(_Part):
    """`attention` after `attention_norm` and `mlp` after `mlp_norm`, each added to its input.

    With no `mlp_norm`, the two run in parallel on the same input. Each may end in a `dropout`.
    """

    _FIELD = "block"

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        normed, mlp = self._child("attention_norm")(x), self._child("mlp")
        attended = self._through("dropout", self._child("attention")(normed, *context))
        if "mlp_norm" not in self._names:
            return attended + self._through("dropout", mlp(normed)) + x
        x = x + attended
        return x + self._through("dropout", mlp(self._child("mlp_norm")(x)))


class Body(_Part):
    """From token ids to the last hidden states, through `tokens`, `blocks` and `norm`.

    Positions are rotary, unless it has a table of `positions`. It may have an `embedding_dropout`.
    """

    _FIELD = "body"
    _rotary: Rotary | None = None

    def __init__(self, builder: _Builder) -> None:
        if "positions" not in builder.spec.body:
            self._rotary = Rotary(builder.config, builder.head_width, builder.spec.partial_rotary)
        super().__init__(builder)

    def forward(self, input_ids: Tensor, positions: Tensor, past: Past) -> Tensor:
        x = self._child("tokens")(input_ids)
        context: tuple[Any, ...] = (past,)
        if self._rotary is None:
            x = x + self._child("positions")(positions)
        else:
            context = self._rotary.at(positions, x.dtype), past
        x = self._through("embedding_dropout", x)
        for block in self._child("blocks"):
            x = block(x, *context)
        return self._child("norm")(x)


class Transformer(Decoder):
    """A `Body` under a linear `lm_head`. A family is a subclass that sets `_SPEC`."""

    _SPEC: ClassVar[DecoderSpec]
    _LEFT_OVER = r".*\.rotary_emb\.inv_freq"

    def __init__(self, config: ModelConfig) -> None:
        spec = self._SPEC
        super().__init__(config, spec.architectures)
        self.context_length = config.size(*spec.context_length)
        setattr(self, spec.body_name, body := Body(_Builder(spec, config)))
        table, tied = body._child("tokens").weight, config.flag(*spec.tied)
        self.vocab_size, width = table.shape
        head = (config.on_meta() if tied else config).linear(width, self.vocab_size, spec.head_bias)
        if tied:
            head.weight = table
            head.bias = nn.Parameter(table.new_zeros(self.vocab_size)) if spec.head_bias else None
        self.lm_head = head

    @property
    def _body(self) -> Body:
        return getattr(self, self._SPEC.body_name)

    def forward_head(self, hidden: Tensor) -> Tensor:
        """The logits for any `(..., width)` choice of hidden states."""
        return self.lm_head(hidden)

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self._body.get_submodule(self._SPEC.body["tokens"]), self.lm_head]

    def _own_name(self, key: str) -> str:
        body = f"{self._SPEC.body_name}."
        return key if key.startswith((body, "lm_head.")) else body + key

    def _current_config(self) -> Config:
        embedding, head = (layer.store.params.get("weight") for layer in self._vocabulary_layers())
        saved_as = [self._SPEC.architectures[0]]
        return self.config | {"architectures": saved_as, "tie_word_embeddings": embedding is head}
