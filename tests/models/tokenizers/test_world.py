import random
from importlib.resources import files

import pytest

import nove
from nove.models.tokenizers.world import VOCABULARY, WorldTokenizer


def vocabulary(*extra):
    pieces = [*(bytes([byte]) for byte in range(256)), *extra]
    sizes = [len(piece.encode() if isinstance(piece, str) else piece) for piece in pieces]
    rows = enumerate(zip(pieces, sizes, strict=True), 1)
    return "".join(f"{token} {piece!r} {size}\n" for token, (piece, size) in rows).encode()


def texts(alphabet):
    rng = random.Random(0)
    return ["".join(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(200)]


def test_the_longest_run_wins_and_text_comes_back():
    tokenizer = WorldTokenizer(vocabulary("ab", "abcd", "é", " '\"", b"\xe4\xb8"), "it")
    assert tokenizer.encode("abcabcdé") == [257, ord("c") + 1, 258, 259]
    assert tokenizer.decode([257, 0, 261]) == "ab\ufffd"
    for text in texts("abcd é中'\"\n"):
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_file_as_windows_saves_it():
    source = b"\xef\xbb\xbf" + vocabulary("ab").replace(b"\n", b"\r\n") + b"\r\n"
    assert WorldTokenizer(source, "it").encode("ab") == [257]


@pytest.mark.parametrize("line", [b"300 print('x') 1", b"300 'ab' 3", b"0 'a' 1", b"\xff", b"{}"])
def test_a_bad_line_is_named_and_never_run(line):
    with pytest.raises(nove.CorruptFileError, match="Line 257 of it"):
        WorldTokenizer(vocabulary() + line, "it")


@pytest.mark.parity
def test_tokens_match_the_rwkv_package():
    from rwkv.rwkv_tokenizer import TRIE_TOKENIZER

    file = files("rwkv") / VOCABULARY
    ours, theirs = WorldTokenizer(file.read_bytes(), "it"), TRIE_TOKENIZER(str(file))
    for text in texts([*" \n\t'\\.12é中文🙂", "the", "ing", " Hello", "====", "    "]):
        assert ours.encode(text) == theirs.encode(text)
