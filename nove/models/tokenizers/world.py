"""RWKV's World tokenizer: at each place, the longest run of bytes that its vocabulary has."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError
from nove.models.tokenizers.codec import Codec, Truncation

VOCABULARY = "rwkv_vocab_v20230424.txt"

_MOST_TOKENS, _LONGEST_LINE = 2**22, 10_000
_LINE = re.compile(r"""(\d{1,9}) (b?'(?:[^'\\]|\\.)*'|b?"(?:[^"\\]|\\.)*") (\d{1,9})""")


def _entry(line: bytes) -> tuple[int, bytes]:
    found = (
        _LINE.fullmatch(line.decode("utf-8-sig").strip()) if len(line) <= _LONGEST_LINE else None
    )
    if found is None:
        raise ValueError("it must be an id, a quoted token and its length in bytes")
    token = ast.literal_eval(found[2])
    piece = token.encode() if isinstance(token, str) else token
    if not 0 < len(piece) == int(found[3]) or not 0 < int(found[1]) < _MOST_TOKENS:
        raise ValueError(f"the length must be the token's, and the id from 1 to {_MOST_TOKENS - 1}")
    return int(found[1]), piece


class _Encoding(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]
    overflowing: tuple[()] = ()


class WorldTokenizer(Codec):
    """A vocabulary file with lines such as `300 ' A' 2`. Token 0 ends a text."""

    kind = "world"

    def __init__(self, source: bytes, label: str) -> None:
        super().__init__(source, label)
        self._pieces: dict[int, bytes] = {}
        for number, line in enumerate(source.splitlines(), 1):
            try:
                self._pieces.update([_entry(line)] if line.strip() else [])
            except (ValueError, SyntaxError) as error:
                raise CorruptFileError(
                    f"Line {number} of {label} is not from a World vocabulary: {error}."
                ) from None
        if not self._pieces:
            raise CorruptFileError(f"{label} is an empty vocabulary.")
        self._ids = {piece: token for token, piece in self._pieces.items()}
        lengths = defaultdict(set)
        for piece in self._ids:
            lengths[piece[:2]].add(len(piece))
        self._lengths = {start: sorted(found | {1})[::-1] for start, found in lengths.items()}

    def encode(self, text: str, start: bool = True) -> list[int]:
        return self._encode_bytes(text.encode())

    def _encode_bytes(self, data: bytes) -> list[int]:
        tokens, at = [], 0
        while at < len(data):
            runs = (data[at : at + length] for length in self._lengths.get(data[at : at + 2], [1]))
            piece = next((run for run in runs if run in self._ids), None)
            if piece is None:
                raise ArgumentError(f"The vocabulary has no token for the byte {data[at]:#04x}.")
            tokens.append(self._ids[piece])
            at += len(piece)
        return tokens

    def encode_all(
        self, texts: list[Any], start: bool, words: bool, cut: Truncation | None
    ) -> list[Any]:
        if not all(isinstance(text, str) for text in texts):
            raise ArgumentError(
                "A World vocabulary takes plain texts, not pairs or lists of words."
            )
        return [self._with_offsets(text.encode(), cut) for text in texts]

    def _with_offsets(self, data: bytes, cut: Truncation | None) -> _Encoding:
        ids = self._encode_bytes(data)[: None if cut is None else cut.max_length]
        edges = np.cumsum([0, *(len(self._pieces[token]) for token in ids)])
        begun = np.cumsum(np.frombuffer(data, np.uint8) & 0xC0 != 0x80)  # characters, at each byte
        starts, ends = begun[edges[:-1]] - 1, begun[edges[1:] - 1]
        return _Encoding(ids, list(zip(starts.tolist(), ends.tolist(), strict=True)))

    @property
    def size(self) -> int:
        return max(self._pieces) + 1

    def decode(self, tokens: Sequence[int], specials: bool = False) -> str:
        return b"".join(self._pieces.get(token, b"") for token in tokens).decode(errors="replace")

    def for_llguidance(self) -> Any:
        return require("llguidance", "grammar").TokenizerWrapper(_ForLlguidance(self))


class _ForLlguidance:
    """The attributes that llguidance reads from a tokenizer of another kind."""

    eos_token_id, bos_token_id, special_token_ids = 0, None, (0,)

    def __init__(self, tokenizer: WorldTokenizer) -> None:
        pieces, self._tokenizer = tokenizer._pieces, tokenizer
        self.tokens = [b"<end>", *(pieces.get(token, b"") for token in range(1, max(pieces) + 1))]

    def __call__(self, data: bytes) -> list[int]:
        return self._tokenizer._encode_bytes(data)
