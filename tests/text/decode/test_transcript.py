import random

import pytest

from nove.models.tokenizers.codec import LibraryTokenizer
from nove.text.decode.transcript import Transcript
from tests.text import small


@pytest.fixture(params=[small.tokenizer, small.spaced_tokenizer], ids=["bytes", "spaced"])
def tokenizer(request):
    return LibraryTokenizer(request.param().to_str().encode(), "test")


def pieces_of(transcript, tokens):
    pieces = []
    for token in tokens:
        pieces.append(transcript.add(token))
        if transcript.stopped:
            break
    return [*pieces, transcript.finish()]


def test_pieces_are_whole_characters_up_to_the_first_stop(tokenizer):
    rng, words = random.Random(0), ["the", " cat", " ", "é", "語", "🙂", "t", "\n"]
    for _ in range(300):
        prompt = "the" + rng.choice(["", "語", " cat"])
        text = " " + "".join(rng.choices(words, k=12))
        stop = "".join(rng.choices(words, k=2))[rng.randrange(2) :]
        head, whole = tokenizer.encode(prompt), tokenizer.encode(prompt + text)
        pieces = pieces_of(Transcript(tokenizer, head, [stop]), whole[len(head) :])
        assert "".join(pieces) == text.partition(stop)[0]


def test_text_is_held_only_while_it_may_become_a_stop(tokenizer):
    tokens = [tokenizer.encode(f"t{letter}", False)[-1] for letter in "xyxyxq"]
    pieces = pieces_of(Transcript(tokenizer, tokens[-1:], ["xyz", "qq"]), tokens)
    assert pieces == ["", "", "xy", "", "xy", "x", "q"]


def test_half_a_character_at_the_end_is_marked(tokenizer):
    pieces = pieces_of(Transcript(tokenizer, [], []), tokenizer.encode("the😀")[:-1])
    assert "".join(pieces[:-1]) == "the"
    assert set(pieces[-1]) == {"\ufffd"}
