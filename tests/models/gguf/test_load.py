import gguf
import numpy as np
import pytest

import nove
from nove import models
from tests.models.configs import error
from tests.models.gguf import writing
from tests.models.gguf.writing import LLAMA3
from tests.store.models import bits

IDS = nove.tensor([[5, 9, 200, 3, 77, 41, 8]])


@pytest.mark.parametrize("arch", writing.CONFIGS)
def test_each_family_comes_back_as_it_was(arch, tmp_path):
    made = writing.model(arch)
    loaded = models.load(writing.write(tmp_path / "weights", arch, made))
    if arch == "bert":  # llama.cpp keeps no pooler
        assert loaded.report.missing == ["pooler.dense.weight", "pooler.dense.bias"]
        loaded.pooler = made.pooler
    if arch == "gemma3":  # whose norms were rounded as 1 was added to them
        assert error(loaded(IDS), made(IDS)) < 1e-5
        made.store.transfer(loaded)
    assert bits(loaded.store) == bits(made.store) and nove.equal(loaded(IDS), made(IDS))
    assert nove.equal(models.load(models.save(loaded, tmp_path / "out"))(IDS), made(IDS))


def test_biases_wide_heads_and_a_head_of_its_own(tmp_path):
    options = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
    made = writing.model("llama", head_dim=12, **options)
    path = writing.write(tmp_path / "m.gguf", "llama", made)
    assert bits(models.load(path).store) == bits(made.store)
    assert bits(models.build(made.config, path).store) == bits(made.store)


def test_phis_fused_projections(tmp_path):
    arrays = writing.tensors("phi2", made := writing.model("phi2"))
    for name in [name for name in arrays if "attn_q." in name]:
        parts = [arrays.pop(name.replace("_q.", f"_{letter}.")) for letter in "qkv"]
        arrays[name.replace("_q.", "_qkv.")] = np.concatenate(parts)
    path = writing.write(tmp_path / "m.gguf", "phi2", made, arrays=arrays)
    assert bits(models.load(path).store) == bits(made.store)


def test_rwkvs_rescaling_is_undone(tmp_path):
    path = writing.write_rescaled(tmp_path / "m.gguf", made := writing.model("rwkv6"))
    assert bits(models.load(path).store) == bits(made.store)


def test_llama3s_scaling_is_recognised_from_its_divisors(tmp_path):
    made = writing.model("llama", head_dim=64, rope_theta=5e5, rope_scaling=LLAMA3)
    arrays = writing.tensors("llama", made)
    assert np.allclose(arrays["rope_freqs.weight"], writing.llama3_divisors())
    loaded = models.load(writing.write(tmp_path / "a.gguf", "llama", made, arrays=arrays))
    assert loaded.config["rope_scaling"] == LLAMA3 and nove.equal(loaded(IDS), made(IDS))
    arrays["rope_freqs.weight"][3] = 2
    with pytest.raises(ValueError, match=r"not as Llama 3\.1 does"):
        models.load(writing.write(tmp_path / "b.gguf", "llama", made, arrays=arrays))


def test_a_folder_a_split_file_and_another_dtype(tmp_path):
    writing.write(tmp_path / "m.gguf", "llama", made := writing.model("llama"), split_max_tensors=8)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')  # as on the Hub
    (tmp_path / "generation_config.json").write_text("of another model")
    loaded = models.load(tmp_path, dtype=nove.bfloat16)
    assert bits(loaded.store) == bits(made.bfloat16().store)
    assert nove.text.Pipeline(tmp_path).generate("the", max_tokens=1).tokens
    with pytest.raises(ValueError, match="give the first"):
        models.load(tmp_path / "m-00002-of-00003.gguf")


def test_quantised_weights_give_the_logits_of_their_values(tmp_path):
    arrays = writing.tensors("llama", made := writing.model("llama"))
    kind = gguf.GGMLQuantizationType.Q4_0
    packed = {k: gguf.quantize(a, kind) for k, a in arrays.items() if a.shape[1:] == (32,)}
    files = (
        writing.write(tmp_path / name, "llama", made, arrays=arrays | changed)
        for name, changed in [
            ("q.gguf", {name: (blocks, kind) for name, blocks in packed.items()}),
            ("f.gguf", {name: gguf.dequantize(blocks, kind) for name, blocks in packed.items()}),
        ]
    )
    quantised, plain = (models.load(path)(IDS) for path in files)
    assert nove.equal(quantised, plain) and 0 < error(quantised, made(IDS)) < 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.type": "adapter"}, "general.type='adapter'"),
        ({"llama.expert_count": 8}, "expert_count=8"),
        ({"llama.block_count": None}, "lacks block_count"),
        ({"llama.attention.head_count_kv": [2, 1]}, r"head_count_kv=\[2, 1\]"),
        ({"llama.rope.scaling.type": "longrope"}, "longrope"),
        ({"llama.rope.dimension_count": 4}, "rotates all of a head"),
    ],
)
def test_what_nove_lacks_is_refused_by_name(keys, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        models.load(writing.write(tmp_path / "m.gguf", "llama", writing.model("llama"), keys))


def test_other_architectures_and_tensors_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'mamba'.*only bert, gemma3, gpt2"):
        models.load(writing.write_arrays(tmp_path / "a.gguf", "mamba", {}, {}))
    arrays = writing.tensors("llama", made := writing.model("llama"))
    arrays["blk.0.attn_q_norm.weight"] = np.ones(8, "f")
    with pytest.raises(nove.MismatchError, match="attn_q_norm"):
        models.load(writing.write(tmp_path / "b.gguf", "llama", made, arrays=arrays))
