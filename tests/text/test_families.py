"""Generating with sliding windows, with LongRoPE, and with an encoder."""

import json

import numpy as np
import pytest

import nove
from nove import models
from nove.cli.main import main
from nove.errors import ArgumentError
from nove.text import Pipeline, Runtime
from tests.models import configs
from tests.models.configs import error, scrambled
from tests.text import small

SIZES = {"vocab_size": small.TOKENS, "max_position_embeddings": 64}


def decoder(name):
    return scrambled(configs.NEWER_DECODERS[name] | SIZES)


def recorder(seen):
    def sampler(logits, random):
        seen.append(np.array(logits))
        return 3 + 7 * len(seen) % 20

    return sampler


def assert_as_without_a_cache(model, prompt, tokens, seen):
    assert len(seen) == len(tokens)
    for count, logits in enumerate(seen):
        expected = small.logits_of(model, [*prompt, *tokens[:count]])[-1]
        assert error(nove.tensor(logits), expected) < 1e-5, count


@pytest.mark.parametrize("name", ["qwen2", "gemma3", "phi3"])
def test_chunks_and_steps_give_the_logits_of_a_whole_pass(name, device):
    model, prompt, seen = decoder(name).to(device), list(range(5, 14)), []
    pipe = Pipeline(model, small.tokenizer(), chunk_size=5)
    out = pipe.generate(prompt, max_tokens=9, sampler=recorder(seen))
    assert_as_without_a_cache(model, prompt, out.tokens, seen)
    assert pipe._engine._next_logits._replays, pipe._engine._next_logits.explain()


def test_short_and_long_sequences_share_a_batch():
    model, runtime = decoder("phi3"), Runtime()
    runtime.reload(model, small.tokenizer(), device="cpu", chunk_size=5)
    prompts, seen = [range(5, 8), range(5, 16), range(5, 25)], [[], [], []]
    requests = [
        runtime.stream(prompt, max_tokens=4, sampler=recorder(own))
        for prompt, own in zip(prompts, seen, strict=True)
    ]
    for prompt, request, own in zip(prompts, requests, seen, strict=True):
        assert_as_without_a_cache(model, prompt, request.result().tokens, own)


@pytest.mark.parametrize("chunk_size", [1, 5])
def test_a_session_crosses_the_short_context_both_ways(chunk_size, tmp_path):
    model, tokens = decoder("phi3"), list(range(5, 22))
    pipe = Pipeline(model, small.tokenizer(), chunk_size=chunk_size, chat_template=small.TEMPLATE)
    session, whole = pipe.session(), small.logits_of(model, tokens)
    session.feed(tokens[:8])
    assert error(session.feed(tokens[8:15], all_logits=True), whole[8:15]) < 1e-5
    restored = pipe.session(session.save(tmp_path))
    assert restored._cache.long
    assert error(restored.feed(tokens[15:]), whole[-1]) < 1e-5
    restored._rewind(6)
    assert error(restored.feed(tokens[6:9]), small.logits_of(model, tokens[:9])[-1]) < 1e-5


def test_a_gemma_is_prepared_in_half_precision_and_quantised(tmp_path):
    model, first, second = decoder("gemma3"), Runtime(), Runtime()
    first.reload(model, small.tokenizer(), device="cpu", dtype=nove.bfloat16, quant="int8")
    pipe = Pipeline(first.save(tmp_path), device="cpu")
    assert pipe.model.get_input_embeddings().weight.dtype == nove.bfloat16
    assert error(pipe.session().feed([5, 6, 7]), small.logits_of(model, [5, 6, 7])[-1]) < 0.1
    second.reload(tmp_path, device="cpu")
    assert second.generate("the", temperature=0)[:2] == first.generate("the", temperature=0)[:2]


def test_a_template_gets_tools_and_options():
    template = "{{ tools[0].name if tools }}{{ 'hm' if think }}{{ messages[0].content }}"
    pipe, messages = small.pipeline(chat_template=template), [{"role": "user", "content": "!"}]
    settings = {"tools": [{"name": "cat"}], "template_options": {"think": True}}
    assert pipe.chat_prompt(messages, **settings) == "cathm!"
    out = pipe.chat(messages, max_tokens=1, **settings)
    assert out.usage.prompt_tokens == len(pipe.encode("cathm!"))
    with pytest.raises(ArgumentError, match="tools is for the chat template"):
        pipe.generate("the", **settings)
    with pytest.raises(ArgumentError, match="does not use thinking"):
        pipe.chat(messages, template_options={"thinking": True})


def t5(device="cpu"):
    tokenizer = small.t5_tokenizer()
    model = scrambled(configs.FLAN_T5 | {"vocab_size": tokenizer.get_vocab_size()}).to(device)
    model.tokenizer = tokenizer
    return model


def answer_logits(model, prompt, tokens):
    device = model.shared.weight.device
    ids, labels = (nove.tensor([list(x)], device=device) for x in (prompt, tokens))
    with nove.no_grad():
        return model(ids, None, model.prepare_decoder_input_ids_from_labels(labels))[0].cpu()


def test_a_t5_answers_several_prompts_at_once(device):
    model, runtime = t5(device), Runtime()
    runtime.reload(model)
    prompts, seen = [range(5, 7), range(5, 20)], [[], []]
    requests = [
        runtime.stream(prompt, max_tokens=10, sampler=recorder(own))
        for prompt, own in zip(prompts, seen, strict=True)
    ]
    for prompt, request, own in zip(prompts, requests, seen, strict=True):
        out = request.result()
        assert error(nove.tensor(np.stack(own)), answer_logits(model, prompt, out.tokens)) < 1e-5
        assert out.usage[:2] == (len(prompt), 10)


def test_a_t5_streams_chooses_and_keeps_to_a_grammar():
    pipe = Pipeline(model := t5())
    stream = pipe.stream("the cat", seed=1, logit_bias={2: -nove.inf}, max_tokens=8)
    assert "".join(stream) == pipe.decode(stream.result().tokens) != ""
    for seed in range(3):
        out = pipe.generate("the cat", grammar='root ::= "the cat" | "no"', seed=seed)
        assert (out.text in ("the cat", "no"), out.finish_reason) == (True, "stop")
        digit = {"type": "integer", "minimum": 0, "maximum": 9}
        assert pipe.generate("the", json_schema=digit, seed=seed).text in set("0123456789")
    [choice], tokens = pipe.choose("the cat", ["yes cat"]), pipe.encode("yes cat")[:-1]
    expected = answer_logits(model, pipe.encode("the cat"), tokens).log_softmax(1)[[0, 1], tokens]
    assert choice.log_probability == pytest.approx(expected.sum().item(), abs=1e-4)
    assert pipe.choose("", ["no"], calibrate=True)[0].perplexity == pytest.approx(1)


def test_a_t5_is_quantised_prepared_and_run_from_the_command_line(tmp_path, capsys):
    folder, runtime = models.save(t5(), tmp_path / "t5"), Runtime()
    runtime.reload(folder, device="cpu", quant="nf4")
    file = runtime.save(tmp_path / "prepared.safetensors")
    assert main(["generate", str(file), "the cat", "--temperature", "0", "--json"]) == 0
    expected = runtime.generate("the cat", temperature=0).tokens
    assert json.loads(capsys.readouterr().out)["tokens"] == expected


def test_what_a_t5_cannot_do_is_refused():
    pipe, runtime = Pipeline(t5()), Runtime()
    runtime.reload(pipe.model)
    for call in pipe.session, lambda: runtime.state("the"):
        with pytest.raises(ArgumentError, match="T5 has no sessions"):
            call()
    for prompt in [], [5] * 8193:
        with pytest.raises(ArgumentError, match="takes 1 to 8192"):
            pipe.generate(prompt)
