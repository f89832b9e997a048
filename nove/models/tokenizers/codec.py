"""Text to token ids and back: the interface, and that for the `tokenizers` library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError, DTypeError

_SPACES = " ", "\u2581", "\u0120"  # plain, and as SentencePiece and byte-level models write it
_LONGEST_TEXT = 1 << 24  # characters


def check_text(text: object) -> str:
    """`text`, if it is valid Unicode within the limit of length."""
    if not isinstance(text, str):
        raise DTypeError(f"Expected a text, not the {type(text).__name__} {text!r:.80}.")
    if len(text) > _LONGEST_TEXT:
        raise ArgumentError(f"The text is over the limit of {_LONGEST_TEXT:,} characters.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"The text is not valid Unicode: {error}.") from None
    return text


class Truncation(NamedTuple):
    """The arguments of the library's `enable_truncation`."""

    max_length: int
    stride: int
    strategy: str
    direction: str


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
    def encode_all(
        self, texts: list[Any], start: bool, words: bool, cut: Truncation | None
    ) -> list[Any]:
        """For each text or pair, the library's `Encoding` or its like. A text may be `words`."""

    @abstractmethod
    def decode(self, tokens: Sequence[int], specials: bool = False) -> str:
        """The text, with U+FFFD for part of a character. Special tokens only with `specials`."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of tokens."""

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

    def encode_all(
        self, texts: list[Any], start: bool, words: bool, cut: Truncation | None
    ) -> list[Any]:
        if cut is not None:
            added = start * self._inner.num_special_tokens_to_add(isinstance(texts[0], tuple))
            if cut.max_length <= added + cut.stride:
                raise ArgumentError(
                    f"max_length={cut.max_length} leaves no room beside {added} special tokens "
                    f"and a stride of {cut.stride}."
                )
        inner = _variant(self.source, words, cut) if words or cut else self._inner
        try:
            return inner.encode_batch(texts, is_pretokenized=words, add_special_tokens=start)
        except BaseException as error:  # the library raises Exception, or panics
            if type(error).__name__ not in ("Exception", "PanicException"):
                raise
            raise ArgumentError(f"The tokenizer failed: {error}") from None

    def decode(self, tokens: Sequence[int], specials: bool = False) -> str:
        return self._inner.decode(list(tokens), skip_special_tokens=not specials)

    @property
    def size(self) -> int:
        return self._inner.get_vocab_size()

    @property
    def library(self) -> Any:
        """The library's tokenizer, to read from."""
        return self._inner

    def for_llguidance(self) -> str:
        return self._inner.to_str()


@lru_cache(maxsize=4)
def _variant(source: bytes, words: bool, cut: Truncation | None) -> Any:
    """A copy for these settings, which the library keeps in the tokenizer that threads share."""
    inner = LibraryTokenizer(source, "The tokenizer").library
    if cut is not None:
        inner.enable_truncation(**cut._asdict())
    if words and hasattr(inner.pre_tokenizer, "add_prefix_space"):
        inner.pre_tokenizer.add_prefix_space = True  # as each word has in a running text
    return inner
