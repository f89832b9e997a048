"""The config.json that a GGUF's header stands for. It is read as llama.cpp reads it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nove.errors import ArgumentError
from nove.models.config import Config, Options
from nove.models.rotary import Rotary
from nove.store.files.saved import Saved
from nove.store.load.rename import below

ROPE_DIVISORS = "rope_freqs.weight"
LONGROPE = {f"{kind}_factor": f"rope_factors_{kind}.weight" for kind in ("long", "short")}
ROPE_TENSORS = ROPE_DIVISORS, *LONGROPE.values()

_LLAMA3 = {
    "rope_type": "llama3",
    "original_max_position_embeddings": 8192,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}


class Header(Options):
    """The keys of a GGUF's own architecture, such as "block_count" for "llama.block_count"."""

    def __init__(self, saved: Saved) -> None:
        self.saved, self.general = saved, Options(saved.values, saved.label)
        if "split.no" in saved.values and self.general.size("split.no", least=0):
            raise self.general.refusal("split.no", "it is a later part, so give the first")
        self.general.choice("general.type", "model", ["model"])
        self.arch = self.general.choice("general.architecture", None, _CONFIGS)
        own = {name: saved.values[key] for name, key in below(self.arch, saved.values).items()}
        # An array, such as one with a size for each layer, is then refused like any odd value.
        own = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in own.items()}
        super().__init__(own, saved.label)
        self.width = self.size("embedding_length")

    def has(self, tensor: str) -> bool:
        """Whether the file has this tensor."""
        return tensor in self.saved.tensors

    def rows(self, table: str) -> int:
        """The number of vectors in an embedding."""
        if not self.has(table):
            raise ArgumentError(f"{self.saved.label} lacks the tensor {table}.")
        return math.prod(self.saved.tensors[table].shape) // self.width

    @property
    def heads(self) -> int:
        """The number of query heads."""
        return self.size("attention.head_count")

    @property
    def kv_heads(self) -> int:
        """The number of key and value heads."""
        return self.size("attention.head_count_kv", self.heads)

    @property
    def head_width(self) -> int:
        """The number of features in a head."""
        return self.size("attention.key_length", self.width // self.heads)


def config_of(saved: Saved) -> Config:
    """The config of the model in a GGUF. Raises if nove lacks its architecture."""
    header = Header(saved)
    rows = header.rows("token_embd.weight")
    ids = {  # one outside the vocabulary stands for none
        name: token
        for name in ("bos_token_id", "eos_token_id")
        if type(token := saved.values.get(f"tokenizer.ggml.{name}")) is int and 0 <= token < rows
    }
    return {"vocab_size": rows, **ids, **_CONFIGS[header.arch](header)}


def _sizes(header: Header) -> Config:
    return {
        "hidden_size": header.width,
        "intermediate_size": header.size("feed_forward_length"),
        "num_hidden_layers": header.size("block_count"),
    }


def _rotary_decoder(header: Header) -> Config:
    header.refuse("expert_count")
    config = _sizes(header) | {
        "num_attention_heads": header.heads,
        "num_key_value_heads": header.kv_heads,
        "head_dim": header.head_width,
        "max_position_embeddings": header.size("context_length"),
        "tie_word_embeddings": not header.has("output.weight"),
        "rope_theta": header.positive("rope.freq_base", 10000.0),
        "partial_rotary_factor": (
            header.size("rope.dimension_count", header.head_width) / header.head_width
        ),
    }
    scaling = _llama3_scaling(header, config) if header.has(ROPE_DIVISORS) else _scaling(header)
    return config | ({"rope_scaling": scaling} if scaling else {})


def _scaling(header: Header) -> Config | None:
    kind = header.choice("rope.scaling.type", "linear", ["none", "linear", "yarn"])
    older = header.values.get("rope.scale_linear") or 1.0
    factor = header.values.get("rope.scaling.factor") or older  # 0 stands for none
    if kind == "none" or factor == 1:
        return None
    header.refuse(
        "rope.scaling.attn_factor",
        "rope.scaling.yarn_attn_factor",
        "rope.scaling.yarn_ext_factor",
        "rope.scaling.yarn_log_multiplier",
    )
    scaling = {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        scaling |= {
            "original_max_position_embeddings": header.size(
                "rope.scaling.original_context_length", header.size("context_length")
            ),
            "beta_fast": header.positive("rope.scaling.yarn_beta_fast", 32),
            "beta_slow": header.positive("rope.scaling.yarn_beta_slow", 1),
        }
    return scaling


def _llama3_scaling(header: Header, config: Config) -> Config:
    """Llama 3.1's scaling is in the file only as what each frequency is divided by."""
    divisors, label = header.saved.tensors[ROPE_DIVISORS].array(), header.saved.label
    scaling = _LLAMA3 | {"factor": float(divisors.max(initial=1))}
    if divisors.shape == (header.head_width // 2,) and _scaling(header) is None:
        plain, scaled = (
            Rotary(Options(config | {"rope_scaling": each}, label), header.head_width, None).freqs
            for each in (None, scaling)
        )
        if np.allclose(plain / scaled, divisors, rtol=1e-4):
            return scaling
    raise ArgumentError(
        f"{label} scales its rotary frequencies by {ROPE_DIVISORS}, and not as Llama 3.1 does, "
        "which is the only such scaling that nove reads. Load the model's safetensors files."
    )


def _like_llama(model_type: str, header: Header) -> Config:
    eps = header.positive("attention.layer_norm_rms_epsilon")
    return _rotary_decoder(header) | {"model_type": model_type, "rms_norm_eps": eps}


def _llama(header: Header) -> Config:
    return _like_llama("llama", header) | {
        "attention_bias": header.has("blk.0.attn_q.bias"),
        "mlp_bias": header.has("blk.0.ffn_up.bias"),
    }


def _gemma3(header: Header) -> Config:
    depth, window = header.size("block_count"), header.size("attention.sliding_window", 0, least=0)
    period = header.size("attention.sliding_window_pattern", 6) if window else 1
    # The file does not say how scores are scaled. llama.cpp knows the 27B model by its depth.
    scalar = header.width // header.heads if depth == 62 else header.head_width
    return _like_llama("gemma3_text", header) | {
        "query_pre_attn_scalar": scalar,
        "sliding_window": window or header.size("context_length"),
        "sliding_window_pattern": period,
        "rope_local_base_freq": header.positive("rope.freq_base_swa", 10000.0),
        "final_logit_softcapping": header.values.get("final_logit_softcapping") or None,
    }


def _phi3(header: Header) -> Config:
    config = _like_llama("phi3", header) | {
        "sliding_window": header.size("attention.sliding_window", 0, least=0) or None,
        "pad_token_id": None,
    }
    if not all(map(header.has, LONGROPE.values())):
        return config
    tensors = header.saved.tensors
    return config | {
        "original_max_position_embeddings": header.size("rope.scaling.original_context_length"),
        "rope_scaling": {
            "rope_type": "longrope",
            "attention_factor": header.positive("rope.scaling.attn_factor", 1.0),
            **{option: tensors[name].array().tolist() for option, name in LONGROPE.items()},
        },
    }


def _phi(header: Header) -> Config:
    eps = header.positive("attention.layer_norm_epsilon")
    return _rotary_decoder(header) | {"model_type": "phi", "layer_norm_eps": eps}


def _gpt2(header: Header) -> Config:
    return {
        "model_type": "gpt2",
        "n_embd": header.width,
        "n_inner": header.size("feed_forward_length"),
        "n_layer": header.size("block_count"),
        "n_head": header.heads,
        "n_positions": header.rows("position_embd.weight"),
        "layer_norm_epsilon": header.positive("attention.layer_norm_epsilon"),
        "tie_word_embeddings": not header.has("output.weight"),
    }


def _bert(header: Header) -> Config:
    return _sizes(header) | {
        "model_type": "bert",
        "num_attention_heads": header.heads,
        "max_position_embeddings": header.rows("position_embd.weight"),
        "type_vocab_size": header.rows("token_types.weight"),
        "layer_norm_eps": header.positive("attention.layer_norm_epsilon"),
    }


def _rwkv(header: Header) -> Config:
    if header.positive("attention.layer_norm_epsilon", 1e-5) != 1e-5:
        raise header.refusal("attention.layer_norm_epsilon", "RWKV's is 1e-05")
    head_size = header.size("wkv.head_size")
    return _sizes(header) | {"model_type": "rwkv_lm", "head_size": head_size, "eos_token_id": 0}


def _rwkv6(header: Header) -> Config:
    return _rwkv(header) | {
        "version": 6,
        "mix_rank": header.size("time_mix_extra_dim"),
        "decay_rank": header.size("time_decay_extra_dim"),
    }


def _rwkv7(header: Header) -> Config:
    return _rwkv(header) | {
        "version": 7,
        "decay_rank": header.size("attention.decay_lora_rank"),
        "erase_rank": header.size("attention.iclr_lora_rank"),
        "gate_rank": header.size("attention.gate_lora_rank"),
        "value_rank": header.size("attention.value_residual_mix_lora_rank"),
    }


_CONFIGS: dict[str, Callable[[Header], Config]] = {
    "bert": _bert,
    "gemma3": _gemma3,
    "gpt2": _gpt2,
    "llama": _llama,
    "phi2": _phi,
    "phi3": _phi3,
    "qwen2": partial(_like_llama, "qwen2"),
    "qwen3": partial(_like_llama, "qwen3"),
    "rwkv6": _rwkv6,
    "rwkv7": _rwkv7,
}
"""By llama.cpp's name for the architecture."""
