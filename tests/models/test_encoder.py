"""What holds for every family on the configurable encoder, and for the other models of images."""

import copy
import pickle
from pathlib import Path

import pytest

import nove
import nove.nn.functional as F
from benchmarks.floor import count_operations
from nove import models, nn, optim
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.models.encoder import SelfAttention
from tests.models.configs import RESNET, error, scrambled
from tests.models.encoder_configs import ALL, CLASSIFIERS, IMAGES, TEXT, TIMM, TIMM_VIT, inputs

GOLDEN = Path(__file__).parent / "golden" / "v1"
OF_IMAGES = IMAGES | TIMM | {"timm-resnet": RESNET}


def each(table):
    return pytest.mark.parametrize("config", table.values(), ids=table)


def with_args(config, **args):
    return config | {"model_args": config["model_args"] | args}


@pytest.mark.parametrize("name", ["mpnet-texts", "dinov2-images", "timm-convnext"])
def test_a_classifier_learns_on_every_device(name, device):
    model, batch = models.build(ALL[name], device=device).eval(), inputs(ALL[name], device)
    optimizer, losses = optim.Adam(model.parameters(), 3e-3), []
    for _ in range(4):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(**batch), nove.arange(3, device=device))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.9 * losses[0]
    assert all(p.grad is not None or "mask_token" in k for k, p in model.named_parameters())


@pytest.mark.slow
@each(CLASSIFIERS)
def test_a_pickle_and_half_precision(config):
    model, batch = scrambled(config), inputs(config)
    logits = model(**batch)
    assert nove.equal(pickle.loads(pickle.dumps(model))(*batch.values()), logits)
    half = models.build(config, model.store, dtype=nove.bfloat16).eval()(**batch)
    assert half.dtype == nove.bfloat16
    assert 0 < error(half, logits) < 0.2


@pytest.mark.parametrize(
    ("config", "rates"),
    [
        (TEXT["distilbert-texts"], "dropout attention_dropout seq_classif_dropout"),
        (TEXT["distilbert-answers"], "dropout attention_dropout qa_dropout"),
        (
            TEXT["roberta-texts"],
            "hidden_dropout_prob attention_probs_dropout_prob classifier_dropout",
        ),
        (TEXT["mpnet-tokens"], "hidden_dropout_prob attention_probs_dropout_prob"),
        (IMAGES["vit"], "hidden_dropout_prob attention_probs_dropout_prob"),
        (IMAGES["dinov2"], "hidden_dropout_prob attention_probs_dropout_prob drop_path_rate"),
        (IMAGES["convnext"], "drop_path_rate"),
        (TIMM_VIT, "drop_rate pos_drop_rate proj_drop_rate attn_drop_rate drop_path_rate"),
        (TIMM["timm-convnext"], "drop_rate drop_path_rate"),
    ],
)
def test_each_dropout_acts_in_training_only(config, rates):
    def with_rates(**given):
        given = dict.fromkeys(rates.split(), 0) | given
        return with_args(config, **given) if "model_args" in config else config | given

    plain, batch = models.build(with_rates()), inputs(config)
    assert nove.equal(expected := plain(**batch), plain(**batch))
    for rate in rates.split():
        model = models.build(with_rates(**{rate: 0.5}), plain.store)
        assert error(model(**batch), expected) > 0.01
        assert nove.equal(model.eval()(**batch), expected)


@pytest.mark.parametrize("name", ["distilbert", "roberta", "mpnet"])
def test_padding_changes_nothing_and_positions_run_out(name):
    model, batch = scrambled(TEXT[name]), inputs(TEXT[name])
    assert error(model(**batch)[1, :-3], model(batch["input_ids"][1:2, :-3])[0]) < 1e-5
    ids = nove.full((1, 16), 5)
    assert model.context_length == 16
    assert nove.equal(model(inputs_embeds=model.get_input_embeddings()(ids)), model(ids))
    with pytest.raises(ShapeError, match=r"17 tokens.*holds 16"):
        model(nove.full((1, 17), 5))


@each(OF_IMAGES)
def test_bad_images_are_named(config):
    model, images = models.build(config), nove.rand(2, 3, 32, 32)
    with pytest.raises(ShapeError, match=r"\(batch, 3, height, width\), not \(2, 32, 32, 3\)"):
        model(images.permute(0, 2, 3, 1))
    with pytest.raises(ShapeError, match=r"not \(3, 32, 32\)"):
        model(pixel_values=images[0])
    with pytest.raises(DTypeError, match=r"preprocessing.*uint8"):
        model(images.to(nove.uint8))
    with pytest.raises(DTypeError, match="must be a tensor, not ndarray"):
        model(images.numpy())


@each({"transformers": IMAGES["vit-images"], "timm": TIMM_VIT})
def test_a_vit_takes_another_size_only_if_told_to(config):
    model, images = models.build(config), nove.rand(2, 3, 48, 24)
    with pytest.raises(ShapeError, match=r"48x24.*32x32.*interpolate_pos_encoding=True"):
        model(images)
    assert model(images, interpolate_pos_encoding=True).shape == (2, 3)
    assert model.hidden_states(images, interpolate_pos_encoding=True)[-1].shape[1] == 1 + 6 * 3


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("distilbert", "hidden_size", 64),
        ("distilbert-answers", "num_labels", 3),
        ("roberta", "architectures", ["RobertaForCausalLM"]),
        ("roberta", "pad_token_id", 17),
        ("xlm-roberta", "position_embedding_type", "rotary"),
        ("mpnet", "relative_attention_num_buckets", 16),
        ("vit", "patch_size", 64),
        ("vit", "image_size", [32]),
        ("vit", "pruned_heads", {"0": [1]}),
        ("vit", "architectures", ["ViTForMaskedImageModeling"]),
        ("dinov2", "layerscale_value", "1"),
        ("convnext", "depths", [1, 1]),
        ("resnet", "layer_type", "preactivation"),
        ("timm-vit", "architecture", "vit_base_patch16_clip_224"),
        ("timm-vit", "global_pool", "map"),
        ("timm-vit", "model_args", {"reg_tokens": 4}),
        ("timm-convnext", "model_args", {"use_grn": True}),
    ],
)
def test_an_unsupported_option_is_refused_by_name(name, option, value):
    with pytest.raises(ArgumentError, match=option):
        models.build(ALL[name] | {option: value})


def test_each_published_submodule_is_called():
    model, called = models.build(TEXT["bert-texts"]), set()
    parts = {k: m for k, m in model.named_modules() if not isinstance(m, nn.ModuleList)}
    for name, module in parts.items():
        module.register_forward_hook(lambda *_, name=name: called.add(name))
    model(**inputs(TEXT["bert"]))
    assert called == set(parts)
    attention = model.bert.encoder.layer[0].attention
    assert attention["self"] is attention.self


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("bert-texts", "bert.encoder.layer.1.intermediate.activation"),
        ("distilbert-texts", "distilbert.transformer.layer.1.ffn.activation"),
        ("mpnet-texts", "mpnet.encoder.layer.1.intermediate.activation"),
        ("vit-images", "vit.encoder.layer.1.intermediate.activation"),
        ("timm-vit", "blocks.1.mlp.act"),
    ],
)
def test_the_last_block_skips_positions_only_where_nothing_can_tell(name, activation):
    model, batch, lengths = scrambled(ALL[name]), inputs(ALL[name]), []
    logits, hooked = model(**batch), copy.deepcopy(model)
    hooked.get_submodule(activation).register_forward_hook(lambda _, x, y: lengths.append(y.shape))
    assert error(hooked(**batch), logits) < 1e-5
    assert lengths[0][1] == model.hidden_states(**batch)[-1].shape[1]
    assert count_operations(lambda: model(**batch)) < 0.8 * count_operations(
        lambda: hooked(**batch)
    )
    for each in model, hooked:
        each.set_submodule(activation, Centred())
    assert nove.equal(model(**batch), hooked(**batch))


@each(CLASSIFIERS)
def test_skipping_positions_changes_no_dropout_mask(config):
    model, batch = scrambled(config).train(), inputs(config)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.2
        elif isinstance(layer, SelfAttention):
            layer.dropout = 0.2

    def seeded():
        nove.manual_seed(0)
        model.zero_grad()
        (logits := model(**batch)).square().sum().backward()
        gradients = (p.grad.flatten() for p in model.parameters() if p.grad is not None)
        return logits, nove.cat([*gradients])

    skipping = seeded()
    for layer in model.modules():
        layer.register_forward_hook(lambda *_: None)
    assert max(map(error, skipping, seeded())) < 1e-4


@pytest.mark.slow
@each(CLASSIFIERS)
def test_a_compiled_classifier_is_one_graph(config):
    model, batch = scrambled(config), inputs(config)
    compiled = nove.compile(model, fullgraph=True)
    with nove.no_grad():
        for _ in range(2):
            assert error(compiled(**batch), model(**batch)) < 1e-5


def test_berts_pickles_of_version_1(tmp_path):
    cases, ids = pickle.loads((GOLDEN / "bert.pickle").read_bytes())
    for model, expected in cases:
        assert error(model(ids), expected) < 1e-5
        assert (model.num_features, len(model.hidden_states(ids))) == (4, 2)
        assert nove.equal(models.load(models.save(model, tmp_path))(ids), model(ids))
        assert nove.equal(pickle.loads(pickle.dumps(model))(ids), model(ids))
