"""`DecoderSpec`: a family of decoders as data, and the sizes that it reads from a config."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nove import nn
from nove.models.config import FIXED, Options
from nove.models.rotary import Rotary

T = TypeVar("T")

Setting: TypeAlias = tuple[str, T] | T
"""An option's name in config.json with its default, or just a value that no config changes."""

_FULL, _SLIDING = "full_attention", "sliding_attention"


class DecoderSpec(NamedTuple):
    """How a family of decoders is laid out, and how its config is read. The defaults are Llama's.

    `body`, `block`, `attention` and `mlp` give each part's layers as `{role: published name}`. An
    option is `(name in config.json, default)`, or a fixed value. docs/new-family.md lists them.
    """

    name: str
    """What transformers' classes begin with, as "Llama" does in "LlamaForCausalLM"."""
    language_models: tuple[str, ...] = ()
    """Its language model's classes, if not `name + "ForCausalLM"`. It is saved as the first."""
    refused: tuple[str, ...] = ()
    """Options that the family does not compute. A config that switches one on is refused."""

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

    vocab_size: Setting[int] = "vocab_size", 32000
    context_length: Setting[int] = "max_position_embeddings", 2048
    width: Setting[int] = "hidden_size", 4096
    depth: Setting[int] = "num_hidden_layers", 32
    heads: Setting[int] = "num_attention_heads", 32
    kv_heads: Setting[int | None] = "num_key_value_heads", None  # None is `heads`
    head_width: Setting[int | None] = "head_dim", None  # None is `width / heads`
    mlp_width: Setting[int | None] = "intermediate_size", 11008  # None is `4 * width`
    padding_id: Setting[int | None] = "pad_token_id", None

    norm: Callable[..., nn.Module] = nn.RMSNorm
    norm_eps: Setting[float] = "rms_norm_eps", 1e-6
    qk_norm: Setting[bool] = True
    activation: Setting[str] = "hidden_act", "silu"
    scale_by_width: Setting[bool] = True
    scale_width: Setting[float | None] = None  # None is `head_width`
    scale_by_layer: Setting[bool] = False
    scaled_embeddings: bool = False
    logit_cap: Setting[float | None] = None

    rope_theta: float = 10000.0
    sliding_rope_theta: Setting[float | None] = None
    """If set, the layers with a window have rotary options of their own, and this base."""
    partial_rotary: float | None = None
    """The default share of a head that is rotated. With None, it must be the whole head."""

    window: Setting[int | None] = None
    use_window: Setting[bool] = True
    first_sliding_layer: Setting[int] = 0
    full_layer_period: Setting[int | None] = None
    """Every layer whose number, counted from 1, is a multiple of this has no window."""

    attention_bias: Setting[bool] = "attention_bias", False
    output_bias: Setting[bool] | None = None  # None is `attention_bias`
    mlp_bias: Setting[bool] = "mlp_bias", False
    head_bias: bool = False
    tied: Setting[bool] = "tie_word_embeddings", False
    scaled_init: bool = False
    """Whether each branch's last weight starts smaller, so that they add up to the size of one."""

    embedding_dropout: Setting[float] = "embd_pdrop", 0
    attention_dropout: Setting[float] = "attention_dropout", 0
    residual_dropout: Setting[float] = "resid_pdrop", 0


def named(option: Setting[Any]) -> tuple[str, Any]:
    """An option's name and default. A fixed value is the default of a name that no config has."""
    return option if isinstance(option, tuple) else (FIXED, option)


def _optional(options: Options, read: Callable[..., T], option: Setting[Any]) -> T | None:
    """An option whose null means None, as it does in transformers, and not its default."""
    name, default = named(option)
    return None if options.values.get(name, default) is None else read(name, default)


class DecoderSizes:
    """What a spec reads from one config, checked."""

    def __init__(self, spec: DecoderSpec, options: Options) -> None:
        options.refuse(*spec.refused)
        size, positive = options.size, options.positive
        self.vocab_size = size(*named(spec.vocab_size))
        self.context_length = size(*named(spec.context_length))
        self.width, self.depth = size(*named(spec.width)), options.depth(*named(spec.depth))
        head_width = _optional(options, size, spec.head_width)
        heads = named(spec.heads)
        self.heads = size(*heads) if head_width else options.divisor(*heads, of=self.width)
        self.head_width = head_width or self.width // self.heads
        kv_heads = _optional(options, size, spec.kv_heads) or self.heads
        self.kv_heads = options.divisor(named(spec.kv_heads)[0], kv_heads, of=self.heads)
        name, default = named(spec.mlp_width)
        self.mlp_width = size(name, default or 4 * self.width)
        self.norm_eps = positive(*named(spec.norm_eps))
        scale_width = _optional(options, positive, spec.scale_width) or self.head_width
        self.scale = scale_width**-0.5 if options.flag(*named(spec.scale_by_width)) else 1.0
        self.logit_cap = _optional(options, positive, spec.logit_cap)

        self.window, self.sliding = _windows(spec, options, self.depth)
        self.rotary = self.sliding_rotary = None
        if "positions" not in spec.body:
            self.rotary, self.sliding_rotary = _rotaries(spec, options, self.head_width)


def _windows(spec: DecoderSpec, options: Options, depth: int) -> tuple[int | None, list[bool]]:
    """The size of the window, and for each layer whether it has one."""
    if spec.window is None:
        options.refuse("sliding_window")
        return None, [False] * depth
    is_on = options.flag(*named(spec.use_window))
    window = _optional(options, options.size, spec.window) if is_on else None
    if (kinds := options.values.get("layer_types")) is None:
        first = options.size(*named(spec.first_sliding_layer), least=0)
        period = _optional(options, options.size, spec.full_layer_period) or depth + 1
        sliding = [bool(window and n >= first and (n + 1) % period) for n in range(depth)]
    else:
        listed = isinstance(kinds, list | tuple) and len(kinds) == depth
        if not listed or any(kind not in (_FULL, _SLIDING) for kind in kinds):
            why = f"it must give {_FULL} or {_SLIDING} for each of the {depth} layers"
            raise options.refusal("layer_types", why)
        sliding = [kind == _SLIDING for kind in kinds]
        if any(sliding) and window is None:
            raise options.refusal("layer_types", "the config has no sliding window switched on")
    return window if any(sliding) else None, sliding


def _rotaries(spec: DecoderSpec, options: Options, head_width: int) -> tuple[Rotary, Rotary | None]:
    """The rotary positions, and those of the layers with a window if they have their own."""
    name, base = named(spec.sliding_rope_theta)
    if base is None:
        return Rotary(options, head_width, spec.partial_rotary, spec.rope_theta), None
    kinds = options.section("rope_parameters")
    kinds.refuse_others(_FULL, _SLIDING)

    def rotary(section: Mapping[str, Any], theta: object) -> Rotary:
        own = {"rope_scaling": None, "rope_parameters": section, "rope_theta": theta}
        own["original_max_position_embeddings"] = None  # only the section's counts
        return Rotary(options.updated(own), head_width, spec.partial_rotary)

    full = {**kinds.section(_FULL).values, **options.section("rope_scaling").values}
    return (
        rotary(full, options.values.get("rope_theta", spec.rope_theta)),
        rotary(kinds.section(_SLIDING).values, options.positive(name, base)),
    )
