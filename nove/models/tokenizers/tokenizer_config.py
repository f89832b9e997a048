"""What transformers does to a tokenizer.json, given the files beside it and its class."""

from __future__ import annotations

import json
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError
from nove.models.tokenizers.codec import LibraryTokenizer

_NAMES = "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"
_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_OF_GPT2 = "CodeGenTokenizer", "GPT2Tokenizer", "GPTNeoXTokenizer"
_OF_BYTES = *_OF_GPT2, "RobertaTokenizer"
_OF_BERT = "BertTokenizer", "DistilBertTokenizer"
_ROBERTA = dict(zip(_NAMES, "<s> </s> <unk> </s> <pad> <s> <mask>".split(), strict=True))  # noqa: SIM905
_BERT = {name: f"[{name.removesuffix('_token').upper()}]" for name in _NAMES[2:]}
_DEFAULTS = {
    **dict.fromkeys(_OF_GPT2, dict.fromkeys(_NAMES[:3], "<|endoftext|>")),
    **dict.fromkeys(_OF_BERT, _BERT),
    **dict.fromkeys(("RobertaTokenizer", "XLMRobertaTokenizer"), _ROBERTA),
    "MPNetTokenizer": _ROBERTA | {"unk_token": "[UNK]"},
    "T5Tokenizer": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}
"""The special tokens that a class of transformers has unless the files name others."""
_CLASSES = {
    "bert": "BertTokenizer",
    "distilbert": "DistilBertTokenizer",
    "gpt2": "GPT2Tokenizer",
    "mpnet": "MPNetTokenizer",
    "mt5": "T5Tokenizer",
    "phi": "GPT2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
"""By `model_type`, for files that name none."""
_AS_PUBLISHED = "ministral", "mistral", "phi3"
"""The families whose files name Llama's class, and whose tokenizer.json is taken as it is."""
PAD_LEFT = "GemmaTokenizer", "LlamaTokenizer"


def special_tokens(options: Mapping[str, Any]) -> dict[str, str]:
    """The texts of `bos_token`, `eos_token` and so on."""
    texts = {name: _text(value) for name, value in options.items() if name.endswith("_token")}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def class_of(options: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """The name of transformers' class for these files and this model's config, or nothing."""
    named = options.get("tokenizer_class") or config.get("tokenizer_class")
    family = str(config.get("model_type"))
    kind = str(named or _CLASSES.get(family, "")).removesuffix("Fast")
    return "" if kind == "LlamaTokenizer" and family in _AS_PUBLISHED else kind


def gives_segments(options: Mapping[str, Any]) -> bool:
    """Whether a call gives `token_type_ids`."""
    usual = ["token_type_ids"] if class_of(options, {}) == "BertTokenizer" else []
    return "token_type_ids" in (options.get("model_input_names") or usual)


def from_vocabulary(
    path: Path,
    vocabulary: bytes,
    merges: bytes | None,
    options: Mapping[str, Any],
    config: Mapping[str, Any],
) -> bytes:
    """The tokenizer.json for an older folder: BERT's vocab.txt, or vocab.json and merges.txt."""
    library, kind = require("tokenizers", "hub"), class_of(options, config)
    if kind not in ((*_OF_BERT, "MPNetTokenizer") if merges is None else _OF_BYTES):
        raise FileNotFoundError(
            f"{path.parent} has no tokenizer.json, and nove cannot make one for "
            f"{kind or 'an unnamed class'}. transformers' save_pretrained writes it."
        )
    named = _DEFAULTS[kind] | special_tokens(options)
    try:
        if merges is None:
            made = library.BertWordPieceTokenizer(
                {word: id_ for id_, word in enumerate(_lines(vocabulary))},
                **{name: named[name] for name in _NAMES[2:]},
                lowercase=options.get("do_lower_case", True),
                strip_accents=options.get("strip_accents"),
                handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            )
        else:
            pairs = [line.split(" ") for line in _lines(merges) if not line.startswith("#version")]
            made = library.ByteLevelBPETokenizer(json.loads(vocabulary), [*map(tuple, pairs)])
        if kind in ("RobertaTokenizer", "MPNetTokenizer"):
            ends = ((named[name], made.token_to_id(named[name])) for name in _NAMES[3:6:2])
            made.post_processor = library.processors.RobertaProcessing(
                *ends, add_prefix_space=False
            )
    except Exception as error:  # the library raises nothing narrower
        raise CorruptFileError(f"{path} is not a vocabulary of {kind}: {error}.") from None
    return made.to_str().encode()


def _lines(data: bytes) -> list[str]:
    return [line.decode() for line in data.removeprefix(BOM_UTF8).splitlines()]


def _text(token: Any) -> Any:
    return token.get("content") if isinstance(token, Mapping) else token


def check_kept_whole(splits_special_tokens: object, label: str) -> None:
    """Refuse a tokenizer that reads a special token's text as plain text."""
    if splits_special_tokens:
        raise ArgumentError(
            f"{label} has split_special_tokens, which nove does not support. Switch it off, and "
            "give untrusted text as token ids."
        )


def apply(
    tokenizer: LibraryTokenizer,
    options: Mapping[str, Any],
    config: Mapping[str, Any],
    label: str,
    added: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """Change the tokenizer as `options` say, and give its special tokens by name.

    `config` is the model's, and `added` is an added_tokens.json.
    """
    check_kept_whole(options.get("split_special_tokens"), label)
    kind = class_of(options, config)
    with tokenizer.changing() as inner:
        defaults = _DEFAULTS.get(kind, {}).items()
        known = {name: text for name, text in defaults if inner.token_to_id(text) is not None}
        extra = options.get("extra_special_tokens")
        options = {**known, **options, **(extra if isinstance(extra, Mapping) else {})}
        try:
            _set_spaces(inner, kind, options)
            inner.add_tokens(_tokens_to_add(inner, options, added or {}))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise CorruptFileError(f"{label} has a malformed token or option: {error!r}.") from None
    return special_tokens(options)


def _set_spaces(inner: Any, kind: str, options: Mapping[str, Any]) -> None:
    """Put a space before a text, or none, as the class does."""
    library, wanted = require("tokenizers", "hub"), options.get("add_prefix_space")
    if kind == "LlamaTokenizer" and getattr(inner.model, "byte_fallback", False):
        spaced = wanted is None or wanted
        scheme = "never" if not spaced else "always" if options.get("legacy") else "first"
        inner.normalizer = None
        inner.pre_tokenizer = library.pre_tokenizers.Metaspace("\u2581", scheme, split=False)
        decoders = library.decoders
        steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
        inner.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * spaced)
    of_bytes = isinstance(inner.pre_tokenizer, library.pre_tokenizers.ByteLevel)
    if of_bytes and kind in _OF_BYTES and wanted is not None:
        inner.pre_tokenizer.add_prefix_space = wanted


def _tokens_to_add(inner: Any, options: Mapping[str, Any], added: Mapping[str, Any]) -> list[Any]:
    """The numbered tokens in the order of their ids, and then the special ones that are new."""
    library, named = require("tokenizers", "hub"), special_tokens(options)
    listed = options.get("extra_special_tokens") or options.get("additional_special_tokens")
    names = [name for name in dict.fromkeys([*_NAMES, *named]) if name in named]
    specials = [*(options[name] for name in names), *(listed if isinstance(listed, list) else [])]
    held = {token.content for token in inner.get_added_tokens_decoder().values()}

    def token(entry: Any, **overrides: bool) -> Any:
        given = entry if isinstance(entry, Mapping) else {}
        flags = {name: given[name] for name in _FLAGS if name in given}
        return library.AddedToken(_text(entry), **flags | overrides)

    numbered = {int(id_): entry for id_, entry in options.get("added_tokens_decoder", {}).items()}
    for text, id_ in added.items():
        if text not in held:
            numbered[id_] = {"content": text, "special": text in map(_text, specials)}
    tokens = [
        token(entry, special=True) if _text(entry) in named.values() else token(entry)
        for _, entry in sorted(numbered.items())
    ]
    held.update(each.content for each in tokens)
    return tokens + [token(entry, special=True) for entry in specials if _text(entry) not in held]
