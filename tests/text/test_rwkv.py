"""An RWKV as it is published, a lone file beside a World vocabulary, behind all of generation."""

import json

import pytest

import nove
from nove.errors import ArgumentError
from nove.models.tokenizers.world import VOCABULARY
from nove.text import Pipeline, Runtime
from tests.models.configs import error
from tests.models.tokenizers.test_world import vocabulary
from tests.text import small

ENDLESS = {"temperature": 0, "max_tokens": 8, "logit_bias": {0: -nove.inf}}
SCHEMA = {
    "type": "object",
    "properties": {"é": {"type": "boolean"}},
    "required": ["é"],
    "additionalProperties": False,
}


def lone_file(folder, version=7):
    model = small.model("rwkv", version=version, time_state=version in (5, 6))
    nove.save(model.state_dict(), folder / "rwkv.safetensors")
    (folder / VOCABULARY).write_bytes(vocabulary("the", " cat", "é", "true", '{"', b"\xe4\xb8"))
    return folder / "rwkv.safetensors"


@pytest.mark.parametrize(
    ("version", "options"),
    [
        (4, {"dtype": nove.bfloat16}),
        (5, {"quant": "nf4", "quant_layers": 1}),
        (6, {"quant": "int8", "dtype": nove.bfloat16}),
        (7, {}),
    ],
    ids=str,
)
def test_sessions_states_and_prepared_files_agree(version, options, tmp_path):
    file, runtime = lone_file(tmp_path, version), Runtime()
    pipe = Pipeline(file, chunk_size=2, **options)
    session = pipe.session()
    logits = session.feed("the cat é", all_logits=True)
    assert error(logits, small.logits_of(pipe.model, session.tokens)) < 1e-4
    saved = session.save(tmp_path / "session.safetensors")
    expected = pipe.generate("the cat é cat", **ENDLESS).tokens
    assert pipe.generate(" cat", session=pipe.session(saved), **ENDLESS).tokens == expected

    runtime.reload(file, states={"cat": saved}, default_state="cat", **options)
    runtime.reload(runtime.save(tmp_path / "out" / "ready.safetensors"))
    starts = (" cat", None), (" cat", saved), ("the cat é cat", "")
    requests = [runtime.stream(prompt, state=state, **ENDLESS) for prompt, state in starts]
    constrained = runtime.stream("the", json_schema=SCHEMA, seed=0)
    assert [request.result().tokens for request in requests] == [expected] * 3
    assert json.loads(constrained.result().text) in [{"é": True}, {"é": False}]


def test_a_trained_state_in_the_file_is_where_generation_starts(tmp_path):
    file = lone_file(tmp_path, 6)
    tensors = {k: v for k, v in nove.load(file).items() if not k.endswith("time_state")}
    nove.save(tensors, tmp_path / "plain.safetensors")
    tuned, plain = (Pipeline(path) for path in (file, tmp_path / "plain.safetensors"))
    assert error(tuned.session().feed("the"), plain.session().feed("the")) > 1e-3


def test_token_0_ends_a_text_whatever_the_config_says(tmp_path):
    lone_file(tmp_path)
    pipe = Pipeline(small.model("rwkv", eos_token_id=None), tmp_path / VOCABULARY)
    assert pipe.generate("the", sampler=small.saying([258, 0]))[:3] == (" cat", [258, 0], "stop")


def test_two_tokenizers_beside_a_lone_file_are_ambiguous(tmp_path):
    file = lone_file(tmp_path)
    small.tokenizer().save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(ArgumentError, match=r"both tokenizer\.json and rwkv_vocab"):
        Pipeline(file)
    assert Pipeline(file, tmp_path / VOCABULARY).encode("the cat") == [257, 258]
