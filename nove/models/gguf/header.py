"""The header of a GGUF for a model: the inverse of `config.py`, which checks it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import ArgumentError
from nove.models.base import Model
from nove.models.config import Config, Options
from nove.models.decoder_spec import DecoderSizes
from nove.models.gguf.config import LONGROPE, ROPE_DIVISORS
from nove.models.rotary import Rotary
from nove.models.transformer import Transformer

Keys: TypeAlias = dict[str, Any]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_ARCHITECTURES = {
    "gemma3_text": "gemma3",
    "gpt2": "gpt2",
    "llama": "llama",
    "ministral": "llama",
    "mistral": "llama",
    "phi": "phi2",
    "phi3": "phi3",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "rwkv6": "rwkv6",
    "rwkv7": "rwkv7",
}
"""llama.cpp's, by `model_type`."""
_RWKV_RANKS = {
    "rwkv6": {
        "time_mix_extra_dim": "time_mix_w2",
        "time_decay_extra_dim": "time_mix_decay_w2",
    },
    "rwkv7": {
        "attention.decay_lora_rank": "time_mix_w2",
        "attention.iclr_lora_rank": "time_mix_a2",
        "attention.gate_lora_rank": "time_mix_g2",
        "attention.value_residual_mix_lora_rank": "time_mix_v2",
    },
}
"""The tensor whose last dimension each key is."""


def architecture_of(config: Config) -> str:
    """llama.cpp's name for a model's family."""
    kind = config.get("model_type", config.get("architecture"))
    kind = f"rwkv{config['version']}" if kind == "rwkv_lm" else kind
    if kind not in _ARCHITECTURES:
        why = f"a GGUF is written only for {', '.join(_ARCHITECTURES)}. Save it as a folder"
        raise Options({"model_type": kind}, "The model").refusal("model_type", why)
    return _ARCHITECTURES[kind]


def refusal(arch: str, why: str) -> ArgumentError:
    """The error for a model that llama.cpp would run differently."""
    return ArgumentError(
        f"llama.cpp's {arch} {why}, so a GGUF would be another model. Nothing was saved. "
        "A folder keeps every option."
    )


def sizes_of(model: Transformer) -> DecoderSizes:
    """What the model's config comes to."""
    return DecoderSizes(model.spec, Options(model.config, "The model's config"))


def header_of(model: Model, arch: str, shapes: Shapes) -> tuple[Keys, dict[str, Array]]:
    """The keys of the architecture, and the tensors that stand for options."""
    if not isinstance(model, Transformer):
        return _rwkv(model, arch, shapes), {}
    sizes, norm = (
        sizes_of(model),
        "layer_norm" if "output_norm.bias" in shapes else "layer_norm_rms",
    )
    keys: Keys = {
        "block_count": sizes.depth,
        "embedding_length": sizes.width,
        "context_length": sizes.context_length,
        "feed_forward_length": sizes.mlp_width,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        f"attention.{norm}_epsilon": float(sizes.norm_eps),
    }
    if arch in ("llama", "qwen3", "gemma3"):
        keys |= dict.fromkeys(["attention.key_length", "attention.value_length"], sizes.head_width)
    elif sizes.heads * sizes.head_width != sizes.width:
        raise refusal(arch, f"has no head_dim of its own, and this model's is {sizes.head_width}")
    if sizes.rotary is None:
        return keys, {}
    rope, tensors = _rope(sizes.rotary, arch)
    return keys | rope | (_gemma3(sizes) if arch == "gemma3" else _within_window(sizes)), tensors


def _rwkv(model: Model, arch: str, shapes: Shapes) -> Keys:
    ranks = {key: shapes[f"blk.0.{name}.weight"][-1] for key, name in _RWKV_RANKS[arch].items()}
    blocks = model.get_submodule("blocks")
    return ranks | {
        "block_count": len(blocks.store.children),
        "embedding_length": shapes["token_embd.weight"][1],
        "context_length": 1 << 20,  # it has none, and this is what llama.cpp's files say
        "feed_forward_length": shapes["blk.0.channel_mix_key.weight"][0],
        "attention.head_count": 0,
        "attention.layer_norm_epsilon": 1e-5,
        "wkv.head_size": blocks.get_submodule("0.att").head_width,
    }


def _gemma3(sizes: DecoderSizes) -> Keys:
    keys: Keys = {"final_logit_softcapping": float(sizes.logit_cap or 0)}
    if sizes.window is None or sizes.sliding_rotary is None:
        return keys
    if all(sizes.sliding):
        raise refusal("gemma3", "needs a layer with full attention")
    return keys | {
        "attention.sliding_window": sizes.window,
        "attention.sliding_window_pattern": sizes.sliding.index(False) + 1,
        "rope.freq_base_swa": float(sizes.sliding_rotary.base),
    }


def _within_window(sizes: DecoderSizes) -> Keys:
    if sizes.window is None or sizes.window >= sizes.context_length:
        return {}
    warnings.warn(
        "llama.cpp has no sliding window for this family, so the GGUF's context is the window, "
        f"{sizes.window} tokens, within which the results are the same.",
        stacklevel=6,
    )
    return {"context_length": sizes.window}


def _rope(rotary: Rotary, arch: str) -> tuple[Keys, dict[str, Array]]:
    keys: Keys = {"rope.freq_base": float(rotary.base), "rope.dimension_count": rotary.width}
    values = rotary.values
    if rotary.kind == "llama3" and arch == "llama":
        plain = rotary.base ** -(np.arange(0, rotary.width, 2) / rotary.width)
        return keys, {ROPE_DIVISORS: (plain / rotary.freqs).astype(np.float32)}
    if rotary.kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = values["original_max_position_embeddings"]
    if rotary.kind == "longrope" and arch == "phi3":
        keys["rope.scaling.attn_factor"] = float(rotary._gain)
        return keys, {key: np.array(values[option], np.float32) for option, key in LONGROPE.items()}
    if rotary.kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rotary.kind, "rope.scaling.factor": float(values["factor"])}
    return keys, {}
