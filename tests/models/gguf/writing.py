"""Small GGUF files as other writers make them, and llama.cpp's own programs.

They begin as `models.save` writes them. test_llama_cpp.py checks that with llama.cpp.
"""

import copy
import json
import re
import shutil
import subprocess
import tempfile

import gguf
import numpy as np
import pytest

import nove
from nove import models
from nove.store.load.sources import open_saved
from tests.models import configs
from tests.text import small

_SIZES = {"vocab_size": small.TOKENS, "max_position_embeddings": 160}
_RWKV = small.CONFIGS["rwkv"] | {"hidden_size": 128, "head_size": 64, "intermediate_size": 96}
CONFIGS = {
    "llama": configs.LLAMA | _SIZES | {"rms_norm_eps": 1e-3, "rope_theta": 500.0},
    "phi2": configs.PHI | _SIZES | {"layer_norm_eps": 1e-3},
    "gpt2": small.CONFIGS["gpt2"] | {"layer_norm_epsilon": 1e-3},
    "qwen2": configs.QWEN2 | _SIZES | {"use_sliding_window": False},
    "qwen3": configs.QWEN3 | _SIZES,
    "gemma3": configs.GEMMA3 | _SIZES | {"query_pre_attn_scalar": 16, "final_logit_softcapping": 3},
    "phi3": configs.PHI3 | _SIZES | {"sliding_window": None, "original_max_position_embeddings": 4},
    "bert": configs.BERT | _SIZES | {"layer_norm_eps": 1e-3},
    "rwkv6": _RWKV | {"version": 6, "num_hidden_layers": 3},
    "rwkv7": _RWKV,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
TOKENIZERS = "gpt-2", "smollm", "llama-bpe", "tekken", "qwen2", "gpt-4o", "llama", "rwkv"
_BERT = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_epsilon": "layer_norm_eps",
}
TEXTS = [
    "the cat sat on the mat",
    " naïve  café,\n\n日本語 🙂   ",
    "it's 12345 the<s>cat</s> IT'S theCat/\n",
    "a      b\t\tc",
]


def llama_cpp(program, *arguments):
    """What one of llama.cpp's programs prints."""
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not on PATH; conda-forge's llama.cpp has it")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def model(arch, **changes):
    nove.manual_seed(0)
    made = models.build(CONFIGS[arch] | changes).eval()
    with nove.no_grad():
        for tensor in made.parameters():
            tensor += 0.05 * nove.randn_like(tensor)
    return made


def byte_level(tokenizer=None, pre="gpt-2", rows=small.TOKENS):
    """The keys for a byte-level tokenizer."""
    described = json.loads((tokenizer or small.tokenizer()).to_str())
    added = {each["content"]: each for each in described["added_tokens"]}
    ids = described["model"]["vocab"] | {text: each["id"] for text, each in added.items()}
    tokens = sorted(ids, key=ids.get)
    types = [(3 if added[text]["special"] else 4) if text in added else 1 for text in tokens]
    return _vocabulary("gpt2", tokens, types, rows) | {
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.merges": [" ".join(pair) for pair in described["model"]["merges"]],
    }


def sentencepiece():
    words = [*"▁thecasmon", "▁t", "he", "at", "▁the", "▁c", "▁cat", "th", "▁s", "▁▁", "▁▁▁", "▁▁▁▁"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *words]
    keys = _vocabulary("llama", tokens, [2, 3, 3] + [6] * 256 + [1] * len(words))
    scores = [-1e9 if "▁▁" in text else -float(n) for n, text in enumerate(tokens)]
    return keys | {"tokenizer.ggml.scores": scores + [0.0] * (small.TOKENS - len(tokens))}


WORLD = [bytes([n]) for n in range(256)] + [
    b"the",
    b" cat",
    b"\n\n",
    "日本".encode(),
    b"'s",
    b"\\n",
]


def world():
    tokens = ["<s>", *(repr(piece)[2:-1] for piece in WORLD)]
    keys = _vocabulary("rwkv", tokens, [3] + [1] * len(WORLD))
    ids = {"tokenizer.ggml.bos_token_id": 0, "tokenizer.ggml.eos_token_id": 0}
    return keys | ids | {"tokenizer.chat_template": "rwkv-world"}


def keys_of(kind):
    """The keys of one of the `TOKENIZERS`."""
    others = {"llama": sentencepiece, "rwkv": world}
    return others[kind]() if kind in others else byte_level(pre=kind)


def _vocabulary(kind, tokens, types, rows=small.TOKENS):
    unused = [f"[PAD{n}]" for n in range(len(tokens), rows)]
    return {
        "tokenizer.ggml.model": kind,
        "tokenizer.ggml.tokens": tokens + unused,
        "tokenizer.ggml.token_type": types + [5] * len(unused),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": small.TEMPLATE,
    }


def saved(path, made, tokenizer=None, **options):
    """The model as `models.save` writes it, with a tokenizer."""
    made = copy.copy(made)
    made.tokenizer = models.Tokenizer(tokenizer or small.tokenizer())
    made.tokenizer.bos_token, made.tokenizer.eos_token = "<s>", "</s>"
    made.tokenizer.chat_template = small.TEMPLATE
    return models.save(made, path, **options)


def contents(arch, made):
    """The keys of the architecture, and the arrays under llama.cpp's names, to alter."""
    if arch == "bert":  # which nove only reads
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, 2)
        arrays = {
            names.get_name(name, (".weight", ".bias")): parameter.detach().numpy()
            for name, parameter in made.named_parameters()
            if not name.startswith("pooler")
        }
        return {f"bert.{key}": made.config[name] for key, name in _BERT.items()}, arrays
    with tempfile.TemporaryDirectory() as folder:
        file = open_saved(saved(f"{folder}/m.gguf", made), "model")
        keys = {key: value for key, value in file.values.items() if key.startswith(f"{arch}.")}
        return keys, {name: stored.array().copy() for name, stored in file.tensors.items()}


def tensors(arch, made):
    return contents(arch, made)[1]


def write_arrays(path, arch, keys, arrays, **options):
    """A value of None leaves a key out. A pair of bytes and a type is a quantised tensor."""
    writer = gguf.GGUFWriter(path, arch, **options)
    for key, value in keys.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind.UINT32 if kind == kind.INT32 else kind)
    for name, array in arrays.items():
        array, kind = array if isinstance(array, tuple) else (array, None)
        writer.add_tensor(name, np.ascontiguousarray(array), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write(path, arch, made, keys=(), arrays=None, **options):
    """The model as a GGUF, with a tokenizer. `keys` adds to its header."""
    vocabulary = (
        {} if "tokenizer.ggml.model" in keys else world() if "rwkv" in arch else byte_level()
    )
    header, own = contents(arch, made)
    return write_arrays(path, arch, header | vocabulary | dict(keys), arrays or own, **options)


def write_rescaled(path, made):
    """An RWKV 6 whose hidden states llama.cpp halves after each block."""
    arrays = tensors("rwkv6", made)
    for key in filter(re.compile("time_mix_output|channel_mix_value").search, arrays):
        arrays[key] = arrays[key] / 2 ** int(key.split(".")[1])
    return write(path, "rwkv6", made, {"rwkv6.rescale_every_n_layers": 1}, arrays)


def llama3_divisors(head_width=64, base=5e5, factor=32):
    """Llama 3.2's rope_freqs.weight."""
    turns = 8192 * base ** -(np.arange(0, head_width, 2) / head_width) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    return (1 / (kept + (1 - kept) / factor)).astype("f")
