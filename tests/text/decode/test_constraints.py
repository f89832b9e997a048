import json
import re

import jsonschema
import pytest

from nove.errors import ArgumentError, NoveError
from nove.text import Pipeline
from tests.text import small

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": "integer", "minimum": 3, "maximum": 120},
        "tags": {"type": "array", "items": {"enum": ["é", True, None]}, "maxItems": 2},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}


def test_a_hundred_outputs_fit_their_schema():
    pipe = small.pipeline(temperature=1.5, max_tokens=150, json_schema=SCHEMA)
    outputs = [pipe.generate("the", seed=seed) for seed in range(100)]
    assert {out.finish_reason for out in outputs} == {"stop"}
    assert len({out.text for out in outputs}) > 80
    for out in outputs:
        jsonschema.validate(json.loads(out.text), SCHEMA)


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= pet ("," pet)? [0-9]+\npet ::= "cat" | "犬"',
        '\ufeffroot ::= pet ("," pet)? [0-9]+\r\npet ::= "cat" | "犬"\r\n',
        'start: pet ("," pet)? /[0-9]+/\npet: "cat" | "犬"',
    ],
    ids=["gbnf", "gbnf from Windows", "lark"],
)
def test_output_follows_a_grammar(grammar):
    pipe = small.pipeline(grammar=grammar, temperature=3, logit_bias={2: 8})
    for seed in range(10):
        out = pipe.generate("the", seed=seed)
        assert re.fullmatch(r"(cat|犬)(,(cat|犬))?\d+", out.text)
        assert out.finish_reason == "stop"


def test_an_output_that_is_cut_short_says_so():
    out = small.pipeline().generate("the", json_schema=json.dumps(SCHEMA), max_tokens=2)
    assert out.finish_reason == "length"


@pytest.mark.parametrize(
    "settings",
    [
        {"grammar": "root ::= missing"},
        {"grammar": ""},
        {"grammar": "a" * 2_000_000},
        {"json_schema": "{"},
        {"json_schema": {"type": "nothing"}},
        {"json_schema": {"type": "array", "uniqueItems": True}},
        {"json_schema": {"const": {1, 2}}},
        {"json_schema": "[" * 100_000},
    ],
    ids=lambda settings: str(settings)[:40],
)
def test_an_unusable_constraint_is_refused(settings):
    with pytest.raises(ArgumentError, match="cannot be used"):
        small.pipeline().generate("the", **settings)


def test_a_constant_that_spells_the_end_token_does_not_pass_for_complete():
    with pytest.raises(NoveError, match="must not spell a special token"):
        small.pipeline().generate("the", json_schema={"const": "a</s>b"})


def test_any_of_several_end_tokens_ends_a_grammar():
    pipe = Pipeline(small.model(eos_token_id=[0, 2]), small.tokenizer(), grammar="root ::= [0-9]+")
    for end in 0, 2:
        out = pipe.generate("the", logit_bias={end: 100})
        assert (out.tokens[1:], out.finish_reason) == ([end], "stop")


@pytest.mark.parametrize(
    "schema",
    [
        {"const": 2**53 + 1},
        {"enum": [1, {"id": [2**70]}]},
        {"type": "array", "items": {"type": "integer", "maximum": -(2**53) - 1}},
        {"type": "integer", "exclusiveMinimum": 2**53},
        '{"type": "integer", "minimum": 9007199254740993}',
    ],
)
def test_an_integer_that_would_be_rounded_is_refused(schema):
    with pytest.raises(ArgumentError, match=r"exact only up to 2\*\*53"):
        small.pipeline().generate("the", json_schema=schema)


def test_a_large_integer_that_is_not_rounded_holds():
    pipe = small.pipeline()
    assert pipe.generate("the", json_schema={"const": 2**60}).text == str(2**60)
    schema = {"type": "integer", "minimum": 2**62, "maximum": 2**63 - 1, "default": 2**62 + 1}
    for seed in range(5):
        assert 2**62 <= int(pipe.generate("the", json_schema=schema, seed=seed).text) < 2**63
