"""The decoder families against transformers, on small random models with unusual options."""

import pytest

import nove
from nove import models
from tests.models import configs
from tests.models.configs import (
    GEMMA3,
    MISTRAL,
    NEWER_DECODERS,
    PHI3,
    QWEN2,
    QWEN3,
    TOKENS,
    error,
    example,
    padding,
    scrambled,
)
from tests.models.families.test_decoders import STARCODER2, documented_family, each  # noqa: F401
from tests.models.test_parity import assert_same_gradients, to_torch
from tests.text import small

pytestmark = pytest.mark.parity

_MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4}
_LONG = PHI3 | {"original_max_position_embeddings": 8}
VARIANTS = NEWER_DECODERS | {
    "mistral-no-window": MISTRAL | {"sliding_window": None, "head_dim": 6},
    "mistral-layer-types": MISTRAL | _MIXED | {"head_dim": 8},
    "mistral-dynamic": MISTRAL
    | {"max_position_embeddings": 5, "rope_scaling": {"type": "dynamic", "factor": 3.0}},
    "qwen2-window-off": QWEN2 | {"use_sliding_window": False, "rope_scaling": _YARN},
    "qwen3-options": QWEN3 | _MIXED | {"use_sliding_window": True, "attention_bias": True},
    "gemma3-options": {key: GEMMA3[key] for key in GEMMA3 if "rope" not in key}
    | {
        "layer_types": ["full_attention", "sliding_attention"],
        "final_logit_softcapping": 2.0,
        "tie_word_embeddings": False,
        "attention_bias": True,
        "rope_parameters": {"full_attention": _YARN, "sliding_attention": {"rope_theta": 7.0}},
    },
    "phi3-long": _LONG,
    "phi3-su": _LONG | {"rope_scaling": PHI3["rope_scaling"] | {"type": "su", "factor": 9.0}},
    "phi4": _LONG
    | {"hidden_size": 64, "partial_rotary_factor": 0.5, "tie_word_embeddings": True}
    | {"sliding_window": None},
}


def opened(folder, kind="AutoModelForCausalLM"):
    import torch
    import transformers

    reference, info = getattr(transformers, kind).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(info.values())
    return reference.eval()


def assert_agrees(model, folder):
    """In logits and gradients, and again after transformers has saved it."""
    ids, mask = nove.randint(TOKENS, (3, 9)), padding()
    reference = opened(models.save(model, folder / "ours"))
    ours = model(ids, mask)[mask.bool()]
    theirs = reference(to_torch(ids), to_torch(mask)).logits[to_torch(mask).bool()]
    assert error(ours, theirs) < 1e-4
    weights = nove.randn(ours.shape)
    ours.backward(weights)
    theirs.backward(to_torch(weights))
    for name, param in model.named_parameters():
        assert error(param.grad, reference.get_parameter(name).grad) < 1e-4, name
    reference.save_pretrained(folder / "theirs")
    assert nove.equal(models.load(folder / "theirs")(ids), model(ids))


@each(VARIANTS)
def test_transformers_opens_a_saved_model_and_agrees(config, tmp_path):
    assert_agrees(scrambled(config), tmp_path)


@pytest.mark.usefixtures("documented_family")
@pytest.mark.parametrize("options", [{}, {"use_bias": False, "sliding_window": None}])
def test_the_family_in_the_manual(options, tmp_path):
    assert_agrees(scrambled(STARCODER2 | options), tmp_path)


@each(NEWER_DECODERS | configs.DECODERS)
def test_hidden_states_embeddings_loss_and_packed_rows(config, tmp_path):
    model, ids = scrambled(config), example(config)
    reference = opened(models.save(model, tmp_path))
    embeds = model.get_input_embeddings()(ids)
    assert error(embeds, reference.get_input_embeddings()(to_torch(ids))) < 1e-6
    theirs = reference(
        inputs_embeds=to_torch(embeds), labels=to_torch(ids), output_hidden_states=True
    )
    assert error(model(inputs_embeds=embeds, labels=ids), theirs.loss) < 1e-5
    for ours, expected in zip(model.hidden_states(ids), theirs.hidden_states, strict=True):
        assert error(ours, expected) < 1e-4
    positions = nove.tensor([[0, 1, 0, 1, 2, 3, 4, 5, 0]])
    theirs = reference(to_torch(ids), position_ids=to_torch(positions), use_cache=False).logits
    assert error(model(ids, position_ids=positions), theirs) < 1e-4


@each(NEWER_DECODERS)
def test_greedy_tokens_past_the_window_and_the_short_context(config, tmp_path):
    model, prompt = scrambled(config | {"eos_token_id": None}), list(range(5, 12))
    reference, ids = opened(models.save(model, tmp_path)), to_torch(nove.tensor([prompt]))
    [expected] = reference.generate(ids, max_new_tokens=9, do_sample=False)[:, 7:].tolist()
    pipe = nove.text.Pipeline(model, small.tokenizer(), chunk_size=5)
    assert pipe.generate(prompt, max_tokens=9, temperature=0).tokens == expected


@each({"gpt2": configs.GPT2, "qwen3": QWEN3, "gemma3": GEMMA3})
def test_a_classifier(config, tmp_path):
    model, mask = scrambled(config | {"pad_token_id": 0}, num_classes=3), padding()
    ids = nove.randint(1, TOKENS, mask.shape) * mask
    reference = opened(models.save(model, tmp_path / "ours"), "AutoModelForSequenceClassification")
    ours, theirs = model(ids, mask), reference(to_torch(ids), attention_mask=to_torch(mask)).logits
    assert error(ours, theirs) < 1e-4
    parameters = dict(reference.named_parameters())
    assert_same_gradients(model, ours, theirs, parameters, nove.randn(ours.shape))
    reference.save_pretrained(tmp_path / "theirs")
    assert nove.equal(models.load(tmp_path / "theirs")(ids, mask), ours)


def test_the_text_of_a_gemma_that_reads_images(tmp_path):
    import copy

    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision = sizes | {"num_hidden_layers": 1, "image_size": 4, "patch_size": 2}
    config = transformers.Gemma3Config(
        text_config=copy.deepcopy(GEMMA3), vision_config=vision, mm_tokens_per_image=4
    )
    reference, ids = transformers.Gemma3ForConditionalGeneration(config).eval(), example(GEMMA3)
    reference.save_pretrained(tmp_path / "whole")
    model = models.load(tmp_path / "whole")
    assert error(model(ids), reference(to_torch(ids)).logits) < 1e-4
    assert any("vision_tower" in name for name in model.report.skipped)
    assert_agrees(model, tmp_path)
    assert models.load(tmp_path / "whole", num_classes=2)(ids).shape == (3, 2)
