"""Sliding windows, classifiers, embeddings as inputs, T5, and families that users register."""

import pickle
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import nove
from nove import models, nn, optim
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.models import registry
from tests.models import configs
from tests.models.configs import (
    GEMMA3,
    LLAMA,
    MISTRAL,
    PHI3,
    QWEN2,
    T5,
    TOKENS,
    error,
    example,
    padding,
    scrambled,
)
from tests.text import small

PAGE = Path(__file__).parents[3] / "docs" / "new-family.md"
STARCODER2 = MISTRAL | {"model_type": "starcoder2"}


def each(table):
    return pytest.mark.parametrize("config", table.values(), ids=table)


@pytest.fixture
def documented_family(monkeypatch):
    """The family of the manual, registered for one test."""
    models.build(LLAMA)
    monkeypatch.setattr(registry, "_BY_MODEL_TYPE", dict(registry._BY_MODEL_TYPE))
    monkeypatch.setitem(sys.modules, "own_family", module := ModuleType("own_family"))
    code = re.search(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)[1]
    assert len(code.splitlines()) < 40
    exec(code, vars(module))
    return module.Starcoder2


@pytest.mark.parametrize(
    ("config", "targets"), [(GEMMA3, "*.q_proj"), (PHI3, "*.qkv_proj"), (configs.FLAN_T5, "*.q")]
)
def test_an_adapter_learns_merges_and_saves(config, targets, device, tmp_path):
    model, ids = scrambled(config).to(device), example(config, device)
    nn.lora.attach(model, targets, rank=4)
    optimizer, losses = optim.Adam(model.parameters(), 1e-2), []
    for _ in range(4):
        optimizer.zero_grad()
        (loss := model(ids, labels=ids)).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    before = model(ids, labels=ids)
    nn.lora.merge(model)
    again = models.load(models.save(model, tmp_path), device=device)
    assert error(again(ids, labels=ids), before) < 1e-5
    assert error(pickle.loads(pickle.dumps(model))(ids, labels=ids), before) < 1e-5


def test_a_token_sees_only_its_window():
    model, ids = scrambled(MISTRAL | {"num_hidden_layers": 1}), example(MISTRAL)
    other = ids.clone()
    other[:, 2] = (other[:, 2] + 1) % TOKENS
    changed = (model(ids) != model(other)).any(2).any(0)
    assert changed.nonzero().flatten().tolist() == [2, 3, 4, 5]


@each({"qwen2": QWEN2, "gemma3": GEMMA3, "rwkv": small.CONFIGS["rwkv"]})
def test_packed_texts_and_embeddings_give_the_hidden_states_of_each_text(config):
    model, ids = scrambled(config), example(config)
    positions = nove.tensor([[0, 1, 2, 0, 1, 2, 3, 4, 5]])
    embeds = model.get_input_embeddings()(ids)
    packed = model.hidden_states(inputs_embeds=embeds, position_ids=positions)
    apart = model.hidden_states(ids[:, :3]), model.hidden_states(ids[:, 3:])
    for found, *parts in zip(packed, *apart, strict=True):
        assert error(found, nove.cat(parts, 1)) < 1e-5
    assert len(packed) == 3
    assert nove.equal(apart[0][-1], model.forward_features(ids[:, :3]))


def test_bad_embeddings_are_named():
    model, ids = models.build(LLAMA), example(LLAMA)
    with pytest.raises(ArgumentError, match="not both"):
        model(ids, inputs_embeds=nove.ones(3, 9, 32))
    with pytest.raises(DTypeError, match="or else inputs_embeds"):
        model()
    with pytest.raises(ShapeError, match="width 31, and the model's is 32"):
        model(inputs_embeds=nove.ones(3, 9, 31))
    with pytest.raises(ShapeError, match=r"\(batch, length, width\)"):
        model(inputs_embeds=ids)


@each({"gpt2": configs.GPT2, "llama": LLAMA, "qwen2": QWEN2})
def test_a_classifier_reads_the_last_real_token(config, tmp_path, device):
    language_model, ids, mask = scrambled(config), example(config, device), padding().to(device)
    folder = models.save(language_model, tmp_path / "base")
    model, bare = (models.load(folder, num_classes=count, device=device) for count in (3, 0))
    assert model.report.missing == ["score.weight"]
    hidden = language_model.to(device).forward_features(ids, mask)
    assert nove.equal(bare(ids, mask), hidden)
    assert nove.equal(model(ids, mask), model.score(hidden[[0, 1, 2], [8, 5, 8]]))
    model.score = nn.Linear(32, 5, bias=False, device=device)
    for each in model, bare:
        again = models.load(models.save(each, tmp_path / "tuned"), device=device)
        assert nove.equal(again(ids, mask), each(ids, mask))
    with pytest.raises(DTypeError, match="needs a language model"):
        nove.text.Pipeline(model, small.tokenizer())


@pytest.mark.parametrize(
    ("config", "option", "value"),
    [
        (LLAMA, "sliding_window", 4),
        (MISTRAL, "sliding_window", 0),
        (MISTRAL, "layer_types", ["sliding_attention"]),
        (MISTRAL, "layer_types", ["chunked_attention"] * 2),
        (configs.QWEN3, "layer_types", ["sliding_attention"] * 2),
        (QWEN2, "architectures", ["Qwen2ForTokenClassification"]),
        (GEMMA3, "attn_logit_softcapping", 50.0),
        (GEMMA3, "use_bidirectional_attention", True),
        (GEMMA3, "rope_parameters", {"rope_type": "linear"}),
        (PHI3, "rope_scaling", PHI3["rope_scaling"] | {"long_factor": [1.0]}),
        (PHI3, "rope_scaling", PHI3["rope_scaling"] | {"long_mscale": 1.2}),
        (T5, "feed_forward_proj", "gated-mish"),
        (T5, "relative_attention_max_distance", 2),
        (T5, "architectures", ["T5EncoderModel"]),
        (T5, "hidden_size", 8),
    ],
)
def test_an_unsupported_option_is_refused_by_name(config, option, value):
    with pytest.raises(ArgumentError, match=option):
        models.build(config | {option: value})


def test_a_t5s_padding_changes_nothing_and_its_decoder_is_causal():
    model, ids, answer = scrambled(T5), example(T5), example(T5)
    logits = model(ids, padding(), answer)
    assert error(logits[1, :5], model(ids[1:2, :-3], None, answer[1:2, :5])[0]) < 1e-5
    assert error(logits[2], model(ids[2:, 4:], None, answer[2:])[0]) < 1e-5
    assert nove.equal(model.encode(ids), model.hidden_states(ids, None, answer)[0][-1])
    shifted = model.prepare_decoder_input_ids_from_labels(nove.tensor([[5, 6, -100, -100]]))
    assert shifted.tolist() == [[0, 5, 6, 0]]
    with nove.autocast("cpu"):
        assert 0 < error(model(ids, padding(), answer), logits) < 0.1
    assert 0 < error(model.bfloat16()(ids, padding(), answer), logits) < 0.1


def test_a_t5_whose_sums_pass_float16_still_runs_in_it():
    model, ids = scrambled(T5), example(T5)
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 5e4
    logits = model(ids, None, ids)
    assert model.hidden_states(ids, None, ids)[0][1].abs().max() > nove.finfo(nove.float16).max
    with nove.autocast("cpu", dtype=nove.float16):
        assert error(model(ids, None, ids), logits) < 0.02
    assert error(model.half()(ids, None, ids), logits) < 0.02
    model(ids, labels=ids).backward()
    assert all(param.grad.isfinite().all() for param in model.parameters())


def test_a_t5s_blocks_can_be_wrapped():
    class Checkpointed(nn.Module):
        def __init__(self, block):
            super().__init__()
            self.block = block

        def forward(self, *inputs):
            return nove.utils.checkpoint.checkpoint(self.block, *inputs)

    def gradients():
        return nove.autograd.grad(model(ids, labels=ids), parameters)

    model, ids = scrambled(T5), example(T5)
    parameters = list(model.parameters())
    before = gradients()
    for stack in model.encoder, model.decoder:
        stack.block = nn.ModuleList(map(Checkpointed, stack.block))
    assert max(map(error, gradients(), before)) < 1e-5


def test_transformers_methods_are_answered_with_advice():
    with pytest.raises(AttributeError, match=r"'generate'\. Use nove\.text\.Pipeline"):
        models.build(QWEN2).generate()


def test_a_decoder_loads_for_feature_extraction(tmp_path):
    model, ids = scrambled(QWEN2), example(QWEN2)
    bare = models.load(models.save(model, tmp_path), head="feature-extraction")
    assert nove.equal(bare(ids), model.forward_features(ids))


def test_a_t5s_bad_inputs_are_named():
    model, ids = models.build(T5), example(T5)
    with pytest.raises(ArgumentError, match="needs decoder_input_ids, or labels"):
        model(ids)
    with pytest.raises(ShapeError, match=r"decoder_attention_mask has shape \(3, 8\)"):
        model(ids, None, ids, padding(8))
    with pytest.raises(ShapeError, match="3 rows, and the decoder 2"):
        model(ids, None, ids[:2])


def test_a_users_family_saves_pickles_and_generates(documented_family, tmp_path):
    model, ids = scrambled(STARCODER2 | {"vocab_size": small.TOKENS}), example(STARCODER2)
    folder = models.save(model, tmp_path)
    classifier = models.load(folder, num_classes=2)
    for again in models.load(folder), pickle.loads(pickle.dumps(model)):
        assert type(again) is documented_family
        assert nove.equal(again(ids), model(ids))
    assert nove.equal(pickle.loads(pickle.dumps(classifier))(ids), classifier(ids))
    pipe = nove.text.Pipeline(folder, small.tokenizer(), device="cpu")
    tokens = [5, 6, 7, *pipe.generate([5, 6, 7], max_tokens=6, **small.ENDLESS).tokens]
    assert small.logits_of(model, tokens)[2:-1, 3:].argmax(1).add(3).tolist() == tokens[3:]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mlp": {"upp": "c_fc"}}, "has the role 'upp'. The roles are: gate up"),
        ({"attention": {"query": "q"}}, "needs the roles: query key value output; or: qkv"),
        (None, "must set spec"),
    ],
)
def test_a_faulty_spec_is_named(changes, message, documented_family):
    documented_family.spec = changes and documented_family.spec._replace(**changes)
    with pytest.raises(ArgumentError, match=message):
        models.build(STARCODER2)
