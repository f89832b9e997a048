"""One configurable transformer encoder, for text and images. A family gives an `EncoderSpec`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import FIXED, ModelConfig, Option, Options
from nove.models.text_model import join_heads, split_heads
from nove.nn import functional as F
from nove.nn.module import forward_hooks_of

Layout: TypeAlias = Mapping[str, "str | Layout"]
"""Layers in the order that they run, as `{published name: role}`. A nested one is a submodule.

`Builder.layer` has the roles. A submodule with `query`, `key` and `value`, or with `qkv`, is a
`SelfAttention`. A `post_norm` first adds the input of its branch.
"""
Steps: TypeAlias = tuple[tuple[str, str], ...]
"""A layout as it runs: each child's name, and what it takes beside the last child's output."""

_PROJECTIONS = "query", "key", "value", "qkv"
_PROJECTED = dict(query="query", key="key", value="value")
_ATTENDED = dict(dense="output", dropout="dropout", LayerNorm="post_norm")
_EXPANDED = dict(dense="up", activation="activation")
_REDUCED = dict(dense="down", dropout="dropout", LayerNorm="post_norm")
_ATTENTION: Layout = dict(self=_PROJECTED, output=_ATTENDED)


class EncoderSpec(NamedTuple):
    """A block's two branches, and how the config is read. The defaults are BERT's.

    A branch with no `post_norm` is added to its input at its end.
    """

    attention: Mapping[str, str | Layout] = dict(attention=_ATTENTION)
    mlp: Mapping[str, str | Layout] = dict(intermediate=_EXPANDED, output=_REDUCED)

    width: Option[int] = "hidden_size", 768
    depth: Option[int] = "num_hidden_layers", 12
    heads: Option[int] = "num_attention_heads", 12
    head_width: str = FIXED  # by default `width / heads`
    mlp_width: Option[int] = "intermediate_size", 3072
    activation: Option[str] = "hidden_act", "gelu"
    norm_eps: Option[float] = "layer_norm_eps", 1e-12
    qkv_bias: Option[bool] = FIXED, True
    layer_scale: Option[float] = FIXED, 1.0
    layer_scale_name: str = "gamma"

    dropout: Option[float] = "hidden_dropout_prob", 0.1
    attention_dropout: Option[float] = "attention_probs_dropout_prob", 0.1
    drop_path: Option[float] = "drop_path_rate", 0
    drop_path_grows: bool = False
    """Whether the rate rises from 0 in the first block to `drop_path` in the last."""


class LayerScale(nn.Module):
    """Multiplies each feature by a learned number."""

    def __init__(self, name: str, scale: nn.Parameter) -> None:
        super().__init__()
        self._name = name
        setattr(self, name, scale)

    def forward(self, x: Tensor) -> Tensor:
        return x * getattr(self, self._name)


class DropPath(nn.Dropout):
    """Stochastic depth: in training, drops each example's whole branch with probability `p`."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        return input * F.dropout(input.new_ones(len(input), *[1] * (input.ndim - 1)), self.p)


class SwiGLU(nn.Module):
    """The SiLU of the first half of the features, times the second half."""

    def forward(self, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up


class Builder:
    """The sizes that a spec reads from a config, or from `options`, and the layer for each role."""

    def __init__(self, spec: EncoderSpec, config: ModelConfig, options: Options | None = None):
        self.spec, self.config, self.options = spec, config, options or config
        self.width, self.depth = self.options.size(*spec.width), self.options.depth(*spec.depth)
        self.heads = self.options.divisor(*spec.heads, of=self.width)
        self.head_width = self.options.size(spec.head_width, self.width // self.heads)
        self.roles: dict[str, Callable[[], nn.Module]] = {}
        """Further roles, such as those of a head."""

    def layer(self, role: str, index: int = 0) -> nn.Module:
        """A new layer with this role, for the block numbered `index`."""
        spec, config, options, width = self.spec, self.config, self.options, self.width
        inner, mixed = options.size(*spec.mlp_width), self.heads * self.head_width
        bias, eps = options.flag(*spec.qkv_bias), options.positive(*spec.norm_eps)
        share = index / max(self.depth - 1, 1) if spec.drop_path_grows else 1
        if role in ("query", "key", "value"):
            return config.linear(width, mixed, bias)
        if role in ("norm", "post_norm"):
            return nn.LayerNorm(width, eps, **config.placement)
        makers: dict[str, Callable[[], nn.Module]] = {
            "qkv": lambda: config.linear(width, 3 * mixed, bias),
            "output": lambda: config.linear(mixed, width),
            "up": lambda: config.linear(width, inner),
            "gate_up": lambda: config.linear(width, 2 * inner),
            "down": lambda: config.linear(inner, width),
            "dense": lambda: config.linear(width, width),
            "activation": lambda: options.activation(*spec.activation),
            "gelu": nn.GELU,
            "relu": nn.ReLU,
            "swiglu": SwiGLU,
            "tanh": nn.Tanh,
            "dropout": lambda: options.dropout(*spec.dropout),
            "drop_path": lambda: DropPath(share * options.fraction(*spec.drop_path)),
            "layer_scale": lambda: LayerScale(
                spec.layer_scale_name, config.constant(options.number(*spec.layer_scale), width)
            ),
        }
        return (makers | self.roles)[role]()

    def add(self, module: nn.Module, layout: Layout, index: int = 0) -> Steps:
        """Give `module` the children in `layout`."""
        for name, part in layout.items():
            if isinstance(part, str):
                setattr(module, name, self.layer(part, index))
            elif any(role in _PROJECTIONS for role in part.values()):
                setattr(module, name, SelfAttention(self, part))
            else:
                setattr(module, name, Chain(self, part, index))
        return steps_of(layout)


def roles_in(layout: Layout, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each layer's role, and its dotted name."""
    for name, part in layout.items():
        if isinstance(part, str):
            yield part, prefix + name
        else:
            yield from roles_in(part, f"{prefix}{name}.")


def steps_of(layout: Layout) -> Steps:
    """What `run` needs to know of a layout."""

    def takes(part: str | Layout) -> str:
        if isinstance(part, str):
            return "sum" if part == "post_norm" else ""
        roles = dict(roles_in(part)).keys()
        return "context" if roles & _PROJECTIONS else "residual" if "post_norm" in roles else ""

    return tuple((name, takes(part)) for name, part in layout.items() if part not in _PROJECTIONS)


def run(
    module: nn.Module,
    steps: Steps,
    x: Tensor,
    residual: Any = None,
    bias: Tensor | None = None,
    first_of: int = 0,
) -> Tensor:
    """`x` through these children of `module`. See `Block` for `first_of`."""
    for name, takes in steps:
        layer = getattr(module, name)
        inputs = {"residual": (x, residual), "context": (x, bias)}.get(takes, (x,))
        if takes == "sum":
            x = layer(x + residual)
        elif first_of and isinstance(layer, Chain | SelfAttention):
            x = layer(*inputs, first_of=first_of)
        elif first_of and type(layer) is nn.Dropout and layer.training and layer.p:
            x = layer(x.repeat(1, first_of, 1))[:, :1]  # its mask depends on the whole shape
        else:
            x = layer(*inputs)
    return x


class Chain(nn.Module):
    """Layers that run one after another."""

    def __init__(self, builder: Builder, layout: Layout, index: int = 0) -> None:
        super().__init__()
        self._steps = builder.add(self, layout, index)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_steps" not in state:  # a part of BERT in a pickle of version 1
            self._steps = steps_of(_REDUCED if "LayerNorm" in state else _EXPANDED)

    def __getitem__(self, name: str) -> nn.Module:
        return self._modules[name]

    def __setitem__(self, name: str, layer: nn.Module) -> None:
        self.add_module(name, layer)

    def forward(self, x: Tensor, other: Tensor | None = None, first_of: int = 0) -> Tensor:
        """`other` is the bias if the chain has the attention, and else the branch's input."""
        if self._steps[0][1] != "context":
            return run(self, self._steps, x, other, None, first_of)
        return run(self, self._steps, x, x[:, :1] if first_of else x, other, first_of)


class SelfAttention(nn.Module):
    """Attention of every position to every other, and then any further layers of its layout."""

    # A pickle of version 1 has neither.
    _projections: tuple[str, ...] = tuple(_PROJECTED)
    _steps: Steps = ()

    def __init__(self, builder: Builder, layout: Layout) -> None:
        super().__init__()
        self.head_width = builder.head_width
        self.dropout = builder.options.fraction(*builder.spec.attention_dropout)
        self._projections = tuple(name for name, role in layout.items() if role in _PROJECTIONS)
        self._steps = builder.add(self, layout)

    def forward(self, x: Tensor, bias: Tensor | None = None, first_of: int = 0) -> Tensor:
        """`bias` is added to the scores. See `Block` for `first_of`."""
        dropout = self.dropout if self.training else 0.0
        first_only = bool(first_of) and not dropout  # whose mask depends on the number of queries
        layers = [getattr(self, name) for name in self._projections]
        if len(layers) == 1:
            query, key, value = split_heads(layers[0](x), self.head_width).chunk(3, 1)
            query = query[:, :, :1] if first_only else query
        else:
            inputs = zip(layers, (x[:, :1] if first_only else x, x, x), strict=True)
            query, key, value = (split_heads(f(each), self.head_width) for f, each in inputs)
        if first_only and bias is not None:
            bias = bias[..., :1, :]
        mixed = F.scaled_dot_product_attention(query, key, value, bias, dropout)
        mixed = mixed[:, :, :1] if first_of else mixed
        return run(self, self._steps, join_heads(mixed), first_of=first_of)


def _branches_of(spec: EncoderSpec) -> list[tuple[Steps, bool]]:
    """Each branch's steps, and whether they include adding its input."""
    return [(steps_of(each), "post_norm" in dict(roles_in(each))) for each in spec[:2]]


class Block(nn.Module):
    """Attention and then a feed-forward layer, each in a residual branch."""

    def __init__(self, builder: Builder, index: int) -> None:
        super().__init__()
        builder.add(self, {**builder.spec.attention, **builder.spec.mlp}, index)
        self._branches = _branches_of(builder.spec)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_branches" not in state:  # BERT's in a pickle of version 1, with a ModuleDict
            self._branches = _branches_of(EncoderSpec())
            self.attention.__class__ = Chain
            self.attention._steps = steps_of(_ATTENTION)

    def forward(self, x: Tensor, bias: Tensor | None = None, first_of: int = 0) -> Tensor:
        """With the length as `first_of`, the output at the first position, `(batch, 1, width)`."""
        residual = x[:, :1] if first_of else x
        for steps, adds_input in self._branches:
            branch = run(self, steps, x, residual, bias, first_of)
            x = residual = branch if adds_input else residual + branch
        return x


def through(layers: Any, x: Tensor, states: list[Tensor] | None, *others: Any) -> Tensor:
    """`x` through each of `layers`. A list of `states` gains `x` and each layer's output."""
    for layer in layers:
        if states is not None:
            states.append(x)
        x = layer(x, *others)
    if states is not None:
        states.append(x)
    return x


def may_skip_positions(blocks: Any, *others: nn.Module) -> bool:
    """Whether nothing could tell if the last block gave only its first position.

    A classifier that reads no other saves most of that block's work. A hook or a user's layer, in
    the block or among the `others` that its output passes through, may need them all.
    """
    return (
        len(blocks) > 0
        and type(blocks[-1]) is Block
        and not any(isinstance(part, nn.Sequential) for part in blocks[-1].modules())
        and all(map(_is_unchanged, (*blocks[-1].modules(), *others)))
    )


def _is_unchanged(module: nn.Module) -> bool:
    is_ours = type(module).__module__.startswith("nove.") and "forward" not in vars(module)
    return is_ours and forward_hooks_of(module) is None


def first_position(blocks: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The blocks' output at the first position, `(batch, 1, width)`."""
    *earlier, last = blocks
    return last(through(earlier, x, None, bias), bias, x.shape[1])


class Encoder(nn.Module):
    """The blocks, one after another."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.layer = nn.ModuleList(Block(builder, index) for index in range(builder.depth))

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        states: list[Tensor] | None = None,
        first_only: bool = False,
    ) -> Tensor:
        """The last block's output, or its first position alone. See `through` for `states`."""
        bias = self._bias(x, bias)
        if first_only:
            return first_position(self.layer, x, bias)
        return through(self.layer, x, states, bias)

    def _bias(self, x: Tensor, padding: Tensor | None) -> Tensor | None:
        """What every block adds to its attention scores."""
        return padding
