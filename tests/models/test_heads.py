import pytest

import nove
from nove import models, nn
from nove.errors import ArgumentError, DTypeError
from tests.models.configs import RESNET, TOKENS, error, scrambled
from tests.models.encoder_configs import ALL, CLASSIFIERS, IMAGES, TEXT, TIMM_VIT, inputs

FAMILIES = "bert", "distilbert", "roberta", "mpnet"
CLASSIFIERS = CLASSIFIERS | {"timm-resnet": RESNET}
SHAPES = {
    "feature-extraction": (3, 9, 32),
    "text-classification": (3, 4),
    "token-classification": (3, 9, 4),
    "question-answering": (3, 9, 2),
    "fill-mask": (3, 9, TOKENS),
}


def again(model, folder):
    return models.load(models.save(model, folder))


@pytest.mark.parametrize("config", CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_labels_give_a_new_head_on_the_same_features(config, tmp_path):
    old, batch, labels = scrambled(config), inputs(config), ["x", "y", "z"]
    model = models.load(models.save(old, tmp_path), labels=labels)
    features = model.forward_features(**batch)
    assert features.shape == (3, model.num_features)
    assert nove.equal(features, old.forward_features(**batch))
    assert nove.equal(model.forward_head(features), model(**batch))
    assert not nove.equal(model(**batch), old(**batch)[:, :3])
    bare = models.load(tmp_path, num_classes=0)
    is_text = "input_ids" in batch
    assert nove.equal(bare(**batch), old.hidden_states(**batch)[-1] if is_text else features)
    assert nove.equal(again(bare, tmp_path / "bare")(**batch), bare(**batch))
    assert (again(model, tmp_path / "new").labels, bare.labels) == (labels, None)


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_any_head_takes_the_place_of_any_other(family, tmp_path):
    model, batch = scrambled(TEXT[f"{family}-tokens"]), inputs(TEXT[family])
    hidden, folder = model.hidden_states(**batch)[-1], models.save(model, tmp_path / "first")
    for head, shape in reversed(SHAPES.items()):
        model = models.load(folder, head=head, num_classes=4 if "class" in head else None)
        assert nove.equal(model.hidden_states(**batch)[-1], hidden)
        assert (logits := model(**batch)).shape == shape
        assert logits[..., -1].std(0).all()
        folder = models.save(model, tmp_path / head)
        assert nove.equal(models.load(folder)(**batch), logits)
        assert nove.equal(models.load(folder, head=head)(**batch), logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_pretraining_head_is_left_off_unless_asked_for(family):
    config = dict(TEXT[f"{family}-masks"])
    model, batch = scrambled(config), inputs(config)
    del config["nove_head"]
    once = dict(model.named_parameters())  # as published: a tied tensor under its first name
    assert models.build(config, once)(**batch).shape == (3, 9, 32)
    masks = models.build(config, once, head="fill-mask").eval()
    assert nove.equal(masks(**batch), model(**batch))
    with pytest.raises(nove.MismatchError, match="bias"):
        models.build(config, models.build(TEXT[family]).state_dict(), head="fill-mask")


@pytest.mark.parametrize(
    ("family", "tied"), [("bert", True), ("distilbert", True), ("mpnet", False)]
)
def test_a_head_for_masks_grows_with_the_vocabulary(family, tied, tmp_path):
    config = TEXT[f"{family}-masks"] | {"tie_word_embeddings": tied}
    model, batch = scrambled(config), inputs(config)
    before, count = model(**batch), len(list(model.parameters()))
    model.resize_token_embeddings(TOKENS + 2)
    assert len(list(model.parameters())) == count
    after = again(model, tmp_path)(**batch)
    assert after.shape[-1] == TOKENS + 2
    assert error(after[..., :TOKENS], before) < 1e-5


def test_a_vit_that_was_pretrained_on_masked_patches_takes_a_classifier():
    state = models.build(IMAGES["vit"]).state_dict()
    extra = {"vit.embeddings.mask_token": nove.ones(1, 1, 32), "decoder.0.bias": nove.ones(192)}
    config = IMAGES["vit"] | {"architectures": ["ViTForMaskedImageModeling"]}
    report = models.build(config, state | extra, num_classes=2).report
    assert set(report.skipped) == {*extra, "vit.pooler.dense.weight", "vit.pooler.dense.bias"}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("distilbert-texts", "classifier"),
        ("roberta-texts", "classifier.out_proj"),
        ("dinov2-images", "classifier"),
        ("resnet-images", "classifier.1"),
        ("timm-vit", "head"),
        ("timm-convnext", "head.fc"),
    ],
)
def test_a_layer_put_in_by_hand_is_saved_with_its_size(name, path, tmp_path):
    model, batch = scrambled(ALL[name]), inputs(ALL[name])
    model.set_submodule(path, nn.Linear(model.num_features, 7))
    assert nove.equal(again(model, tmp_path)(**batch), model(**batch))


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (TEXT["bert"], {"head": "ner"}, "head must be one of .*token-classification"),
        (TEXT["bert"], {"head": "text-classification"}, "give num_classes or labels"),
        (TEXT["bert"], {"head": "fill-mask", "num_classes": 2}, "for classifiers"),
        (IMAGES["vit"], {"head": "fill-mask"}, "takes head='image-classification' or"),
        (TIMM_VIT, {"head": "feature-extraction"}, "takes head='image-classification', not"),
        (TIMM_VIT, {"labels": ["a", "b"], "num_classes": 3}, "there are 2 labels"),
        (TIMM_VIT, {"labels": ["a", "b", "a"]}, "'a' 2 times"),
        (TIMM_VIT, {"labels": []}, "num_classes=0"),
        (TIMM_VIT, {"labels": "cat"}, "list of names"),
        (TIMM_VIT, {"labels": {"cat", "dog"}}, "order of the classes"),
        (TIMM_VIT, {"labels": [0, 1]}, "must be strings"),
    ],
)
def test_a_bad_choice_is_refused(config, options, message):
    with pytest.raises((ArgumentError, DTypeError), match=message):
        models.build(config, **options)
