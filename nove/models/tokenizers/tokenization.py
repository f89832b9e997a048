"""A model's tokenizer, chat template and end tokens, and finding them in its files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nove.backend.arguments import is_whole
from nove.errors import ArgumentError, CorruptFileError, DTypeError
from nove.models.base import Model, generation_config_of, repository_of
from nove.models.config import Config
from nove.models.hub import Repository, locate, read_bytes, read_json
from nove.models.tokenizers import tokenizer_config
from nove.models.tokenizers.codec import Codec, LibraryTokenizer
from nove.models.tokenizers.gguf import Vocabulary
from nove.models.tokenizers.world import VOCABULARY, WorldTokenizer
from nove.store.load.sources import as_path, open_saved

KINDS: dict[str, type[Codec]] = {kind.kind: kind for kind in (LibraryTokenizer, WorldTokenizer)}
_TOKENIZER = "tokenizer.json"
_MOST_BYTES = 256 << 20


class Tokenization(NamedTuple):
    """A tokenizer, with the chat template and the special tokens that go with it."""

    tokenizer: Codec
    template: str | None = None
    specials: Mapping[str, str] = {}
    """What a template knows as `bos_token`, `eos_token` and so on."""
    ends: tuple[int, ...] = ()
    """The tokens that end a generation."""


def find_tokenization(model: Model, tokenizer: object) -> Tokenization:
    """Read it from a tokenizer or its location, or with None from the model's own files."""
    if (source := repository_of(model) if tokenizer is None else tokenizer) is None:
        raise ArgumentError("This model came from no folder, so pass its tokenizer=.")
    found = _from_any(source, model.config)
    if (ends := generation_config_of(model).get("eos_token_id")) is None:
        ends = model.config.get("eos_token_id")
    ends = [*(ends if isinstance(ends, list) else [ends]), *found.ends]
    ends += [0] if isinstance(found.tokenizer, WorldTokenizer) else []
    if len(named := found.tokenizer.encode(found.specials.get("eos_token", ""), False)) == 1:
        ends += named
    known = (end for end in ends if is_whole(end, 0, model.vocab_size - 1))
    return found._replace(ends=tuple(dict.fromkeys(known)))


def _from_any(source: Any, config: Config) -> Tokenization:
    if isinstance(source, Tokenization):
        return source
    if isinstance(source, Codec):
        return Tokenization(source)
    if isinstance(source, Repository):
        return _from_repository(source, config)
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        if path.is_file() and path.suffix == ".gguf":
            return _from_gguf(path)
        if path.is_file():
            return _from_file(path, Repository(path.parent), config)
        return _from_repository(Repository(path) if path.is_dir() else locate(source), config)
    inner = getattr(source, "backend_tokenizer", source)  # transformers wraps the library's
    if not hasattr(inner, "to_str"):
        raise DTypeError(
            "tokenizer must be a tokenizers.Tokenizer, one from transformers, a file, a folder or "
            f"a Hub name, not {type(source).__name__}."
        )
    tokenizer = LibraryTokenizer(inner.to_str().encode(), "The tokenizer")
    if inner is source:
        specials = tokenizer_config.apply(tokenizer, {}, config, "The tokenizer")
    else:  # transformers has applied its files already
        tokenizer_config.check_kept_whole(inner.encode_special_tokens, "The tokenizer")
        specials = tokenizer_config.special_tokens(source.special_tokens_map)
    template = _default_template(getattr(source, "chat_template", None))
    return Tokenization(tokenizer, template, specials)


def _from_repository(repository: Repository, config: Config) -> Tokenization:
    if repository.gguf is not None:
        return _from_gguf(repository.gguf)
    if (path := repository.find(_TOKENIZER, VOCABULARY)) is None:
        place = repository.hub_name or repository.folder
        raise FileNotFoundError(
            f"{place} has no {_TOKENIZER}, nor RWKV's {VOCABULARY}. Copy the model's tokenizer "
            "there, or name it."
        )
    if path.name != VOCABULARY and (repository.folder / VOCABULARY).exists():
        raise ArgumentError(
            f"{repository.folder} has both {_TOKENIZER} and {VOCABULARY}. Name the file that this "
            "model was trained with as its tokenizer."
        )
    return _from_file(path, repository, config)


def _from_gguf(path: Path) -> Tokenization:
    found = Vocabulary(open_saved(path, "model"))
    return Tokenization(found.tokenizer(), found.template(), found.specials(), found.ends())


def _from_file(path: Path, repository: Repository, config: Config) -> Tokenization:
    kind = WorldTokenizer if path.suffix == ".txt" else LibraryTokenizer
    tokenizer = kind(read_bytes(path, _MOST_BYTES), str(path))
    options = _options(repository, "tokenizer_config.json")
    template = _default_template(options.get("chat_template"))
    if file := repository.find("chat_template.jinja", optional=True):
        try:
            template = read_bytes(file).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CorruptFileError(f"{file} is not UTF-8 text: {error}.") from None
    added = {}
    if "added_tokens_decoder" not in options:  # which takes the place of these two files
        options |= _options(repository, "special_tokens_map.json")
        added = _options(repository, "added_tokens.json")
    if not isinstance(tokenizer, LibraryTokenizer):
        return Tokenization(tokenizer, template, tokenizer_config.special_tokens(options))
    label = f"The tokenizer in {repository.hub_name or repository.folder}"
    specials = tokenizer_config.apply(tokenizer, options, config, label, added)
    return Tokenization(tokenizer, template, specials)


def _options(repository: Repository, name: str) -> dict[str, Any]:
    path = repository.find(name, optional=True)
    return {} if path is None else read_json(path)


def _default_template(value: object) -> str | None:
    """The template, or of several by name the default one."""
    if isinstance(value, list):
        value = {each.get("name"): each.get("template") for each in value if isinstance(each, dict)}
    if isinstance(value, dict):
        value = value.get("default")
    return value if isinstance(value, str) else None
