import json
import subprocess
import sys
from copy import deepcopy
from itertools import pairwise

import pytest

import nove
from nove.errors import ArgumentError, CorruptFileError, MismatchError, NoveError, StoreError
from nove.store.files import reader, writer
from nove.text import Pipeline
from tests.models.configs import error
from tests.text import small
from tests.text.small import ENDLESS


@pytest.mark.parametrize("family", small.CONFIGS)
def test_cached_logits_equal_uncached_ones_however_they_are_fed(family, device):
    pipe, tokens = small.pipeline(family, device=device, chunk_size=40), list(range(3, 160))
    session, cuts = pipe.session(), [0, 5, 6, 7, 9, 100, 101, 156]
    parts = [session.feed(tokens[a:b], all_logits=True) for a, b in pairwise(cuts)]
    parts.append(session.feed(nove.tensor(tokens[156:]))[None])
    assert error(nove.cat(parts), small.logits_of(pipe.model, tokens)) < 1e-4
    assert session.tokens == tokens


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_a_clone_does_not_disturb_its_origin(family):
    pipe = small.pipeline(family, max_tokens=10, **ENDLESS)
    session = pipe.session()
    session.feed("the cat")
    branch, before = session.clone(), session.id
    first = pipe.generate("", session=session).tokens
    assert branch.id == before != session.id
    pipe.generate(" sat on the mat", session=branch)
    pipe.choose(" a", ["b c", "d"], session=session)
    second = pipe.generate("", session=session).tokens
    assert first + second == pipe.generate("the cat", max_tokens=20).tokens


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_a_saved_session_goes_on_identically_in_a_new_process(family, tmp_path):
    pipe = Pipeline(small.folder(tmp_path, family), device="cpu")
    session = pipe.session()
    pipe.generate("the cat", session=session, max_tokens=5)
    path = session.save(tmp_path / "talk.safetensors")
    code = (
        "import sys, nove; pipe = nove.text.Pipeline(sys.argv[1], device='cpu');"
        "session = pipe.session(sys.argv[2]); pipe.generate(' sat', session=session, seed=3);"
        "print([session.tokens, session.feed('!').tolist()])"
    )
    theirs = subprocess.check_output([sys.executable, "-c", code, tmp_path, path])
    pipe.generate(" sat", session=session, seed=3)
    assert json.loads(theirs) == [session.tokens, session.feed("!").tolist()]


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_a_chat_session_only_saves_work(family):
    pipe = small.pipeline(family, chat_template=small.TEMPLATE, max_tokens=4, **ENDLESS)
    session, read = pipe.session(), []
    embedding = pipe.model._vocabulary_layers()[0]
    embedding.register_forward_hook(lambda layer, args, out: read.append(args[0].numel()))
    first = [{"role": "user", "content": "the cat"}]
    second = [*first, {"role": "assistant", "content": "sat"}, *first]
    for messages in first, second, second, first:
        read.clear()
        out = pipe.chat(messages, session=session)
        if family == "llama" and messages is second:
            assert read[0] < out.usage.prompt_tokens - 10
        assert out.tokens == pipe.chat(messages).tokens
        assert session.tokens == pipe.encode(pipe.chat_prompt(messages)) + out.tokens


def test_a_session_of_another_model_is_refused(tmp_path):
    pipe = small.pipeline()
    session = pipe.session()
    session.feed("the cat")
    path = session.save(tmp_path)
    assert small.pipeline().session(path).tokens == session.tokens
    rotated = Pipeline(small.model(rope_theta=500.0), small.tokenizer())
    for other in small.pipeline(seed=1), small.pipeline(quant="int8"), rotated:
        with pytest.raises(MismatchError, match="another model"):
            other.session(path)
        with pytest.raises(MismatchError, match="another model"):
            other.generate("a", session=session)
    pipe.model(nove.tensor([[3, 4]])).sum().backward()
    nove.optim.SGD(pipe.model.parameters(), lr=0.1).step()
    with pytest.raises(MismatchError, match="another model"):
        session.feed("a")


def test_a_refused_request_leaves_the_session_as_it_was():
    pipe = small.pipeline()
    session = pipe.session()
    with pytest.raises(ArgumentError, match="empty"):
        session.feed("")
    session.feed([5] * 150)
    before = session.id
    with pytest.raises(ArgumentError, match="context holds 160"):
        session.feed([5] * 11)
    with pytest.raises(ArgumentError, match="cannot be used"):
        pipe.generate("a", session=session, grammar="root ::= missing")
    assert session.id == before


@pytest.mark.parametrize("family", ["llama", "rwkv"])
def test_a_session_survives_ctrl_c_in_the_middle_of_a_pass(family):
    def interrupt(*_):
        raise KeyboardInterrupt

    pipe = small.pipeline(family)
    session = pipe.session()
    session.feed([3, 4])
    handle = pipe.model._vocabulary_layers()[1].register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        session.feed([5, 6])
    handle.remove()
    assert error(session.feed([7]), small.logits_of(pipe.model, [3, 4, 5, 6, 7])[-1]) < 1e-4


def test_a_stream_notices_that_its_session_was_used():
    pipe = small.pipeline()
    session = pipe.session()
    stream = pipe.stream("the", session=session, sampler=lambda *_: 70)
    next(stream)
    session.feed("cat")
    with pytest.raises(NoveError, match="while this stream was open"):
        stream.result()


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    pipe = small.pipeline()
    session = pipe.session()
    session.feed("the cat")
    path = session.save(tmp_path)
    contents = session._contents()
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(CorruptFileError):
        pipe.session(path)
    with pytest.raises(StoreError, match="is not a session"):
        pipe.session(pipe.model.store.save(tmp_path))
    newer = contents.notes._replace(extra=reader.open_path(path).notes.extra | {"version": 2})
    with pytest.raises(StoreError, match=r"version 2.*Upgrade"):
        pipe.session(writer.write(path, contents._replace(notes=newer)))


def test_a_deep_copy_is_a_clone_and_shares_the_model():
    session = small.pipeline().session()
    session.feed([3, 4])
    branch = deepcopy(session)
    branch.feed([5])
    assert branch._engine is session._engine
    assert (session.tokens, branch.tokens) == ([3, 4], [3, 4, 5])
