"""The little that generation needs of a tokenizer, and that for the `tokenizers` library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from nove.backend.extras import require
from nove.errors import CorruptFileError

_SPACES = " ", "\u2581", "\u0120"  # plain, and as SentencePiece and byte-level models write it


class Codec(ABC):
    """Text to token ids and back. A kind is built as `Kind(source, label)`, for errors' sake."""

    kind: ClassVar[str]
    """Its name in prepared files."""
    adds_space = False
    """Whether it puts a space before every text, as SentencePiece does."""
    specials: Mapping[int, str] = {}
    """The texts of the tokens that `decode` leaves out."""

    def __init__(self, source: bytes, label: str) -> None:
        self.source = source
        """The bytes of its file."""

    @abstractmethod
    def encode(self, text: str, start: bool = True) -> list[int]:
        """The tokens of `text`. With `start`, also any that the tokenizer puts around a text."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """The text, without special tokens, and with U+FFFD for part of a character."""

    @abstractmethod
    def for_llguidance(self) -> Any:
        """The first argument of `llguidance.LLTokenizer`."""


class LibraryTokenizer(Codec):
    """A tokenizer.json."""

    kind = "tokenizers"

    def __init__(self, source: bytes, label: str) -> None:
        super().__init__(source, label)
        library = require("tokenizers", "hub")
        try:
            self._inner = library.Tokenizer.from_str(source.decode("utf-8-sig"))
        except Exception as error:  # the library raises nothing narrower
            raise CorruptFileError(f"{label} is not a tokenizer.json: {error}.") from None
        self._inner.no_truncation()
        self._inner.no_padding()
        self._inspect()

    @contextmanager
    def changing(self) -> Iterator[Any]:
        """The library's tokenizer, to change in a `with` block. `source` then has the changes."""
        yield self._inner
        self.source = self._inner.to_str().encode()
        self._inspect()

    def _inspect(self) -> None:
        added = self._inner.get_added_tokens_decoder()
        self.specials = {id_: token.content for id_, token in added.items() if token.special}
        self.adds_space = self._adds_space()

    def _adds_space(self) -> bool:
        text, normalizer, splitter = "a", self._inner.normalizer, self._inner.pre_tokenizer
        text = normalizer.normalize_str(text) if normalizer else text
        text = "".join(word for word, _ in splitter.pre_tokenize_str(text)) if splitter else text
        return text.startswith(_SPACES)

    def encode(self, text: str, start: bool = True) -> list[int]:
        return self._inner.encode(text, add_special_tokens=start).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._inner.decode(list(tokens))

    def for_llguidance(self) -> str:
        return self._inner.to_str()
