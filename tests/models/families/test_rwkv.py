import importlib
import itertools

import pytest

import nove
from nove import models
from nove.text.decode.kv_cache import KVCache, PackedCache

VARIANTS = {
    "4": {"version": 4},
    "5.0": {"version": 5, "gate": False, "rate_per_head": True, "log_bonus": True},
    "5.1": {"version": 5, "rate_per_head": True},
    "5.2": {"version": 5},
    "6": {"version": 6},
    "6 with a trained state": {"version": 6, "time_state": True},
    "7": {"version": 7},
}
RANKS = {"mix_rank": 2, "decay_rank": 3, "erase_rank": 4, "value_rank": 5, "gate_rank": 6}
each_variant = pytest.mark.parametrize("variant", VARIANTS)


def random_model(variant, width=16, head_size=8, **placement):
    sizes = {"vocab_size": 13, "hidden_size": width, "num_hidden_layers": 2, "head_size": head_size}
    config = {"model_type": "rwkv_lm", "intermediate_size": width + 3, **sizes, **RANKS}
    model = models.build(config | VARIANTS[variant], **placement)
    for param in model.parameters():
        param.data += 0.3 * nove.randn_like(param)
    return model.eval()


def error(found, expected):
    return ((found - expected).abs().max() / expected.abs().max()).item()


@each_variant
@nove.no_grad()
def test_token_by_token_and_packed_with_another_sequence_equal_the_whole(variant, device):
    model, ids = random_model(variant, device=device), nove.randint(13, (2, 9), device=device)
    caches, pieces = (KVCache(), KVCache()), []
    for start, stop in itertools.pairwise([0, 1, 2, 3, 7, 8, 9]):
        cache, row = PackedCache(caches, [stop - start] * 2), ids[:, start:stop].reshape(1, -1)
        hidden = model.forward_features(row, position_ids=nove.zeros_like(row), cache=cache)
        pieces.append(model.forward_head(hidden).view(2, stop - start, -1))
        cache.commit()
    assert error(nove.cat(pieces, 1), model(ids)) < 1e-5


@pytest.mark.parametrize("variant", ["4", "5.2", "6 with a trained state", "7"])
def test_gradients(variant):
    model, ids = random_model(variant, 4, 2, dtype=nove.float64), nove.randint(13, (1, 4))
    weights = nove.randn(1, 4, 13, dtype=nove.float64)
    params = list(model.store.select(["blocks.0.att", "blocks.1.att.v*", "*.1.ffn.*_k"]).values())
    assert nove.autograd.gradcheck(lambda *_: (model(ids) * weights).sum(), params)


@each_variant
def test_a_lone_file_and_a_saved_folder_load_as_the_same_model(variant, tmp_path):
    model, ids = random_model(variant), nove.randint(13, (2, 5))
    nove.save(model.state_dict(), tmp_path / "weights.safetensors")
    for location in tmp_path / "weights.safetensors", models.save(model, tmp_path / "folder"):
        loaded = models.load(location)
        assert loaded.config["version"] == VARIANTS[variant]["version"]
        assert loaded(ids).equal(model(ids))


@each_variant
def test_bfloat16_stays_close(variant):
    model, ids = random_model(variant), nove.randint(13, (2, 5))
    expected, found = model(ids), model.bfloat16()(ids)
    assert found.dtype is nove.bfloat16
    assert (found - expected).abs().mean() < 0.05 * expected.abs().max()


def test_padding_may_only_be_at_the_end():
    model, ids = random_model("7"), nove.randint(13, (1, 3))
    assert model(ids, nove.tensor([[1, 1, 0]])).equal(model(ids))
    with pytest.raises(ValueError, match="pad only at the end"):
        model(ids, nove.tensor([[0, 1, 1]]))


def test_a_file_that_lacks_a_tensor_is_refused_by_name(tmp_path):
    for name in "blocks.0.att.w1", "blocks.1.att.k_k":
        weights = random_model("7").state_dict()
        del weights[name]
        nove.save(weights, tmp_path / "weights.safetensors")
        with pytest.raises(nove.MismatchError, match=name):
            models.load(tmp_path / "weights.safetensors")


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore:.torch.jit.script:DeprecationWarning")
@each_variant
def test_logits_match_the_rwkv_package(variant, tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("RWKV_JIT_ON", "0")
    monkeypatch.setenv("RWKV_CUDA_ON", "0")
    monkeypatch.setenv("RWKV_V7_ON", str(int(variant == "7")))
    package = importlib.reload(importlib.import_module("rwkv.model"))
    weights = random_model(variant, 128, 64).state_dict()
    nove.save(weights, tmp_path / "model.safetensors")
    torch.save(
        {name: torch.tensor(x.numpy()) for name, x in weights.items()}, tmp_path / "model.pth"
    )
    ids = nove.randint(13, (1, 20))
    theirs = package.RWKV(str(tmp_path / "model"), "cpu fp32")
    expected = nove.tensor(theirs.forward(ids[0].tolist(), None, full_output=True)[0].numpy())
    found = error(models.load(tmp_path / "model.safetensors")(ids)[0], expected)
    print(f"\nRWKV-{variant} error: {found:.1e}")
    assert found < 1e-4
