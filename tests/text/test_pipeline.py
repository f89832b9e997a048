import json
import math
import subprocess
import sys
from copy import deepcopy

import pytest
from tokenizers import normalizers, pre_tokenizers

import nove
import nove.nn.functional as F
from nove import nn
from nove.errors import ArgumentError, CorruptFileError, DTypeError, NoveError
from nove.text import Pipeline
from tests.models.configs import error
from tests.text import small
from tests.text.small import ENDLESS

HELLO = [{"role": "user", "content": "the cat"}]


@pytest.fixture
def pipe():
    return small.pipeline(chat_template=small.TEMPLATE)


@pytest.mark.parametrize("family", small.CONFIGS)
def test_greedy_tokens_are_those_of_the_uncached_model(family, device):
    pipe = small.pipeline(family, device=device, chunk_size=3)
    prompt = pipe.encode("the cat sat on the mat, naïve")
    out = pipe.generate(prompt, max_tokens=70, **ENDLESS)
    logits = small.logits_of(pipe.model, prompt + out.tokens)[len(prompt) - 1 : -1]
    logits[:, 2] = -math.inf
    assert out.tokens == logits.argmax(1).tolist()
    assert (out.finish_reason, out.seed) == ("length", None)
    assert out.usage[:3] == (len(prompt), 70, len(prompt) + 70)
    assert 0 < out.usage.prompt_seconds < out.usage.seconds


def test_a_drawn_seed_repeats_its_run_and_leaves_training_alone(pipe):
    nove.manual_seed(1)
    first, second = pipe.generate("the"), pipe.generate("the")
    drawn = nove.rand(3)
    assert first.tokens != second.tokens
    assert pipe.generate("the", seed=first.seed).tokens == first.tokens
    nove.manual_seed(1)
    assert nove.rand(3).equal(drawn)


def test_end_tokens_and_stop_strings(pipe):
    def said(text, **settings):
        stream = pipe.stream("a", sampler=small.saying(pipe.encode(text)), **settings)
        pieces, out = list(stream), stream.result()
        assert all(pieces)
        assert "".join(pieces) == out.text
        return out.text, out.finish_reason, pipe.decode(out.tokens)

    assert said("the 😀</s>cat") == ("the 😀", "stop", "the 😀")
    assert said("the cat sat on", stop="t sa") == ("the ca", "stop", "the cat sat")
    assert said("the cat", stop=["cats"], max_tokens=2) == ("the cat", "length", "the cat")
    assert said("the<s> cat<pad> sat", stop=["<pad>"]) == ("the cat", "stop", "the cat")


def test_a_leading_space_survives_and_a_session_starts_only_once():
    pipe = Pipeline(small.model(), small.spaced_tokenizer())
    ending = pipe.encode("the cat")[len(pipe.encode("the")) :]
    assert pipe.generate("the", sampler=small.saying([*ending, 2])).text == " cat"
    session = pipe.session()
    session.feed("the")
    session.feed(" cat")
    assert session.tokens == pipe.encode("the cat")
    assert session.tokens.count(1) == 1


def test_settings_change_between_calls(pipe):
    pipe.configure(max_tokens=3, **ENDLESS)
    assert [len(pipe.generate("a", **s).tokens) for s in ({"max_tokens": 5}, {})] == [5, 3]
    with pytest.raises(ArgumentError):
        pipe.configure(max_tokens=9, top_p=2)
    assert pipe.settings["max_tokens"] == 3


def test_the_context_ends_a_generation_and_refuses_a_long_prompt(pipe):
    out = pipe.generate([5] * 150, max_tokens=None, **ENDLESS)
    assert (out.finish_reason, out.usage.total_tokens) == ("length", 160)
    long = list(range(3, 203))
    with pytest.raises(ArgumentError, match=r"201 tokens.*holds 160.*keep_last"):
        pipe.generate(long)
    with pytest.raises(ArgumentError, match="lower keep_last"):
        pipe.generate(long, keep_last=160)
    kept = pipe.generate(long, keep_last=20, **ENDLESS)
    assert kept.tokens == pipe.generate(long[-20:], **ENDLESS).tokens


@pytest.mark.parametrize(
    ("prompt", "why"),
    [
        ("", "empty"),
        ([], "empty"),
        ([small.TOKENS], "320 is not a token"),
        ([-1], "-1 is not a token"),
        (["a", "b"], "'a' is not a token"),
        (b"a", "not bytes"),
        ("\ud800", "not valid Unicode"),
    ],
    ids=ascii,
)
def test_a_bad_prompt_is_refused_at_once(pipe, prompt, why):
    with pytest.raises(NoveError, match=why):
        pipe.stream(prompt)


def test_other_refusals(pipe, tmp_path):
    with pytest.raises(ArgumentError, match="no chat template"):
        small.pipeline().chat(HELLO)
    with pytest.raises(ArgumentError, match="messages must be"):
        pipe.chat("Hello")
    with pytest.raises(ArgumentError, match="999 is not a token"):
        pipe.generate("a", logit_bias={999: 1})
    with pytest.raises(ArgumentError, match="pass its tokenizer"):
        Pipeline(small.model())
    with pytest.raises(DTypeError, match="not a Linear"):
        Pipeline(nn.Linear(2, 2), small.tokenizer())
    with pytest.raises(ArgumentError, match="quant_layers needs quant"):
        small.pipeline(quant_layers=1)
    with pytest.raises(ArgumentError, match="lora must be"):
        small.pipeline(lora=("adapter", 0.5))
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json"):
        Pipeline(nove.models.save(small.model(), tmp_path))
    (tmp_path / "tokenizer.json").write_text("<html>")
    with pytest.raises(CorruptFileError, match=r"not a tokenizer\.json"):
        Pipeline(tmp_path)
    nn.init.constant_(pipe.model.model.norm.weight, math.nan)
    with pytest.raises(NoveError, match="not finite"):
        pipe.generate("a")


def test_a_folder_gives_the_template_and_the_end_tokens_when_asked(tmp_path):
    pipe = Pipeline(tmp_path / "later", lazy=True)
    path = small.folder(tmp_path / "later")
    (path / "generation_config.json").write_text(json.dumps({"eos_token_id": [70, 71]}))
    assert not pipe.loaded
    assert pipe.chat_prompt(HELLO) == "<s>user: the cat</s>assistant: "
    assert pipe.loaded
    for end in 70, 71, 2:
        assert pipe.chat(HELLO, sampler=small.saying([80, end, 80])).tokens == [80, end]
    (path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf{{ messages[0].content }}\r\n!")
    assert Pipeline(path).chat_prompt(HELLO) == "the cat\n!"


def test_penalties_can_count_earlier_answers(pipe):
    def first_logits(prompt, **options):
        shown = []
        spy = {"sampler": lambda logits, _: shown.append(logits) or 2, "frequency_penalty": 1.5}
        pipe.stream(prompt, **spy, **options).result()
        return shown[0]

    (cat,) = pipe.encode(" cat")
    turns = [*HELLO, {"role": "assistant", "content": " cat cat"}, *HELLO]
    session = pipe.session()
    pipe.generate("the cat", session=session, sampler=small.saying([cat, cat]), max_tokens=2)
    for prompt, fresh in (turns, lambda: None), ("a", session.clone):
        plain = first_logits(prompt, session=fresh())
        change = first_logits(prompt, session=fresh(), penalize_earlier=True) - plain
        assert change.nonzero()[0].tolist() == [cat]
        assert change[cat] == pytest.approx(-3)


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_choose_ranks_by_perplexity(family):
    pipe, texts = small.pipeline(family, chunk_size=2), [" sat", " on the mat", "語!?", " café"]

    def mean_loss(prompt, text):
        ending = pipe.encode(text)
        logits = small.logits_of(pipe.model, prompt + ending)[len(prompt) - 1 : -1]
        return F.cross_entropy(logits, nove.tensor(ending)).item()

    start = [pipe.model.config.get("bos_token_id", 2)]
    plain = {text: mean_loss(pipe.encode("the cat"), text) for text in texts}
    calibrated = {text: plain[text] - mean_loss(start, text) for text in texts}
    for calibrate, losses in (False, plain), (True, calibrated):
        ranked = pipe.choose("the cat", texts, calibrate=calibrate)
        assert [texts[choice.position] for choice in ranked] == sorted(texts, key=losses.get)
        for text, _, perplexity, total in ranked:
            assert perplexity == pytest.approx(math.exp(losses[text]), rel=1e-4)
            assert total == pytest.approx(-plain[text] * len(pipe.encode(text)), rel=1e-4)
    for choices in [], ["a", ""], "ab", ["a" * 200 if family == "llama" else 3]:
        with pytest.raises(ArgumentError):
            pipe.choose("the", choices)


def test_a_model_in_training_is_used_live_and_left_as_it_was():
    model = small.model("gpt2")
    pipe = Pipeline(model, small.tokenizer(), **ENDLESS)
    expected = pipe.generate("the").tokens
    model.train().transformer.drop.eval()
    assert pipe.generate("the").tokens == expected
    assert [module for module in model.modules() if not module.training] == [model.transformer.drop]
    model.eval().transformer.h.train()
    assert pipe.generate("the").tokens == expected
    model.store.transfer(small.model("gpt2", seed=1))
    assert pipe.generate("the").tokens != expected


def test_adapters_are_blended_by_their_scales_into_a_copy(tmp_path):
    adapters = [(small.adapter(tmp_path / "a", 1), 0.5), small.adapter(tmp_path / "b", 2)]
    model, name = small.model(), "model.layers.1.self_attn.q_proj"
    blended = Pipeline(model, small.tokenizer(), lora=adapters).model
    expected = small.model().store[f"{name}.weight"]
    assert model.store[f"{name}.weight"].equal(expected)
    for folder, scale in ("a", 0.5), ("b", 1):
        saved = nove.load(tmp_path / folder / "adapter_model.safetensors")
        down, up = (saved[f"base_model.model.{name}.lora_{x}.weight"] for x in "AB")
        expected = expected + scale * 16 / 2 * up @ down
    assert error(blended.store[f"{name}.weight"], expected) < 1e-6


@pytest.mark.parametrize("family", small.CONFIGS)
def test_half_precision_weights_meet_float32_arithmetic(family):
    pipe, tokens = small.pipeline(family, dtype=nove.bfloat16), list(range(3, 30))
    assert max(pipe.model.parameters(), key=nove.Tensor.numel).dtype is nove.bfloat16
    expected = small.logits_of(small.model(family).bfloat16().float(), tokens)
    assert error(pipe.session().feed(tokens, all_logits=True), expected) < 1e-4
    pipe.model(nove.tensor([tokens])).sum().backward()
    assert pipe.model._vocabulary_layers()[1].weight.grad.any()


@pytest.mark.parametrize("family", small.CONFIGS)
def test_a_bfloat16_pipelines_model_is_an_ordinary_one(family):
    tokens, reference = list(range(3, 12)), small.model(family).bfloat16()
    for cast in "bfloat16", "half", "float", "double":
        pipe, plain = small.pipeline(family, dtype=nove.bfloat16), deepcopy(reference)
        found, expected = (small.logits_of(getattr(m, cast)(), tokens) for m in (pipe.model, plain))
        assert found.dtype is expected.dtype
        assert nove.equal(found, expected)
        assert len(pipe.generate(tokens, max_tokens=3, **ENDLESS).tokens) == 3
    model, plain = small.pipeline(family, dtype=nove.bfloat16).model.cpu(), reference.float()
    with nove.profile() as ours:
        small.logits_of(model, tokens)
    assert ours.ops["linear"].calls == sum(isinstance(m, nn.Linear) for m in model.modules())
    assert nn.quantize(model, "int8") == nn.quantize(plain, "int8")
    assert error(small.logits_of(model, tokens), small.logits_of(plain, tokens)) < 1e-4


def test_a_bfloat16_pipelines_model_takes_an_adapter(tmp_path):
    adapter, tokens = small.adapter(tmp_path, 1), list(range(3, 12))
    ours, plain = small.pipeline(dtype=nove.bfloat16).model, small.model().bfloat16().float()
    for model in ours, plain:
        nn.lora.load(model, adapter)
    assert error(small.logits_of(ours, tokens), small.logits_of(plain, tokens)) < 1e-4


@pytest.mark.parametrize(
    ("stop", "said", "text"),
    [
        ("<s>the", "a<s>c<s>thee", "ac"),
        ("t<s>", "t cat<s>a", "t ca"),
        ("a<pad><s>c", "a<s>ca<pad><s>c", "ac"),
        ("t</s>", "cat</s>", "ca"),
        ("s>", "a<s>c s>", "ac "),
        ("ac", "ta<s>c", "t"),
    ],
)
def test_a_stop_string_may_spell_special_tokens(pipe, stop, said, text):
    stream = pipe.stream("the", stop=stop, sampler=small.saying(pipe.encode(said)))
    assert "".join(stream) == text
    assert stream.result().finish_reason == "stop"


def test_the_core_never_imports_it():
    code = "import sys, nove.models, nove.train, nove.cli.main; print('nove.text' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("kind", ["metaspace", "prepend", "bytes"])
def test_text_that_goes_on_from_a_session_gains_no_space(kind):
    tokenizer = small.spaced_tokenizer()
    if kind == "prepend":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    elif kind == "bytes":
        tokenizer = deepcopy(small.tokenizer())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    pipe = Pipeline(small.model(), tokenizer)
    session = pipe.session()
    session.feed("the")
    session.feed(" c")
    (choice,) = pipe.choose("", ["a"], session=session)
    expected = session.feed("").log_softmax(0)[tokenizer.token_to_id("a")].item()
    assert choice.log_probability == pytest.approx(expected, rel=1e-5)
    pipe.generate("at", session=session, sampler=small.saying([2]))
    assert pipe.decode(session.tokens).strip() == "the cat"


@pytest.mark.parametrize(
    ("template", "why"), [("chat.jinja", "not a file's name"), ("{% for m in messages", "failed")]
)
def test_an_unusable_template_is_refused_at_loading(template, why):
    with pytest.raises(ArgumentError, match=why):
        small.pipeline(chat_template=template)


def test_a_null_end_token_in_the_generation_config_leaves_the_configs(tmp_path):
    nove.models.save(small.model(eos_token_id=70), tmp_path)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": null}')
    pipe = Pipeline(tmp_path, small.tokenizer())
    assert pipe.generate("a", sampler=small.saying([80, 70, 80])).tokens == [80, 70]


def test_generating_never_changes_the_mode_that_other_threads_see():
    pipe, modes = small.pipeline("gpt2"), []

    class Probe(nove.nn.Module):
        def forward(self, x):
            modes.append((self.training, pipe.model.transformer.drop.training))
            return x

    pipe.model.transformer.drop = Probe()  # the only module in training mode, and a late one
    pipe.generate("the cat", max_tokens=2, **small.ENDLESS)
    assert modes == [(False, True)] * 2


@pytest.mark.parametrize("how", ["hook", "forward"])
def test_a_training_model_with_a_users_code_on_it_must_be_put_in_evaluation_mode(how):
    pipe = small.pipeline()
    norm = pipe.model.train().model.norm
    if how == "hook":
        norm.register_forward_hook(lambda *_: None)
    else:
        norm.forward = norm.forward
    with pytest.raises(ValueError, match=r"RMSNorm.*model\.eval\(\)"):
        pipe.generate("the cat")
    pipe.model.eval()
    assert len(pipe.generate("the cat", max_tokens=3, **small.ENDLESS).tokens) == 3


def test_a_tokenizer_that_is_larger_than_the_model_is_named():
    pipe = Pipeline(small.model(vocab_size=100), small.tokenizer())
    with pytest.raises(ValueError, match="another model's tokenizer"):
        pipe.generate("the cat")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"quant": "nf4", "dtype": nove.bfloat16}),
        ("gpt2", {"quant": "sf4"}),
        ("phi", {"quant": "int8", "quant_layers": 1}),
        ("rwkv", {"quant": "nf4"}),
    ],
    ids=str,
)
def test_quantising_while_reading_gives_the_bytes_of_quantising_afterwards(
    family, options, tmp_path
):
    folder = small.folder(tmp_path, family)
    whole = nove.models.load(folder, dtype=options.get("dtype"))
    found, expected = (
        Pipeline(model, small.tokenizer(), device="cpu", **options).model.state_dict()
        for model in (folder, whole)
    )
    assert list(found) == list(expected)
    assert all(found[name].equal(expected[name]) for name in expected)
