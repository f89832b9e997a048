"""Against llama.cpp's own programs. Each test is skipped if its program is not on PATH."""

import json

import gguf
import numpy as np
import pytest

import nove
from nove import models
from tests.models.configs import error
from tests.models.gguf import writing
from tests.models.gguf.writing import llama_cpp
from tests.text import small

pytestmark = pytest.mark.parity

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40}
BERT = {"bert.attention.causal": False, "tokenizer.ggml.token_type_count": 2}
EXACT = "-t", 1, "-c", 160, "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"


def last_logits(path):
    """The tokens that llama.cpp makes of a text, and its logits after them."""
    output = "--save-logits", "--logits-output-dir", path.parent
    llama_cpp("llama-debug", "-m", path, "-p", writing.TEXTS[2], *EXACT, *output)
    stem = path.with_name(f"llamacpp-{path.stem}")
    tokens, logits = np.fromfile(f"{stem}-tokens.bin", "i4"), np.fromfile(f"{stem}.bin", "f4")
    return tokens.tolist(), nove.tensor(logits)


@pytest.mark.parametrize(
    ("arch", "changes"),
    [
        *((arch, {}) for arch in writing.CONFIGS if arch != "bert"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
        ("llama", {"rope_scaling": YARN}),
        ("llama", {"rope_scaling": writing.LLAMA3, "head_dim": 64, "rope_theta": 5e5}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}),
        ("llama", {"model_type": "mistral", "sliding_window": None}),
        ("qwen3", {"rope_scaling": YARN}),
        ("gemma3", {"sliding_window_pattern": 1}),
        (
            "gemma3",
            {"num_hidden_layers": 3, "sliding_window_pattern": 3, "tie_word_embeddings": False},
        ),
        ("phi3", {"original_max_position_embeddings": 512, "max_position_embeddings": 2048}),
        ("phi3", {"rope_scaling": None, "partial_rotary_factor": 0.5}),
        ("phi2", {"tie_word_embeddings": True, "num_key_value_heads": 2}),
    ],
)
def test_the_logits_are_llama_cpps(arch, changes, tmp_path):
    made = writing.model(arch, **changes)
    tokens, expected = last_logits(path := writing.saved(tmp_path / "m.gguf", made))
    # llama.cpp looks GELU up in a table of float16.
    limit = 2e-3 if arch in ("gpt2", "phi2", "gemma3") else 1e-4
    for each in made, models.load(path):
        assert error(small.logits_of(each, tokens)[-1], expected) < limit


@pytest.mark.parametrize(("quant", "limit"), [("bf16", 0.02), ("q8_0", 0.03), ("q4_1", 0.03)])
def test_llama_cpp_runs_the_quantised_weights(quant, limit, tmp_path):
    made = writing.model("llama", initializer_range=0.02)
    tokens, expected = last_logits(path := writing.saved(tmp_path / "m.gguf", made, quant=quant))
    # It rounds the activations too.
    assert error(small.logits_of(models.load(path), tokens)[-1], expected) < limit


def test_rwkvs_rescaling_is_llama_cpps(tmp_path):
    path = writing.write_rescaled(tmp_path / "m.gguf", writing.model("rwkv6"))
    tokens, expected = last_logits(path)
    # llama.cpp does not scale the norms' epsilon with the hidden states.
    assert error(small.logits_of(models.load(path), tokens)[-1], expected) < 1e-3


def test_berts_hidden_states_are_llama_cpps(tmp_path):
    path = writing.write(tmp_path / "m.gguf", "bert", writing.model("bert"), BERT)
    raw = "--pooling", "none", "--embd-normalize", -1, "--embd-output-format", "array"
    expected = json.loads(llama_cpp("llama-embedding", "-m", path, "-p", "the cat", *EXACT, *raw))
    ids = nove.tensor([small.tokenizer().encode("the cat").ids])
    assert error(models.load(path)(ids)[0], nove.tensor(expected)) < 2e-3  # as for GELU above


@pytest.mark.parametrize("quant", ["Q8_0", "Q4_K_M", "Q2_K", "IQ4_XS"])
def test_its_quantisers_file_gives_the_logits_of_its_dequantised_weights(quant, tmp_path):
    made = writing.model("llama", hidden_size=256, intermediate_size=256, initializer_range=0.02)
    whole, packed, unpacked = (
        tmp_path / f"{name}.gguf" for name in ("whole", "packed", "unpacked")
    )
    llama_cpp("llama-quantize", writing.write(whole, "llama", made), packed, quant, 1)
    llama_cpp("llama-quantize", "--allow-requantize", packed, unpacked, "F32", 1)
    kinds = {tensor.tensor_type.name for tensor in gguf.GGUFReader(packed).tensors}
    assert quant.removesuffix("_M") in kinds
    tokens, expected = last_logits(unpacked)
    logits = small.logits_of(models.load(packed), tokens)
    assert error(logits, small.logits_of(models.load(unpacked), tokens)) < 1e-5
    assert error(logits[-1], expected) < 1e-4 < error(small.logits_of(made, tokens)[-1], expected)


@pytest.mark.parametrize("kind", writing.TOKENIZERS)
def test_the_tokens_are_llama_cpps(kind, tmp_path):
    path = writing.write(
        tmp_path / "a.gguf", "llama", writing.model("llama"), writing.keys_of(kind)
    )
    text = "".join(writing.TEXTS)
    text = text.replace("<s>", "") if kind == "rwkv" else text  # World has no special texts
    (tmp_path / "text").write_text(text)
    for file in path, models.save(models.load(path), tmp_path / "b.gguf"):
        expected = llama_cpp("llama-tokenize", "-m", file, "-f", tmp_path / "text", "--ids")
        assert models.Tokenizer(path).encode(text) == json.loads(expected)
