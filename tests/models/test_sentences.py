import json
import pickle

import pytest

import nove
import nove.nn.functional as F
from nove import models
from nove.errors import ArgumentError
from tests.models.configs import error, scrambled
from tests.models.encoder_configs import MPNET, inputs

MODES = {
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
    "max": lambda tokens: tokens.amax(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: (w := nove.arange(1.0, len(tokens) + 1)) @ tokens / w.sum(),
}


def expected(model, batch, mode):
    rows = zip(model(**batch), batch["attention_mask"].bool(), strict=True)
    return nove.stack([MODES[mode](hidden[real]) for hidden, real in rows])


def publish(folder, **modules):
    """A model of sentence-transformers, with the config of each module after its encoder."""
    models.save(scrambled(MPNET), folder)
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(modules.items(), 1):
        listed.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            (folder / f"{number}_{kind}").mkdir()
            (folder / f"{number}_{kind}/config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(listed), "utf-8-sig")
    return folder


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_leaves_out_padding_on_either_side(mode, device):
    model, batch = scrambled(MPNET), inputs(MPNET)
    wanted = expected(model, batch, mode)
    model, batch = model.to(device), {name: x.to(device) for name, x in batch.items()}
    assert error(model.embed(**batch, pooling=mode), wanted) < 1e-5
    assert error(model.embed(batch["input_ids"][:1], pooling=mode), wanted[:1]) < 1e-5


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
        {"pooling_mode": ["cls", "mean"]},
    ],
)
def test_the_files_say_what_follows_the_encoder(pooling, tmp_path):
    folder = publish(tmp_path / "first", Pooling=pooling, Dense={"bias": True}, Normalize=None)
    dense = {"linear.weight": nove.randn(5, 64) / 8, "linear.bias": nove.randn(5)}
    nove.save(dense, folder / "2_Dense/model.safetensors")
    model, batch = models.load(folder), inputs(MPNET)
    pooled = nove.cat([expected(model, batch, mode) for mode in ("cls", "mean")], 1)
    vectors = model.embed(**batch)
    assert error(vectors, F.normalize(F.linear(pooled, *dense.values()).tanh())) < 1e-5
    vectors[:, 0].sum().backward()
    assert model.embeddings.word_embeddings.weight.grad.any()
    assert nove.equal(pickle.loads(pickle.dumps(model)).embed(**batch), vectors)
    assert nove.equal(models.load(models.save(model, tmp_path / "again")).embed(**batch), vectors)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({"Pooling": {}, "LayerNorm": None}, "lists Transformer, Pooling, LayerNorm"),
        ({"Pooling": {"pooling_mode": "median"}}, "pooling_mode='median'"),
        ({"Pooling": {"include_prompt": False}}, "include_prompt"),
        ({"Pooling": {}, "Dense": {"activation_function": "my.Own"}}, "activation_function"),
        ({"Pooling": {}, "Dense": {"use_residual": True}}, "use_residual"),
        ({"Pooling": None}, "no 1_Pooling/config.json"),
    ],
)
def test_a_model_loads_though_its_pooling_is_refused(modules, message, tmp_path):
    model = models.load(publish(tmp_path, **modules))
    with pytest.raises((ArgumentError, FileNotFoundError), match=message):
        model.embed(**inputs(MPNET))


def test_a_plain_encoder_needs_a_choice(tmp_path):
    model = models.load(models.save(models.build(MPNET), tmp_path))
    with pytest.raises(ArgumentError, match='pooling="mean"'):
        model.embed(**inputs(MPNET))
    with pytest.raises(ArgumentError, match="pooling must be one of cls"):
        model.embed(**inputs(MPNET), pooling="average")
