import json

import gguf
import pytest
import tokenizers

import nove
from nove import models
from tests.models import configs
from tests.models.configs import error
from tests.models.gguf import writing
from tests.store.models import bits
from tests.text import small


def types(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize(
    ("quant", "limit"),
    [("f16", 1e-3), ("bf16", 1e-2), ("Q8_0", 1e-2), ("q5_1", 0.04), ("q5_0", 0.07), ("q4_1", 0.08),
     ("q4_0", 0.13), ("mxfp4", 0.26), ("tq2_0", 0.51), ("tq1_0", 0.51)],
)  # fmt: skip
def test_matrices_take_the_type_where_their_rows_fit_it(quant, limit, tmp_path):
    made = writing.model("llama", hidden_size=256, num_hidden_layers=1)
    found = types(path := writing.saved(tmp_path / "m.gguf", made, quant=quant))
    assert found["blk.0.attn_q.weight"] == quant.upper() and found["output_norm.weight"] == "F32"
    halves = quant in ("f16", "bf16")
    assert found["token_embd.weight"] == (quant.upper() if halves else "Q8_0")
    assert found["blk.0.ffn_down.weight"] == (quant.upper() if halves else "F16")  # rows of 40
    loaded = models.load(path).store.state_dict()
    assert 0 < max(error(loaded[name], x) for name, x in made.named_parameters()) < limit


def test_the_default_type_keeps_every_bit(tmp_path):
    path = writing.saved(tmp_path / "m.gguf", made := writing.model("gpt2").bfloat16())
    assert set(types(path).values()) == {"BF16", "F32"}
    assert bits(models.load(path, dtype=nove.bfloat16).store) == bits(made.store)


def test_the_tokenizer_template_and_end_tokens_go_with_it(tmp_path):
    folder = small.folder(tmp_path / "folder")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 0, 40]}))
    path = models.save(models.load(folder), tmp_path / "m.gguf")
    chat = [{"role": "user", "content": writing.TEXTS[1]}]
    read = models.Tokenizer(path)
    assert read.apply_chat_template(chat) == models.Tokenizer(folder).apply_chat_template(chat)
    for end in 2, 0, 40:
        said = nove.text.Pipeline(path).generate("the", sampler=small.saying([41, end, 42]))
        assert said.text == read.decode([41])


def test_sentencepiece_is_recognised(tmp_path):
    path = writing.saved(tmp_path / "m.gguf", writing.model("llama"), small.spaced_tokenizer())
    for text in writing.TEXTS[0], "the é\n  cat":
        assert models.Tokenizer(path).encode(text) == small.spaced_tokenizer().encode(text).ids


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ("pre_tokenizer", tokenizers.pre_tokenizers.Whitespace()),
        ("pre_tokenizer", tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)),
        ("pre_tokenizer", None),
        ("normalizer", tokenizers.normalizers.Lowercase()),
    ],
)
def test_an_unknown_pre_tokenizer_is_refused(part, value, tmp_path):
    odd = tokenizers.Tokenizer.from_str(small.tokenizer().to_str())
    setattr(odd, part, value)
    with pytest.raises(ValueError, match="unknown pre-tokenizer"):
        writing.saved(tmp_path / "m.gguf", writing.model("llama"), odd)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (writing.CONFIGS["llama"] | {"hidden_act": "relu"}, "SiLU in .*act_fn.* has ReLU"),
        (writing.CONFIGS["gpt2"] | {"scale_attn_by_inverse_layer_idx": True}, "has scale .*h.1"),
        (writing.CONFIGS["gpt2"] | {"activation_function": "gelu"}, "approximate"),
        (writing.CONFIGS["phi2"] | {"qk_layernorm": True}, "no place for .*q_layernorm"),
        (
            writing.CONFIGS["llama"]
            | {"rope_scaling": {"rope_type": "yarn", "factor": 4, "attention_factor": 2}},
            "scaling of rotary",
        ),
        (
            writing.CONFIGS["llama"] | {"rope_scaling": {"type": "dynamic", "factor": 2}},
            "scaling of",
        ),
        (writing.CONFIGS["gemma3"] | {"query_pre_attn_scalar": 24}, "has scale"),
        (
            writing.CONFIGS["gemma3"] | {"layer_types": ["full_attention", "sliding_attention"]},
            "has window",
        ),
        (writing.CONFIGS["qwen2"] | {"head_dim": 16}, "no head_dim of its own"),
        (writing.CONFIGS["gemma3"] | {"sliding_window_pattern": 6}, "full attention"),
        (writing.CONFIGS["qwen3"] | {"architectures": ["Qwen3ForSequenceClassification"]}, "score"),
        (writing.CONFIGS["qwen3"] | {"architectures": ["Qwen3Model"], "num_labels": 0}, "the head"),
        (writing.CONFIGS["rwkv6"] | {"version": 5}, "'rwkv5'.*only for"),
        (writing.CONFIGS["bert"], "'bert'.*only for"),
        (configs.LLAMA, "tokens and the model 50"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_refused(config, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        writing.saved(tmp_path / "m.gguf", models.build(config))
    assert not list(tmp_path.iterdir())


def test_a_window_that_llama_cpp_lacks_becomes_the_context(tmp_path):
    made, ids = writing.model("llama", model_type="mistral", sliding_window=4), nove.arange(4)[None]
    with pytest.warns(UserWarning, match="context is the window, 4 tokens"):
        loaded = models.load(writing.saved(tmp_path / "m.gguf", made))
    assert loaded.context_length == 4 and error(loaded(ids), made(ids)) < 1e-6


def test_a_failure_leaves_the_earlier_file(tmp_path):
    before = writing.saved(path := tmp_path / "m.gguf", made := writing.model("llama")).read_bytes()
    with nove.no_grad():
        made.model.layers[1].mlp.up_proj.weight[3, 3] = 1e6
    with pytest.raises(nove.StoreError, match=r"blk\.1\.ffn_up.*too large for f16"):
        writing.saved(path, made, quant="f16")
    with pytest.raises(ValueError, match="llama-quantize"):
        writing.saved(path, made, quant="q4_k_m")
    with pytest.raises(ValueError, match="quant is for a file"):
        writing.saved(tmp_path / "folder", made, quant="q8_0")
    nove.nn.lora.attach(made, ["*.q_proj"], rank=2)
    with pytest.raises(nove.MismatchError, match="Merge any LoRA"):
        writing.saved(path, made)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
