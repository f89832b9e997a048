import pytest

import nove
from nove.text import Pipeline
from tests.models.gguf import writing
from tests.text import small

CHAT = [{"role": "user", "content": "the cat"}]


@pytest.fixture
def file(tmp_path):
    return lambda keys=(): writing.write(tmp_path / "m.gguf", "llama", writing.model("llama"), keys)


def test_a_pipeline_needs_only_the_file(file, tmp_path):
    ours = Pipeline(path := file())
    original = Pipeline(writing.model("llama"), small.folder(tmp_path / "folder"))
    for text in writing.TEXTS:
        assert ours.encode(text) == original.encode(text)
    (runtime := nove.text.Runtime()).reload(path, quant="int8")
    runtime.save(tmp_path / "prepared.safetensors")
    runtime.unload()
    assert Pipeline(tmp_path / "prepared.safetensors").encode("the cat") == ours.encode("the cat")
    for other in ours, Pipeline(nove.models.load(path)), Pipeline(writing.model("llama"), path):
        answers = (each.chat(CHAT, max_tokens=6, **small.ENDLESS) for each in (other, original))
        assert len({tuple(answer.tokens) for answer in answers}) == 1


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(file):
    pipeline, tokens = (
        Pipeline(file(keys := writing.sentencepiece())),
        keys["tokenizer.ggml.tokens"],
    )
    pieces = [tokens[token] for token in pipeline.encode("the cat      é</s>sat")]
    assert pieces == ["<s>", "▁the", "▁cat", "▁▁▁▁", "▁▁", "<0xC3>", "<0xA9>", "</s>", "▁s", "at"]
    assert pipeline.decode(pipeline.encode(writing.TEXTS[1])) == writing.TEXTS[1]


def test_rwkvs_escaped_bytes(tmp_path):
    pipeline = Pipeline(writing.write(tmp_path / "m.gguf", "rwkv7", writing.model("rwkv7")))
    pieces = [writing.WORLD[token - 1] for token in pipeline.encode("the cat's\n\n日本\\n\"")]
    assert pieces == [b"the", b" cat", b"'s", b"\n\n", "日本".encode(), b"\\n", b'"']


def test_the_end_of_a_turn_ends_a_generation(file):
    keys = writing.byte_level()
    keys["tokenizer.ggml.tokens"][-1], keys["tokenizer.ggml.token_type"][-1] = "<|eot_id|>", 3
    pipeline = Pipeline(file(keys | {"tokenizer.ggml.eom_token_id": 0}))
    for end in 0, 2, small.TOKENS - 1:
        said = pipeline.generate("the", max_tokens=3, sampler=small.saying([40, end, 41]))
        assert said.text == pipeline.decode([40])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tokenizer.ggml.pre": "other"}, "'other'.*tokenizer="),
        ({"tokenizer.ggml.pre": None}, "lacks tokenizer.ggml.pre.*tokenizer="),
        ({"tokenizer.ggml.model": "t5"}, "'t5'.*tokenizer="),
        ({"tokenizer.ggml.merges": ["no such"]}, "is damaged"),
        ({"tokenizer.ggml.token_type": [1]}, "token_type for each token"),
    ],
)
def test_an_unknown_or_damaged_tokenizer_is_refused_and_another_may_be_given(file, keys, message):
    with pytest.raises((ValueError, nove.CorruptFileError), match=message):
        Pipeline(path := file(keys))
    assert Pipeline(path, small.tokenizer()).encode("the") == small.tokenizer().encode("the").ids
