"""A tokenizer as the keys of a GGUF. llama.cpp has a few fixed kinds, and any other is refused."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from nove.errors import ArgumentError
from nove.models.tokenizers import gguf
from nove.models.tokenizers.tokenization import Tokenization
from nove.models.tokenizers.world import WorldTokenizer
from nove.store.files.saved import Saved

Keys: TypeAlias = dict[str, Any]

_PROBE = "It's 12345 o'clock, isn't it?\n\n  The naïve cat\tsat on the mat: 日本語 🙂 f([1, 2.5])"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": gguf.SPACE}
_START_WITH_SPACE = {"type": "Prepend", "prepend": gguf.SPACE}


def vocabulary_keys(found: Tokenization, rows: int) -> Keys:
    """The keys for a model with this many rows of embeddings."""
    tokenizer = found.tokenizer
    if isinstance(tokenizer, WorldTokenizer):
        keys, general = _world(tokenizer, rows), {"tokenizer.chat_template": "rwkv-world"}
    else:
        described = json.loads(tokenizer.for_llguidance())
        keys, general = _library(described, rows), _stripping(described["added_tokens"])
    keys |= _special_tokens(found, keys["tokens"])
    keys = general | {f"tokenizer.ggml.{name}": value for name, value in keys.items()}
    if found.template is not None:
        keys["tokenizer.chat_template"] = found.template
    written = gguf.Vocabulary(Saved("the GGUF", {}, values=keys)).tokenizer()
    if written.encode(_PROBE) != tokenizer.encode(_PROBE):
        raise _refusal("would cut texts into other tokens there")
    return keys


def _refusal(why: str) -> ArgumentError:
    return ArgumentError(
        f"llama.cpp cannot run this model's tokenizer, which {why:.400}. Nothing was saved. "
        "A folder keeps any tokenizer."
    )


def _table(texts: Mapping[int, str], types: Mapping[int, int], rows: int) -> Keys:
    """llama.cpp wants a token for each row, and no others."""
    if any(token >= rows and kind == gguf.NORMAL for token, kind in types.items()):
        raise ArgumentError(
            f"The tokenizer has {max(texts) + 1} tokens and the model {rows}, so they do not "
            "belong together. Nothing was saved."
        )
    return {
        "tokens": [texts.get(token, f"[PAD{token}]") for token in range(rows)],
        "token_type": np.array([types.get(token, gguf.UNUSED) for token in range(rows)], np.int32),
    }


def _world(tokenizer: WorldTokenizer, rows: int) -> Keys:
    texts = {token: repr(piece)[2:-1] for token, piece in tokenizer._pieces.items()}
    types = dict.fromkeys(texts, gguf.NORMAL) | {0: gguf.CONTROL}
    return {"model": "rwkv", "bos_token_id": 0} | _table(texts | {0: "<s>"}, types, rows)


def _steps(part: Keys | None, members: str) -> list[Keys]:
    """A normalizer or a pre-tokenizer as a flat list."""
    if part is None or part["type"] != "Sequence":
        return [part] if part else []
    return [step for member in part[members] for step in _steps(member, members)]


def _library(described: Keys, rows: int) -> Keys:
    model = described["model"]
    if model["type"] != "BPE":
        raise _refusal(f"is a {model['type']} and not a BPE")
    for option in "continuing_subword_prefix", "end_of_word_suffix", "dropout":
        if model.get(option):
            raise _refusal(f"has {option}={model[option]!r}")
    normalizers = _steps(described["normalizer"], "normalizers")
    splitters = _steps(described["pre_tokenizer"], "pretokenizers")
    texts = {token: text for text, token in model["vocab"].items()}
    types = dict.fromkeys(texts, gguf.NORMAL)
    for added in described["added_tokens"]:
        # SentencePiece's runs of spaces come from its merges, even where they are listed here.
        if added["special"] or added["id"] not in texts or gguf.SPACE not in added["content"]:
            texts[added["id"]] = added["content"]
            types[added["id"]] = gguf.CONTROL if added["special"] else gguf.USER_DEFINED
    if not model["byte_fallback"]:
        name = _splitting(normalizers, splitters, model["ignore_merges"])
        keys = {"model": "gpt2", "pre": name, "merges": list(map(" ".join, model["merges"]))}
        return keys | _table(texts, types, rows)
    types |= {token: gguf.BYTE for token, text in texts.items() if _BYTE.fullmatch(text)}
    if (unknown := model["vocab"].get(model["unk_token"])) is not None:
        types[unknown] = gguf.UNKNOWN
    # llama.cpp merges the pair whose result has the best score.
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
    scores = [-ranks.get(texts.get(token, ""), len(model["merges"])) for token in range(rows)]
    return _table(texts, types, rows) | {
        "model": "llama",
        "pre": "default",
        "scores": np.array(scores, np.float32),
        "add_space_prefix": _starts_with_space(normalizers, splitters),
    }


def _regex(step: Keys) -> str | None:
    """What a step of a byte-level pre-tokenizer cuts at. Empty if it cuts nowhere."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": cuts}:
            return gguf.GPT2_WORDS if cuts else ""
        case {"type": "Digits", "individual_digits": True}:
            return r"\p{N}"
        case {"type": "Split", "pattern": {"Regex": regex}, "behavior": how, "invert": inverted}:
            return regex if how == "Isolated" or (how == "Removed" and inverted) else None
    return None


def _splitting(normalizers: list[Keys], splitters: list[Keys], ignores_merges: bool) -> str:
    """llama.cpp's name for a byte-level pre-tokenizer."""
    regexes = [regex for regex in map(_regex, splitters) if regex != ""]
    for name, known in gguf.SPLITTINGS.items():
        alike = (regexes, ignores_merges) == (known.regexes, known.like_llama3)
        normalised = normalizers in ([], [{"type": "NFC"}] * known.nfc)
        if alike and normalised and splitters[-1]["type"] == "ByteLevel":
            return name
    raise _unknown(normalizers, splitters)


def _starts_with_space(normalizers: list[Keys], splitters: list[Keys]) -> bool:
    """Whether SentencePiece puts a space before a text."""
    match splitters:
        case [{"type": "Metaspace"} as step] if not normalizers:
            return step["prepend_scheme"] != "never"
        case [] | [{"type": "Split", "pattern": {"String": " "}}]:  # no space is left to split at
            if normalizers in ([_MARK_SPACES], [_START_WITH_SPACE, _MARK_SPACES]):
                return len(normalizers) == 2
    raise _unknown(normalizers, splitters)


def _unknown(normalizers: list[Keys], splitters: list[Keys]) -> ArgumentError:
    return _refusal(f"has an unknown pre-tokenizer: {json.dumps(normalizers + splitters)}")


def _stripping(added: list[Keys]) -> Keys:
    """A GGUF cannot say which tokens swallow white space, but llama.cpp knows Phi-3's by name."""
    texts = {token["content"] for token in added}
    odd = [t["content"] for t in added if t["lstrip"] or t["rstrip"] or t["single_word"]]
    as_phi3 = all(
        (t["lstrip"], t["rstrip"]) == (False, t["content"] not in gguf.PHI3_UNSTRIPPED)
        for t in added
    )
    if as_phi3 and texts >= {"</s>", *gguf.PHI3_UNSTRIPPED}:
        return {"general.name": "Phi-3"}
    if odd:
        warnings.warn(
            f"llama.cpp will keep the white space beside {', '.join(odd[:3])}, which this "
            "tokenizer drops or looks for.",
            stacklevel=5,
        )
    return {}


def _special_tokens(found: Tokenization, tokens: list[str]) -> Keys:
    ids = {text: token for token, text in enumerate(tokens)}
    named = {key: ids.get(found.specials.get(name, "")) for name, key in gguf.NAMED.items()}
    plain, whole = (found.tokenizer.encode("a", start) for start in (False, True))
    starts = whole[0] != plain[0]
    ends = len(whole) > len(plain) + starts
    if starts:
        named["bos"] = whole[0]
    if ends or named["eos"] is None:
        named["eos"] = whole[-1] if ends else next(iter(found.ends), None)
    others = [token for token in found.ends if token != named["eos"]]
    others.sort(key=lambda token: tokens[token] in gguf.END_TEXTS)  # which need no key
    named |= dict(zip(["eot", "eom"], others, strict=False))
    if lost := [tokens[token] for token in others[2:] if tokens[token] not in gguf.END_TEXTS]:
        message = f"A GGUF names three end tokens, so llama.cpp will not stop at {', '.join(lost)}."
        warnings.warn(message, stacklevel=5)
    keys = {f"{name}_token_id": token for name, token in named.items() if token is not None}
    return keys | {"add_bos_token": starts, "add_eos_token": ends}
