"""What transformers does to a tokenizer.json, given the files beside it and its class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError
from nove.models.tokenizers.codec import LibraryTokenizer

_NAMES = "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"
_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_OF_BYTES = "CodeGenTokenizer", "GPT2Tokenizer", "GPTNeoXTokenizer"
_DEFAULTS = {
    **dict.fromkeys(_OF_BYTES, dict.fromkeys(_NAMES[:3], "<|endoftext|>")),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
}
"""The special tokens that a class of transformers has unless the files name others."""
_CLASSES = {"gpt2": "GPT2Tokenizer", "phi": "GPT2Tokenizer"}
"""By `model_type`, for files that name none."""


def special_tokens(options: Mapping[str, Any]) -> dict[str, str]:
    """The texts of `bos_token`, `eos_token` and so on."""
    texts = {name: _text(value) for name, value in options.items() if name.endswith("_token")}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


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
    named_class = options.get("tokenizer_class") or config.get("tokenizer_class")
    kind = str(named_class or _CLASSES.get(config.get("model_type", ""))).removesuffix("Fast")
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
