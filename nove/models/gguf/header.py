"""The header of a GGUF for a model: the inverse of `config.py`, which checks it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from nove.backend.dtypes import Array
from nove.models.base import Model
from nove.models.config import Config, Options
from nove.models.decoder_layers import Attention
from nove.models.gguf.config import LONGROPE, ROPE_DIVISORS
from nove.models.rotary import Rotary

Keys: TypeAlias = dict[str, Any]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_ARCHITECTURES = {
    "gemma3_text": "gemma3",
    "gpt2": "gpt2",
    "llama": "llama",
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


def header_of(model: Model, arch: str, depth: int, shapes: Shapes) -> tuple[Keys, dict[str, Array]]:
    """The keys of the architecture, and the tensors that stand for options."""
    width = shapes["token_embd.weight"][1]
    keys: Keys = {"block_count": depth, "embedding_length": width}
    if arch in _RWKV_RANKS:
        ranks = {key: shapes[f"blk.0.{name}.weight"][-1] for key, name in _RWKV_RANKS[arch].items()}
        own = {
            "context_length": 1 << 20,  # it has none, and this is what llama.cpp's files say
            "feed_forward_length": shapes["blk.0.channel_mix_key.weight"][0],
            "attention.head_count": 0,
            "attention.layer_norm_epsilon": 1e-5,
            "wkv.head_size": model.get_submodule("blocks.0.att").head_width,
        }
        return keys | ranks | own, {}
    attention = next(layer for layer in model.modules() if isinstance(layer, Attention))
    head_width, queries = attention.head_width, shapes["blk.0.attn_output.weight"][1]
    fused = shapes.get("blk.0.attn_qkv.weight")
    kv_width = (fused[0] - queries) // 2 if fused else shapes["blk.0.attn_k.weight"][0]
    eps = next(vars(layer)["eps"] for layer in model.modules() if "eps" in vars(layer))
    norm = "layer_norm" if "output_norm.bias" in shapes else "layer_norm_rms"
    keys |= {
        "context_length": model.context_length,
        "feed_forward_length": shapes["blk.0.ffn_down.weight"][1],
        "attention.head_count": queries // head_width,
        "attention.head_count_kv": kv_width // head_width,
        f"attention.{norm}_epsilon": float(eps),
    }
    if arch in ("llama", "qwen3", "gemma3"):  # the others' heads divide the width
        keys |= {"attention.key_length": head_width, "attention.value_length": head_width}
    if arch == "gpt2":
        return keys, {}
    rope, tensors = _rope(model, arch, head_width)
    return keys | rope | _windows(model, arch), tensors


def _windows(model: Model, arch: str) -> Keys:
    layers = (layer for layer in model.modules() if isinstance(layer, Attention))
    windows = [getattr(layer, "window", None) for layer in layers]
    if (window := next(filter(None, windows), None)) is None:
        return {}
    if arch == "gemma3":
        period = [*windows, None].index(None) + 1
        return {"attention.sliding_window": window, "attention.sliding_window_pattern": period}
    if window >= model.context_length:
        return {}
    warnings.warn(
        f"llama.cpp has no sliding window for this family, so the GGUF's context is the window, "
        f"{window} tokens, within which the results are the same.",
        stacklevel=5,
    )
    return {"context_length": window}


def _rope(model: Model, arch: str, head_width: int) -> tuple[Keys, dict[str, Array]]:
    config, keys = model.config, dict[str, Any]()
    sections = config.get("rope_parameters") or {}
    rope = config.get("rope_scaling") or sections
    if arch == "gemma3":
        rope = (sections.get("full_attention") or {}) | (config.get("rope_scaling") or {})
        local = (sections.get("sliding_attention") or {}).get("rope_theta")
        keys["rope.freq_base_swa"] = float(local or config.get("rope_local_base_freq") or 1e4)
        keys["final_logit_softcapping"] = float(config.get("final_logit_softcapping") or 0)
    base = rope.get("rope_theta") or config.get("rope_theta") or (1e6 if arch == "gemma3" else 1e4)
    width = (rotary := rotaries(model)[-1]).width
    keys |= {"rope.freq_base": float(base), "rope.dimension_count": width}
    kind, name = rope.get("rope_type") or rope.get("type"), "original_max_position_embeddings"
    original = config.get(name) or rope.get(name) or model.context_length
    factor = float(rope.get("factor") or model.context_length / original)
    if "long_factor" in rope:
        usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(original))
        keys["rope.scaling.attn_factor"] = float(rope.get("attention_factor") or usual)
        keys["rope.scaling.original_context_length"] = original
        return keys, {key: np.array(rope[option], np.float32) for option, key in LONGROPE.items()}
    if kind == "llama3" and arch == "llama":
        plain = base ** -(np.arange(0, width, 2) / width)
        return keys, {ROPE_DIVISORS: (plain / rotary.freqs).astype(np.float32)}
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
        keys["rope.scaling.original_context_length"] = original
    return keys, {}


def rotaries(model: Model) -> list[Rotary]:
    """Each set of rotary positions that the model has."""
    held = (value for layer in model.modules() for value in vars(layer).values())
    return [value for value in held if isinstance(value, Rotary)]
