"""T5 against transformers, on small random models and on published ones."""

import numpy as np
import pytest

import nove
from nove import models
from nove.models.config import Options
from nove.models.families.t5 import _buckets
from nove.text import Pipeline
from tests.models.configs import FLAN_T5, T5, TOKENS, error, padding, scrambled
from tests.models.families.test_decoders_parity import each, opened
from tests.models.test_parity import assert_same_gradients, to_torch

pytestmark = pytest.mark.parity

SEQ2SEQ = "AutoModelForSeq2SeqLM"
VARIANTS = {
    "t5": T5,
    "flan": FLAN_T5 | {"num_decoder_layers": 1, "pad_token_id": 3, "decoder_start_token_id": 4},
    "gated-silu": FLAN_T5 | {"feed_forward_proj": "gated-silu", "layer_norm_epsilon": 0.1},
    "mt5": T5 | {"model_type": "mt5"},
}


def batch(tokens):
    labels = nove.randint(tokens, (3, 11))
    labels[1, -4:] = -100
    return {"input_ids": nove.randint(tokens, (3, 9)), "attention_mask": padding()}, labels


def assert_agrees(model, reference):
    inputs, labels = batch(TOKENS)
    theirs = reference(
        **{name: to_torch(x) for name, x in inputs.items()},
        labels=to_torch(labels),
        output_hidden_states=True,
    )
    assert error(model(**inputs, labels=labels), theirs.loss) < 1e-5
    inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    ours = model(**inputs)
    assert error(ours, theirs.logits) < 1e-4
    expected = *theirs.encoder_hidden_states, *theirs.decoder_hidden_states
    for state, other in zip(sum(model.hidden_states(**inputs), ()), expected, strict=True):
        assert error(state, other) < 1e-4
    parameters = dict(reference.named_parameters())
    assert_same_gradients(model, ours, theirs.logits, parameters, nove.randn(ours.shape))
    return inputs


@each(VARIANTS)
def test_transformers_opens_a_saved_model_and_agrees(config, tmp_path):
    model = scrambled(config)
    reference = opened(models.save(model, tmp_path / "ours"), SEQ2SEQ)
    inputs = assert_agrees(model, reference)
    reference.save_pretrained(tmp_path / "theirs")
    assert nove.equal(models.load(tmp_path / "theirs")(**inputs), model(**inputs))


def test_a_first_version_whose_head_was_untied(tmp_path):
    model = scrambled(T5)
    model.lm_head = nove.nn.Linear(32, TOKENS, bias=False)
    assert_agrees(model, opened(models.save(model, tmp_path), SEQ2SEQ))


def test_a_model_that_transformers_tied_without_scaling(tmp_path):
    import transformers

    options = {name: value for name, value in FLAN_T5.items() if name != "model_type"}
    config = transformers.T5Config(**options, decoder_start_token_id=0)
    reference = transformers.T5ForConditionalGeneration(config).eval()
    reference.save_pretrained(tmp_path)
    assert_agrees(models.load(tmp_path), reference)


@pytest.mark.parametrize("causal", [False, True])
def test_each_distance_has_its_bucket(causal):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    for count, farthest in (32, 128), (32, 256), (64, 128), (16, 64), (32, 1024), (10, 45):
        options = Options({"relative_attention_max_distance": farthest}, "The config")
        offsets = torch.arange(-farthest, farthest + 1)
        expected = T5Attention._relative_position_bucket(offsets, not causal, count, farthest)
        assert np.array_equal(_buckets(options, count, causal), expected.numpy())


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_published_model_agrees_and_generates_the_same_text(name):
    import transformers

    model = models.load(name)
    reference = opened(model.folder, SEQ2SEQ)
    # In float32 one of t5-small's million ReLUs often falls on the other side of 0 in each library.
    if name == "google-t5/t5-small":
        model, reference = model.double(), reference.double()
    assert_agrees(model, reference)
    model, reference = model.float(), reference.float()
    pipe, tokenizer = Pipeline(model), transformers.AutoTokenizer.from_pretrained(model.folder)
    prompt = "translate English to German: The house is wonderful, but the garden is too small."
    inputs = tokenizer(prompt, return_tensors="pt")
    [expected] = reference.generate(**inputs, max_new_tokens=24, do_sample=False).tolist()
    out = pipe.generate(prompt, max_tokens=24, temperature=0)
    assert out.tokens == expected[1:]
    assert out.text == tokenizer.decode(expected, skip_special_tokens=True)
    review = "sst2 sentence: It was wonderful. Is that positive or negative?"
    grammar = 'root ::= "positive" | "negative"'
    assert pipe.generate(review, temperature=0, grammar=grammar).text == "positive"
    assert pipe.choose(review, ["negative", "positive"])[0].text == "positive"
