"""A model's tokenizer, chat template and end tokens, and finding them in its files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nove.backend.arguments import is_whole
from nove.errors import ArgumentError, CorruptFileError, DTypeError
from nove.models.base import Model, generation_config_of, repository_of
from nove.models.config import Config
from nove.models.hub import CONFIG, Repository, locate, parse_json, read_bytes
from nove.models.tokenizers import tokenizer_config
from nove.models.tokenizers.codec import Codec, LibraryTokenizer
from nove.models.tokenizers.gguf import Vocabulary
from nove.models.tokenizers.templates import Message, render
from nove.models.tokenizers.world import VOCABULARY, WorldTokenizer
from nove.store.load.sources import as_path, open_saved

KINDS: dict[str, type[Codec]] = {kind.kind: kind for kind in (LibraryTokenizer, WorldTokenizer)}
SETTINGS = "model_max_length", "padding_side", "truncation_side"
"""The options that are a tokenizer's attributes, here and in transformers."""
_TOKENIZER, _MERGES, _TEMPLATE = "tokenizer.json", "merges.txt", "chat_template.jinja"
_OLDER = "vocab.txt", "vocab.json"
_MOST_BYTES = 256 << 20


class Tokenization(NamedTuple):
    """A tokenizer, with the chat template and the special tokens that go with it."""

    tokenizer: Codec
    template: str | None = None
    specials: Mapping[str, str] = {}
    """What a template knows as `bos_token`, `eos_token` and so on."""
    ends: tuple[int, ...] = ()
    """The tokens that end a generation."""
    options: Mapping[str, Any] = {}
    """Its tokenizer_config.json."""

    def id_of(self, text: str | None) -> int | None:
        """The id of the one token that spells `text`, or None."""
        if text is None or not isinstance(self.tokenizer, LibraryTokenizer):
            ids = self.tokenizer.encode(text or "", False)
            return ids[0] if len(ids) == 1 else None
        return self.tokenizer.library.token_to_id(text)

    def with_template(self, template: str) -> Tokenization:
        """The same with another chat template, for all conversations."""
        options = {name: value for name, value in self.options.items() if name != "chat_template"}
        return self._replace(template=template, options=options)

    def template_for_tools(self) -> str | None:
        """A second template, which a few models have for conversations with tools."""
        return _named_template(self.options.get("chat_template"), "tool_use")

    def render(self, messages: Sequence[Message], **keywords: Any) -> str:
        """The messages as the chat template writes them, by default with the next turn's start."""
        template = (keywords.get("tools") and self.template_for_tools()) or self.template
        if template is None:
            raise ArgumentError(
                "This model has no chat template in tokenizer_config.json or chat_template.jinja. "
                "Pass chat_template= to its pipeline, or set model.tokenizer.chat_template. "
                "`nove chat` takes one as --chat-template, and `nove generate` needs none."
            )
        return render(template, messages, self.specials, **keywords)


def assigned_tokenizer(model: Model) -> object:
    """`model.tokenizer`, if it was read or set, and is of a kind that nove can read."""
    found = vars(model).get("tokenizer")
    readable = any(
        hasattr(found, name) for name in ("_tokenization", "backend_tokenizer", "to_str")
    )
    return found if readable else None


def find_tokenization(model: Model, tokenizer: object) -> Tokenization:
    """Read it from a tokenizer or its location, or with None take the model's own."""
    known = tokenizer, assigned_tokenizer(model), repository_of(model)
    if (source := next((each for each in known if each is not None), None)) is None:
        raise ArgumentError(
            "This model came from no folder, so pass its tokenizer=, or set model.tokenizer."
        )
    found = read_tokenization(source, model.config)
    if (ends := generation_config_of(model).get("eos_token_id")) is None:
        ends = model.config.get("eos_token_id")
    ends = [*(ends if isinstance(ends, list) else [ends]), *found.ends]
    ends += [0] if isinstance(found.tokenizer, WorldTokenizer) else []
    if len(named := found.tokenizer.encode(found.specials.get("eos_token", ""), False)) == 1:
        ends += named
    valid = (end for end in ends if is_whole(end, 0, model.vocab_size - 1))
    return found._replace(ends=tuple(dict.fromkeys(valid)))


def read_tokenization(source: Any, config: Config) -> Tokenization:
    """Read it from a tokenizer or its location, for a model with this config or else its own."""
    source = getattr(source, "_tokenization", source)  # of the public Tokenizer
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
            return _from_file(path, read_bytes(path, _MOST_BYTES), Repository(path.parent), config)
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
        is_bert = tokenizer_config.class_of({}, config) == "BertTokenizer"
        names = ["input_ids", *["token_type_ids"] * is_bert, "attention_mask"]
        options: dict[str, Any] = {"model_input_names": names}
    else:  # transformers has applied its files already
        tokenizer_config.check_kept_whole(inner.encode_special_tokens, "The tokenizer")
        specials = tokenizer_config.special_tokens(source.special_tokens_map)
        kept = "chat_template", "model_input_names", *SETTINGS
        options = {name: getattr(source, name) for name in kept}
    template = _named_template(getattr(source, "chat_template", None))
    return Tokenization(tokenizer, template, specials, options=options)


def _from_repository(repository: Repository, config: Config) -> Tokenization:
    if repository.gguf is not None:
        return _from_gguf(repository.gguf)
    found = ((name, repository.read(name)) for name in (_TOKENIZER, VOCABULARY, *_OLDER))
    name, source = next((each for each in found if each[1] is not None), ("", None))
    if source is None:
        place = repository.hub_name or repository.folder
        raise FileNotFoundError(
            f"{place} has no {_TOKENIZER}, nor RWKV's {VOCABULARY}. Copy the model's tokenizer "
            "there, or name it."
        )
    if name == _TOKENIZER and (repository.folder / VOCABULARY).exists():
        raise ArgumentError(
            f"{repository.folder} has both {_TOKENIZER} and {VOCABULARY}. Name the file that this "
            "model was trained with as its tokenizer."
        )
    return _from_file(repository.folder / name, source, repository, config, name in _OLDER)


def _from_gguf(path: Path) -> Tokenization:
    found = Vocabulary(open_saved(path, "model"))
    return Tokenization(found.tokenizer(), found.template(), found.specials(), found.ends())


def _from_file(
    path: Path, source: bytes, repository: Repository, config: Config, is_older: bool = False
) -> Tokenization:
    options = _options(repository, "tokenizer_config.json")
    config = config or _options(repository, CONFIG)
    template = _named_template(options.get("chat_template"))
    if (data := repository.read(_TEMPLATE)) is not None:
        try:
            template = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            file = repository.folder / _TEMPLATE
            raise CorruptFileError(f"{file} is not UTF-8 text: {error}.") from None
    added = {}
    if "added_tokens_decoder" not in options:  # which takes the place of these two files
        options |= _options(repository, "special_tokens_map.json")
        added = _options(repository, "added_tokens.json")
    if path.suffix == ".txt" and not is_older:
        specials = tokenizer_config.special_tokens(options)
        return Tokenization(WorldTokenizer(source, str(path)), template, specials, options=options)
    if is_older:
        merges = repository.read(_MERGES) if path.suffix == ".json" else None
        source = tokenizer_config.from_vocabulary(path, source, merges, options, config)
    tokenizer = LibraryTokenizer(source, str(path))
    label = f"The tokenizer in {repository.hub_name or repository.folder}"
    specials = tokenizer_config.apply(tokenizer, options, config, label, added)
    if kind := tokenizer_config.class_of(options, config):
        options.setdefault("tokenizer_class", kind)
        options.setdefault("padding_side", "left" if kind in tokenizer_config.PAD_LEFT else "right")
    return Tokenization(tokenizer, template, specials, options=options)


def _options(repository: Repository, name: str) -> dict[str, Any]:
    data = repository.read(name)
    return {} if data is None else parse_json(data, repository.folder / name)


def _named_template(value: object, name: str = "default") -> str | None:
    """Of several templates by name, this one. A lone template is the default."""
    if isinstance(value, list):
        value = {each.get("name"): each.get("template") for each in value if isinstance(each, dict)}
    found = (value if isinstance(value, dict) else {"default": value}).get(name)
    return found if isinstance(found, str) else None
