"""Small GGUF files, laid out as llama.cpp's converter does, and llama.cpp's own programs.

The names are from the gguf library's tables. test_llama_cpp.py checks the rest with llama.cpp.
"""

import json
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest

import nove
from nove import models
from tests.models import configs
from tests.text import small

_SIZES = {"vocab_size": small.TOKENS, "max_position_embeddings": 160}
_RWKV = small.CONFIGS["rwkv"] | {"hidden_size": 128, "head_size": 64, "intermediate_size": 96}
CONFIGS = {
    "llama": configs.LLAMA | _SIZES | {"rms_norm_eps": 1e-3, "rope_theta": 500.0},
    "phi2": configs.PHI | _SIZES | {"layer_norm_eps": 1e-3},
    "gpt2": small.CONFIGS["gpt2"] | {"layer_norm_epsilon": 1e-3},
    "bert": configs.BERT | _SIZES | {"layer_norm_eps": 1e-3},
    "rwkv6": _RWKV | {"version": 6, "num_hidden_layers": 3},
    "rwkv7": _RWKV,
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


def header(arch, config):
    """The keys of the architecture."""
    get = lambda *names: next((config[name] for name in names if name in config), None)  # noqa: E731
    width, heads = get("hidden_size", "n_embd"), get("num_attention_heads", "n_head")
    keys = {
        "context_length": get("max_position_embeddings", "n_positions") or 1 << 20,
        "embedding_length": width,
        "feed_forward_length": get("intermediate_size") or 4 * width,
        "block_count": get("num_hidden_layers", "n_layer"),
        "attention.head_count": heads or 0,
        "attention.head_count_kv": get("num_key_value_heads"),
        "attention.key_length": get("head_dim"),
        "attention.value_length": get("head_dim"),
        "attention.layer_norm_rms_epsilon": get("rms_norm_eps"),
        "attention.layer_norm_epsilon": get("layer_norm_eps", "layer_norm_epsilon") or 1e-5,
        "rope.freq_base": get("rope_theta"),
        "wkv.head_size": get("head_size"),
    }
    if arch == "phi2":
        keys["rope.dimension_count"] = width // heads // 2
    if arch == "rwkv6":
        keys |= {"time_mix_extra_dim": 32, "time_decay_extra_dim": 64}
    if arch == "rwkv7":
        ranks = {"decay": 32, "iclr": 32, "value_residual_mix": 32, "gate": 64}
        keys |= {f"attention.{name}_lora_rank": rank for name, rank in ranks.items()}
    return {f"{arch}.{key}": value for key, value in keys.items() if value is not None}


def tensors(arch, made):
    """The model's arrays, under llama.cpp's names and in its layout."""
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == arch)
    names, arrays = gguf.get_tensor_name_map(kind, 64), {}
    for name, parameter in made.named_parameters():  # so a tied head is left out
        if not name.startswith("pooler"):
            key = names.get_name(_hub_name(arch, name), (".weight", ".bias"))
            key = key or re.sub(r"blocks(\.\d+)\.att\.x(_.)", r"blk\1.time_mix_lerp\2", name)
            key += "" if key.endswith((".weight", ".bias")) else ".weight"
            arrays[key] = _laid_out(arch, made.config, key, parameter.detach().numpy())
    for block in range(made.config["num_hidden_layers"]) if "rwkv" in arch else ():
        mix, letters = f"blk.{block}.time_mix_", "wkvrg" if arch == "rwkv6" else "rwkvag"
        shares = [arrays.pop(f"{mix}lerp_{letter}.weight") for letter in letters]
        arrays[f"{mix}lerp_fused.weight"] = np.stack(shares)[:, None, None]
    for n in "012" if arch == "rwkv7" else ():  # unused, but llama.cpp demands them
        arrays[f"blk.0.time_mix_v{n}.weight"] = arrays[f"blk.0.time_mix_a{n}.weight"]
    return arrays


def _hub_name(arch, name):
    """What RWKV's tensors are called in the files that llama.cpp converts."""
    if "rwkv" not in arch:
        return name
    words = {"emb": "embeddings", "ln0": "pre_ln", "att": "attention", "ffn": "feed_forward"}
    name = ".".join(words.get(word, word) for word in name.split("."))
    if name == "head.weight":
        return name
    if arch == "rwkv6" or not name.startswith("blocks") or "pre_ln" in name:
        return f"rwkv.{name}"
    return name.replace("blocks", "model.layers")


def _laid_out(arch, config, key, array):
    if arch == "llama" and (found := re.search(r"attn_([qk])\.", key)):
        heads = config["num_attention_heads" if found[1] == "q" else "num_key_value_heads"]
        return array.reshape(heads, 2, -1, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
    if "rwkv" not in arch:
        return array
    if re.search(r"time_mix_(decay_)?[wavg][12]\.", key):
        return array.mT
    return array.reshape(-1) if "r_k" in key else array.squeeze()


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
    keys = header(arch, made.config) | vocabulary | dict(keys)
    return write_arrays(path, arch, keys, arrays or tensors(arch, made), **options)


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
