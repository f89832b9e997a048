import json

import pytest
import tokenizers
from tokenizers import normalizers

import nove
from nove.errors import ArgumentError, CorruptFileError
from nove.text import Pipeline, Runtime
from tests.text import small

TEMPLATE = (
    "{{ bos_token }}|{{ messages[0].content }}{{ eos_token }} the{{ end_token }}{{ pad_token }}"
)
TEXTS = ["", "the <end> cat<turn> the", " the</s>cat <s> the<|endoftext|>", "<turn><end>  the"]
NEW = small.tokenizer().get_vocab_size()
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
END = {"content": "<end>", "special": True}


def with_end_of_text():
    made = tokenizers.Tokenizer.from_str(small.tokenizer().to_str())
    made.add_special_tokens(["<|endoftext|>"])
    return made


def as_llama_2_was_published():
    made = small.spaced_tokenizer()
    made.add_special_tokens(["<unk>"])
    made.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    made.pre_tokenizer = None
    return made


def case(options, files=None, family="llama", tokenizer=small.tokenizer):
    return family, tokenizer, {"tokenizer_config.json": options, **(files or {})}


CASES = {
    "numbered": case(PLAIN | {"eos_token": "<end>", "added_tokens_decoder": {NEW: END}}),
    "flags": case(
        PLAIN
        | {"added_tokens_decoder": {NEW + 1: END | {"lstrip": True}, NEW: {"content": "<turn>"}}}
    ),
    "changed flags": case(
        PLAIN | {"added_tokens_decoder": {1: {"content": "<s>", "special": True, "rstrip": True}}}
    ),
    "named": case(PLAIN | {"eos_token": "<end>", "bos_token": "<turn>"}),
    "own name": case(PLAIN | {"extra_special_tokens": {"end_token": "<end>"}}),
    "listed": case(PLAIN | {"additional_special_tokens": ["<turn>", "<end>"]}),
    "map": case(
        PLAIN | {"bos_token": "<s>", "eos_token": "</s>"},
        {
            "special_tokens_map.json": {
                "eos_token": {"content": "<end>", "rstrip": True},
                "additional_special_tokens": ["<turn>"],
            }
        },
    ),
    "added": case(
        PLAIN | {"eos_token": "<end>"}, {"added_tokens.json": {"<end>": NEW + 1, "<turn>": NEW}}
    ),
    "gpt2": case({}, family="gpt2", tokenizer=with_end_of_text),
    "phi": case({"bos_token": None}, family="phi", tokenizer=with_end_of_text),
    "gpt2 with a space": case({"add_prefix_space": True}, None, "gpt2", with_end_of_text),
    **{
        f"llama {options}": case(
            {"tokenizer_class": "LlamaTokenizerFast"} | options, tokenizer=as_llama_2_was_published
        )
        for options in ({}, {"legacy": True}, {"add_prefix_space": False})
    },
    **{
        family: case({"tokenizer_class": "LlamaTokenizer"}, None, family, as_llama_2_was_published)
        for family in ("mistral", "phi3")
    },
}


def folder(path, family, tokenizer, files):
    like_llama = {} if family in small.CONFIGS else {"model_type": family, "pad_token_id": 0}
    nove.models.save(small.model("llama" if like_llama else family, **like_llama), path)
    tokenizer().save(str(path / "tokenizer.json"))
    (path / "chat_template.jinja").write_text(TEMPLATE)
    for name, options in files.items():
        (path / name).write_text(json.dumps(options))
    return path


def read_by(pipe, prompt):
    session = pipe.session()
    pipe.generate(prompt, session=session, max_tokens=1)
    return session.tokens[:-1]


@pytest.mark.parity
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_prompt_has_transformers_ids(name, tmp_path):
    import transformers

    path, runtime = folder(tmp_path / "model", *CASES[name]), Runtime()
    theirs, ours = transformers.AutoTokenizer.from_pretrained(path), Pipeline(path)
    runtime.reload(path)
    prepared = Pipeline(runtime.save(tmp_path / "prepared"))
    assert nove.models.Tokenizer(path).padding_side == theirs.padding_side
    for pipe in ours, prepared, Pipeline(ours.model, theirs):
        for text in TEXTS:
            ids, messages = theirs(text).input_ids, [{"role": "user", "content": text}]
            assert pipe.encode(text) == ids
            assert pipe.decode(ids) == theirs.decode(ids, skip_special_tokens=True)
            assert read_by(pipe, messages) == theirs.apply_chat_template(messages)["input_ids"]
            if ids:
                assert read_by(pipe, text) == runtime.state(text).tokens == ids


@pytest.mark.parametrize("name", ["numbered", "map"])
def test_an_end_token_that_only_the_other_files_have(name, tmp_path):
    runtime = Runtime()
    runtime.reload(folder(tmp_path / "model", *CASES[name]))
    pipe = Pipeline(runtime.save(tmp_path / "prepared"))
    assert pipe.encode("<end>") == [NEW]
    out = pipe.generate("the", sampler=small.saying([NEW]))
    assert (out.text, out.finish_reason) == ("", "stop")


def test_gpt2_has_special_tokens_that_no_file_names():
    pipe = Pipeline(small.model("gpt2"), with_end_of_text(), chat_template=TEMPLATE)
    assert (
        pipe.chat_prompt([{"role": "user", "content": "a"}]) == "<|endoftext|>|a<|endoftext|> the"
    )


def test_an_empty_prompt_is_the_start_token():
    assert read_by(Pipeline(small.model(), small.spaced_tokenizer()), "") == [1]


@pytest.mark.parametrize(
    ("options", "kind", "why"),
    [
        ({"split_special_tokens": True}, ArgumentError, "split_special_tokens"),
        ({"added_tokens_decoder": {"x": END}}, CorruptFileError, "malformed"),
        ({"added_tokens_decoder": [END]}, CorruptFileError, "malformed"),
        ({"additional_special_tokens": [3]}, CorruptFileError, "malformed"),
    ],
)
def test_unusable_options_are_refused(options, kind, why, tmp_path):
    with pytest.raises(kind, match=why):
        Pipeline(folder(tmp_path, *case(options)))
