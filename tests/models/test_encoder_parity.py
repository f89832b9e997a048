"""The encoders of text and images, against transformers and timm."""

import os
import re

import pytest

import nove
from nove import models
from tests.models import encoder_configs as configs
from tests.models.configs import error, padding, scrambled
from tests.models.encoder_configs import IMAGES, TEXT, TIMM_CONVNEXT
from tests.models.test_parity import (
    assert_gradients_are,
    open_in_transformers,
    to_torch,
)

pytestmark = pytest.mark.parity

VARIANTS = {name: config for name, config in TEXT.items() if "xlm" not in name} | IMAGES
VARIANTS |= {
    "xlm-roberta-texts": TEXT["xlm-roberta-texts"],
    "distilbert-options": TEXT["distilbert-masks"]
    | {"activation": "relu", "tie_word_embeddings": False, "pad_token_id": 3},
    "roberta-options": TEXT["roberta-masks"]
    | {"pad_token_id": 0, "hidden_act": "silu", "layer_norm_eps": 0.1},
    "mpnet-options": TEXT["mpnet-texts"]
    | {"pad_token_id": 0, "relative_attention_num_buckets": 40},
    "vit-options": IMAGES["vit"]
    | {"qkv_bias": False, "head_dim": 4, "patch_size": [8, 4], "pooler_output_size": 5},
    "dinov2-options": IMAGES["dinov2-images"]
    | {"use_swiglu_ffn": True, "mlp_ratio": 2, "use_mask_token": False, "image_size": 32},
    "convnext-options": IMAGES["convnext-images"]
    | {"num_stages": 2, "hidden_sizes": [8, 8], "depths": [1, 2], "patch_size": 2}
    | {"layer_scale_init_value": 0.0, "hidden_act": "relu", "layer_norm_eps": 0.1},
    "resnet-basic": IMAGES["resnet-images"]
    | {"layer_type": "basic", "hidden_act": "silu", "downsample_in_first_stage": True},
    "resnet-early": IMAGES["resnet"]
    | {"downsample_in_bottleneck": True, "hidden_sizes": [8, 16], "depths": [1, 2]},
    "vit-no-classes": IMAGES["vit-images"] | {"id2label": {}},
}


def as_torch(inputs):
    return {key: to_torch(x) if nove.is_tensor(x) else x for key, x in inputs.items()}


def result(output):
    import torch

    if "start_logits" in output:
        return torch.stack([output.start_logits, output.end_logits], -1)
    return output[0]


def published_gradients(reference):
    """By their names in files, which transformers changes as it loads."""
    from transformers.core_model_loading import revert_weight_conversion

    named = reference.named_parameters(remove_duplicate=False)
    grads = revert_weight_conversion(reference, {k: p.grad for k, p in named if p.grad is not None})
    return {k.replace(".gamma", ".weight").replace(".beta", ".bias"): x for k, x in grads.items()}


def assert_agree(model, reference, inputs):
    """In outputs, hidden states and gradients. Gives the outputs' error."""
    ours = model(**inputs)
    output = reference(**as_torch(inputs), output_hidden_states=True)
    theirs = result(output)
    assert error(ours, theirs) < 1e-4
    with nove.no_grad():
        for own, other in zip(model.hidden_states(**inputs), output.hidden_states, strict=True):
            assert error(own, other) < 1e-4
    weights = nove.randn(ours.shape)
    (ours * weights).sum().backward()
    (theirs * to_torch(weights)).sum().backward()
    assert_gradients_are(model, published_gradients(reference))
    return error(ours, theirs)


@pytest.mark.parametrize("config", VARIANTS.values(), ids=VARIANTS)
def test_transformers_opens_a_saved_model_and_agrees(config, tmp_path):
    model, inputs = scrambled(config), configs.inputs(config)
    folder = models.save(model, tmp_path / "ours")
    reference, info = open_in_transformers(folder, config["architectures"][0])
    assert not any(info.values())
    assert_agree(model, reference, inputs)
    reference.save_pretrained(tmp_path / "theirs")
    assert nove.equal(models.load(tmp_path / "theirs")(**inputs), model(**inputs))


def pair(config, tmp_path):
    model = scrambled(config)
    return model, open_in_transformers(models.save(model, tmp_path), config["architectures"][0])[0]


@pytest.mark.parametrize("name", ["bert", "distilbert", "roberta", "mpnet"])
def test_embeddings_in_place_of_ids(name, tmp_path):
    inputs = {"inputs_embeds": nove.randn(3, 9, 32), "attention_mask": padding()}
    assert_agree(*pair(TEXT[name], tmp_path), inputs)


def test_mpnets_far_positions(tmp_path):
    config = TEXT["mpnet"] | {"max_position_embeddings": 200}
    assert_agree(*pair(config, tmp_path), {"input_ids": nove.randint(2, 50, (1, 198))})


@pytest.mark.parametrize("name", ["vit-images", "dinov2-images"])
def test_images_of_another_size(name, tmp_path):
    inputs = {"pixel_values": nove.randn(2, 3, 59, 24), "interpolate_pos_encoding": True}
    assert_agree(*pair(IMAGES[name], tmp_path), inputs)


@pytest.mark.parametrize("name", ["vit-images", "dinov2"])
def test_the_state_dict_of_a_model_in_memory(name, tmp_path):
    (model, reference), inputs = pair(IMAGES[name], tmp_path), configs.inputs(IMAGES[name])
    state = {key: nove.tensor(value.numpy()) for key, value in reference.state_dict().items()}
    assert nove.equal(models.build(IMAGES[name], state).eval()(**inputs), model(**inputs))


def test_sinusoidal_positions():
    from transformers import DistilBertConfig, DistilBertModel

    config = configs.DISTILBERT | {"sinusoidal_pos_embds": True}
    both = models.build(config), DistilBertModel(DistilBertConfig(**config))
    assert error(*(model.embeddings.position_embeddings.weight for model in both)) < 1e-6


_OF_VIT = {
    r"^cls_token": "vit.embeddings.cls_token",
    r"^pos_embed": "vit.embeddings.position_embeddings",
    r"^patch_embed\.proj": "vit.embeddings.patch_embeddings.projection",
    r"^blocks": "vit.encoder.layer",
    r"^norm": "vit.layernorm",
    r"^head": "classifier",
    r"\.norm1": ".layernorm_before",
    r"\.norm2": ".layernorm_after",
    r"attn\.proj": "attention.output.dense",
    r"mlp\.fc1": "intermediate.dense",
    r"mlp\.fc2": "output.dense",
}
_OF_CONVNEXT = {
    r"^stem\.0": "convnext.embeddings.patch_embeddings",
    r"^stem\.1": "convnext.embeddings.layernorm",
    r"^stages": "convnext.encoder.stages",
    r"^head\.norm": "convnext.layernorm",
    r"^head\.fc": "classifier",
    r"downsample": "downsampling_layer",
    r"blocks": "layers",
    r"conv_dw": "dwconv",
    r"\.norm": ".layernorm",
    r"mlp\.fc": "pwconv",
    r"gamma": "layer_scale_parameter",
}


def relaid(tensors, rules):
    """timm's tensors as transformers holds those of the same model."""
    found = {}
    for name, tensor in tensors:
        for regex, new in rules.items():
            name = re.sub(regex, new, name)
        if "attn.qkv" in name:
            for role, part in zip(["query", "key", "value"], tensor.chunk(3), strict=True):
                found[name.replace("attn.qkv", f"attention.attention.{role}")] = part
        else:
            found[name] = tensor.flatten(1) if "pwconv" in name and tensor.ndim == 4 else tensor
    return found


def assert_like_transformers(model, config, rules, images, tmp_path):
    config = config | {"layer_norm_eps": 1e-6}
    twin = models.build(config, relaid(model.state_dict().items(), rules))
    reference, _ = open_in_transformers(models.save(twin, tmp_path), config["architectures"][0])
    ours, theirs = model(images), reference(to_torch(images)).logits
    assert error(ours, theirs) < 1e-4
    weights = nove.randn(ours.shape)
    (ours * weights).sum().backward()
    (theirs * to_torch(weights)).sum().backward()
    for name, grad in relaid([(k, p.grad) for k, p in model.named_parameters()], rules).items():
        twin.get_parameter(name).grad = grad.clone()
    assert_gradients_are(twin, published_gradients(reference))


@pytest.mark.parametrize("name", ["convnext_tiny", "convnext_atto"])
def test_timms_convnext_is_transformers_under_other_names(name, tmp_path):
    model, images = scrambled(TIMM_CONVNEXT | {"architecture": name}), nove.randn(2, 3, 40, 32)
    assert_like_transformers(model, IMAGES["convnext-images"], _OF_CONVNEXT, images, tmp_path)


def test_timms_published_vit_is_transformers_under_other_names(tmp_path):
    model = models.load("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    config = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
    config |= dict(hidden_size=192, intermediate_size=768, num_attention_heads=3, num_labels=1000)
    assert_like_transformers(model, config, _OF_VIT, nove.randn(1, 3, 224, 224), tmp_path)


PUBLISHED = {"facebook/dinov2-small": None, "cross-encoder/ms-marco-MiniLM-L6-v2": None}
if os.environ.get("NOVE_ALL_MODELS"):  # 4 GB
    PUBLISHED |= {
        "google/vit-base-patch16-224": None,
        "microsoft/resnet-50": None,
        "dslim/bert-base-NER": None,
        "google-bert/bert-base-uncased": "fill-mask",
        "distilbert/distilbert-base-uncased": "fill-mask",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english": None,
        "distilbert/distilbert-base-cased-distilled-squad": None,
        "FacebookAI/roberta-base": "fill-mask",
        "FacebookAI/xlm-roberta-base": "fill-mask",
        "sentence-transformers/all-mpnet-base-v2": "feature-extraction",
    }


@pytest.mark.parametrize(("name", "head"), PUBLISHED.items())
def test_the_published_weights(name, head):
    model = models.load(name, head=head)
    assert model.report.missing == []
    reference, _ = open_in_transformers(model.folder, model.config["architectures"][0])
    if model.config["model_type"] == "vit":
        reference.double()  # in float32, PyTorch's own gradients are 1e-4 from the exact ones
    if "vocab_size" in model.config:
        mask = padding(24)
        ids = nove.randint(1000, 5000, mask.shape)
        inputs = {"input_ids": ids.masked_fill(mask == 0, model.config["pad_token_id"])}
        inputs["attention_mask"] = mask
    else:
        inputs = {"pixel_values": nove.randn(1, 3, 224, 224)}
    print(name, assert_agree(model, reference, inputs))
