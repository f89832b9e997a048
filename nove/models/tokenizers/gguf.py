"""The tokenizer that a GGUF's header describes: byte-level BPE, SentencePiece, or RWKV's World."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError
from nove.models.config import Options
from nove.models.tokenizers.codec import Codec, LibraryTokenizer
from nove.models.tokenizers.world import WorldTokenizer
from nove.store.files.saved import Saved

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6
SPACE = "\u2581"
_LONGEST_PIECE = 256  # characters; SentencePiece's own default is 16
NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
END_TEXTS = frozenset(
    ["<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<|im_end|>", "<|end|>",
     "<end_of_turn>"]
)  # fmt: skip
"""A file names one end token, so llama.cpp also stops at these."""


class _Splitting(NamedTuple):
    """How a byte-level tokenizer cuts a text into words: at each regex in turn."""

    regexes: list[str]
    like_llama3: bool = False
    """Whether a word that is a token skips the merges, and a text starts with a token."""
    nfc: bool = False
    """Whether the original composes accents first. llama.cpp does not."""


GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_GPT4O_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_ENDINGS}"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_ENDINGS}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2_WORDS = _LLAMA3_WORDS.replace("{1,3}", "")
SPLITTINGS = {
    **dict.fromkeys(["gpt-2", "phi-2"], _Splitting([GPT2_WORDS])),
    **dict.fromkeys(["smollm", "starcoder", "refact"], _Splitting([r"\p{N}", GPT2_WORDS])),
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3"], _Splitting([_LLAMA3_WORDS], True)),
    **dict.fromkeys(["smaug-bpe", "dbrx"], _Splitting([_LLAMA3_WORDS])),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _Splitting([_QWEN2_WORDS], nfc=True)),
    "gpt-4o": _Splitting([_GPT4O_WORDS]),
    "tekken": _Splitting([_TEKKEN_WORDS], True),
}
"""By "tokenizer.ggml.pre". Of equal ones, the first is written."""
PHI3_UNSTRIPPED = "<unk>", "<s>", "<|endoftext|>"
"""In a model named Phi-3, llama.cpp drops the white space after any special token but these."""


class Vocabulary:
    """The tokenizer's keys in a GGUF."""

    def __init__(self, saved: Saved) -> None:
        self._values, self._label = saved.values, f"The tokenizer in {saved.label}"
        scalars = {k: v for k, v in saved.values.items() if not isinstance(v, np.ndarray)}
        self._options = Options(scalars, saved.label)
        self._kind = self._choice("model", None, ["gpt2", "llama", "rwkv"])
        self._tokens = self._texts("tokens")
        self._types = self._numbers("token_type", NORMAL)

    def _choice(self, name: str, default: str | None, choices: list[str]) -> str:
        try:
            return self._options.choice(f"tokenizer.ggml.{name}", default, choices)
        except ArgumentError as error:
            raise ArgumentError(f"{error} Pass the original model's tokenizer=.") from None

    def _flag(self, name: str, default: bool) -> bool:
        return self._options.flag(f"tokenizer.ggml.{name}", default)

    def _texts(self, name: str) -> list[str]:
        texts = self._values.get(f"tokenizer.ggml.{name}")
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise CorruptFileError(f"{self._label} has no list of {name}.")
        return texts

    def _numbers(self, name: str, default: int) -> list[Any]:
        numbers = self._values.get(f"tokenizer.ggml.{name}", np.full(len(self._tokens), default))
        if not isinstance(numbers, np.ndarray) or len(numbers) != len(self._tokens):
            raise CorruptFileError(f"{self._label} does not have a {name} for each token.")
        return numbers.tolist()

    def _id(self, name: str) -> int | None:
        """A special token. One outside the vocabulary stands for none."""
        defaults = {"unknown": 0, "bos": 1, "eos": 2} if self._kind == "llama" else {}
        token = self._values.get(f"tokenizer.ggml.{name}_token_id", defaults.get(name))
        return token if type(token) is int and 0 <= token < len(self._tokens) else None

    def _typed(self, *types: int) -> Iterator[tuple[int, str]]:
        return ((n, text) for n, text in enumerate(self._tokens) if self._types[n] in types)

    def specials(self) -> dict[str, str]:
        """The texts of `bos_token`, `eos_token` and so on."""
        ids = {} if self._kind == "rwkv" else {name: self._id(key) for name, key in NAMED.items()}
        return {name: self._tokens[token] for name, token in ids.items() if token is not None}

    def ends(self) -> tuple[int, ...]:
        """The tokens that end a generation."""
        if self._kind == "rwkv":  # whose files call a blank line the end of a turn
            return ()
        named = (self._id(name) for name in ("eos", "eot", "eom"))
        known = (token for token, text in self._typed(CONTROL) if text in END_TEXTS)
        return *(token for token in named if token is not None), *known

    def template(self) -> str | None:
        """The chat template, unless the file has only the name of one of llama.cpp's."""
        template = self._values.get("tokenizer.chat_template")
        return template if isinstance(template, str) and "{" in template else None

    def tokenizer(self) -> Codec:
        """Raises if it is of a kind that nove does not know."""
        if self._kind == "rwkv":
            return self._world()
        library = require("tokenizers", "hub")
        make = self._sentencepiece if self._kind == "llama" else self._byte_level
        inner, starts = make(library, {text: token for token, text in enumerate(self._tokens)})
        strips = re.search("phi-?3", str(self._values.get("general.name")), re.IGNORECASE)
        inner.add_tokens(
            [
                library.AddedToken(
                    text,
                    special=self._types[n] != USER_DEFINED,
                    normalized=False,
                    rstrip=bool(strips) and text not in PHI3_UNSTRIPPED,
                )
                for n, text in self._typed(UNKNOWN, CONTROL, USER_DEFINED)
            ]
        )
        around = {
            name: token
            for name, default in (("bos", starts), ("eos", False))
            if self._flag(f"add_{name}_token", default) and (token := self._id(name)) is not None
        }
        inner.post_processor = library.processors.TemplateProcessing(
            [piece for piece in ("bos", "$A", "eos") if piece == "$A" or piece in around],
            special_tokens=list(around.items()),
        )
        return LibraryTokenizer(inner.to_str().encode(), self._label)

    def _bpe(self, library: Any, ids: Mapping[str, int], merges: Any, **options: Any) -> Any:
        try:
            return library.Tokenizer(library.models.BPE(ids, merges, **options))
        except Exception as error:  # the library raises nothing narrower
            raise CorruptFileError(f"{self._label} is damaged: {error!s:.200}.") from None

    def _byte_level(self, library: Any, ids: Mapping[str, int]) -> tuple[Any, bool]:
        """The tokenizer, and whether its texts usually start with a token."""
        of_gpt2 = self._options.values.get("general.architecture") in ("gpt2", "phi2")
        name = self._choice("pre", "gpt-2" if of_gpt2 else None, list(SPLITTINGS))
        regexes, like_llama3, nfc = SPLITTINGS[name]
        merges = [tuple(merge.split(" ")) for merge in self._texts("merges")]
        inner, steps = self._bpe(library, ids, merges, ignore_merges=like_llama3), []
        for regex in regexes:
            steps.append(library.pre_tokenizers.Split(library.Regex(regex), "isolated"))
        steps.append(library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
        inner.pre_tokenizer = library.pre_tokenizers.Sequence(steps)
        inner.normalizer = library.normalizers.NFC() if nfc else None
        inner.decoder = library.decoders.ByteLevel()
        return inner, like_llama3

    def _sentencepiece(self, library: Any, ids: Mapping[str, int]) -> tuple[Any, bool]:
        """As `_byte_level`. SentencePiece merges the pair whose result has the best score."""
        pieces, scores = dict(self._typed(NORMAL)), self._numbers("scores", 0)
        if len({scores[token] for token in pieces}) < 2:  # made from a tokenizer.json, with none
            scores = [-token for token in range(len(scores))]
        # Of equal scores, as runs of spaces have, the leftmost pair wins: the longest goes first.
        ranked = sorted(
            (-scores[token], -cut, cut - len(text), text[:cut], text[cut:])
            for token, text in pieces.items()
            for cut in range(1, min(len(text), _LONGEST_PIECE))
            if text[:cut] in ids and text[cut:] in ids
        )
        merges, unknown = [entry[-2:] for entry in ranked], self.specials().get("unk_token")
        inner = self._bpe(library, ids, merges, unk_token=unknown, byte_fallback=True)
        spaced = self._flag("add_space_prefix", True)
        normalizers, decoders = library.normalizers, library.decoders
        inner.normalizer = normalizers.Sequence(
            [normalizers.Prepend(SPACE)] * spaced + [normalizers.Replace(" ", SPACE)]
        )
        steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        inner.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * spaced)
        return inner, True

    def _world(self) -> Codec:
        """Its tokens are bytes, written with Python's escapes."""
        try:
            pieces = {
                token: text.encode().decode("unicode_escape").encode("latin1")
                for token, text in self._typed(NORMAL)
            }
        except (UnicodeError, Warning) as error:
            raise CorruptFileError(f"{self._label} has a malformed token: {error}.") from None
        lines = (f"{token} {piece!r} {len(piece)}\n" for token, piece in pieces.items() if token)
        return WorldTokenizer("".join(lines).encode(), self._label)
