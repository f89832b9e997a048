"""Where a checkpoint's files are: a folder, or a Hub repository that is fetched file by file."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from nove.backend.extras import require
from nove.errors import ArgumentError, CorruptFileError
from nove.store.files import reader, shards, storage
from nove.store.files.format import INDEX_SUFFIX, MAX_NESTING
from nove.store.load.sources import PathLike, weight_files

CONFIG, WEIGHTS = "config.json", "model.safetensors"
GENERATION = "generation_config.json"
PREPROCESSOR = "preprocessor_config.json"
TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "vocab.json", "merges.txt", "vocab.txt", "tokenizer.model",
    "spiece.model", "sentencepiece.bpe.model", "rwkv_vocab_v20230424.txt",
)  # fmt: skip
SENTENCE_FILES = (
    "modules.json", "1_Pooling/config.json", "sentence_bert_config.json",
    "config_sentence_transformers.json",
    *(f"{n}_Dense/{name}" for n in (2, 3) for name in (CONFIG, WEIGHTS, "pytorch_model.bin")),
)  # fmt: skip
COMPANIONS = TOKENIZER_FILES, SENTENCE_FILES, (GENERATION,), (PREPROCESSOR,)
"""The files that go with a config and its weights, in groups that each begin with the main one."""

_WEIGHT_FILES = [
    name + end for name in (WEIGHTS, "pytorch_model.bin") for end in ("", INDEX_SUFFIX)
]
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_MAX_JSON_BYTES, _MAX_COMPANION_BYTES = 64 << 20, 256 << 20


def pending_name(save: object, name: str) -> str:
    """Where the file `name` waits for the weights of one save. An empty one stands for none."""
    return f".nove-save-{save}.{name.replace('/', '--')}"


class Repository(NamedTuple):
    """A checkpoint's folder. With a `hub_name` it is in the Hub's cache, named after a commit."""

    folder: Path
    hub_name: str | None = None
    gguf: Path | None = None
    """The file that has the config and the tokenizer, in place of the folder's other files."""
    kept: Mapping[str, bytes] = {}
    """The `COMPANIONS` as they were when the model was loaded."""

    def with_companions(self) -> Repository:
        """The same, with a copy of the `COMPANIONS`, since a folder may change or go."""
        if self.hub_name is not None:  # a commit never changes, so they can wait until needed
            return self
        found: dict[str, bytes | None] = {}
        for group in COMPANIONS:
            with suppress(OSError, CorruptFileError):  # raised again if the group is ever needed
                found |= {name: self.read(name) for name in group}
        return self._replace(kept={name: data for name, data in found.items() if data is not None})

    def read(self, name: str) -> bytes | None:
        """The content of one of the model's files, or None if it has no such file."""
        group = next((group for group in COMPANIONS if name in group), ())
        if self.kept.keys() & group:
            return self.kept.get(name)
        path = self.of_the_weights(name)
        return None if path is None else read_bytes(path, _MAX_COMPANION_BYTES)

    def find(self, *names: str, optional: bool = False) -> Path | None:
        """One of these files: one that is here, or else the first that can be downloaded.

        If the Hub cannot be reached, an `optional` file counts as absent, with a warning.
        """
        if self.gguf is not None:
            return None
        for name in names:
            if (self.folder / name).exists():
                return self.folder / name
        if self.hub_name is not None:
            for name in names:
                if path := _download(self.hub_name, name, self.folder.name, optional):
                    return path
        return None

    def of_the_weights(self, name: str) -> Path | None:
        """A file that `save` writes with the weights: theirs, even if that save was cut short."""
        if self.gguf is None and any(self.folder.glob(pending_name("*", name))):
            path = self.folder / pending_name(self.save_notes().get("save"), name)
            if path.exists():
                return path if path.stat().st_size else None
        return self.find(name, optional=True)

    def save_notes(self) -> dict[str, Any]:
        """What `models.save` has noted in the weights about the files beside them."""
        extra = reader.open_path(self.weights()).notes.extra
        return extra if isinstance(extra, dict) else {}

    def weights(self) -> Path:
        """The file of weights or the shard index, with all of its shards beside it."""
        path = self.find(*_WEIGHT_FILES)
        if path is None and len(others := weight_files(self.folder)) == 1 and not self.hub_name:
            return self.folder / others[0]
        if path is None:
            place = self.hub_name or self.folder
            raise FileNotFoundError(f"{place} has none of {', '.join(_WEIGHT_FILES)}.")
        if path.name.endswith(INDEX_SUFFIX):
            for shard in dict.fromkeys(shards.read_index(path).values()):
                self.find(shard)
        return path


def as_place(location: PathLike) -> Path:
    """A path, or for a URL a `RemotePath`, which has all that a load uses of a `Path`."""
    return cast(Path, storage.locate(location))


def locate(location: PathLike, revision: str | None = None) -> Repository:
    """The folder at this path or URL if there is one, or else the Hub repository of this name."""
    path = as_place(location)
    if path.is_dir():
        if revision is not None:
            raise ArgumentError(f"revision is for Hub names, and {path} is a folder.")
        has_config = (path / CONFIG).exists() or any(path.glob(pending_name("*", CONFIG)))
        if not has_config and (path / "adapter_config.json").exists():
            raise FileNotFoundError(
                f"{path} holds a LoRA adapter, and no {CONFIG}. Load its base model, and then "
                "call nn.lora.load."
            )
        if not has_config:
            raise FileNotFoundError(
                f"{path} has no {CONFIG}, which names the architecture. To fill a model that you "
                "have built, use its store.transfer. For a GGUF or an RWKV, give its file."
            )
        return Repository(path.absolute())
    if path.exists():
        raise NotADirectoryError(f"{path} is a file. Give the folder that holds {CONFIG}.")
    if isinstance(location, os.PathLike) or not _HUB_NAME.fullmatch(location):
        raise FileNotFoundError(f"There is no folder or file {path}.")
    config = _download(location, CONFIG, revision, optional=False)
    if config is None:
        raise FileNotFoundError(f"{location} on the Hub has no {CONFIG}.")
    return Repository(config.parent, location)


def _download(hub_name: str, file: str, revision: str | None, optional: bool) -> Path | None:
    hub, errors = require("huggingface_hub", "hub"), require("huggingface_hub.errors", "hub")
    known = hub.try_to_load_from_cache(hub_name, file, revision=revision)
    if file != CONFIG and known is not None and not isinstance(known, str):
        return None  # the cache remembers that this commit lacks it
    failed = f"{hub_name} is not a folder, and the Hub did not give its {file}"
    try:
        return Path(hub.hf_hub_download(hub_name, file, revision=revision))
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(f"{failed}: {error}") from error
    except errors.LocalEntryNotFoundError as error:
        response = getattr(error.__cause__, "response", None)
        if response is None:  # it is not in the cache, and there is no Hub to ask
            if not optional:
                raise FileNotFoundError(f"{failed}: {error}") from error
            if not require("huggingface_hub.constants", "hub").HF_HUB_OFFLINE:
                advice = "Going on without it. HF_HUB_OFFLINE=1 uses only the cache."
                warnings.warn(f"{failed}: {error} {advice}", stacklevel=3)
            return None
        if response.status_code == 404 and file != CONFIG:  # a mirror's, with no Hub headers
            return None
        raise FileNotFoundError(f"{failed}: {error.__cause__}") from error
    except errors.EntryNotFoundError:
        return None


def read_bytes(path: Path, limit: int = _MAX_JSON_BYTES) -> bytes:
    """A file that is refused if it has more than `limit` bytes."""
    if path.stat().st_size > limit:
        raise CorruptFileError(f"{path} is over the limit of {limit:,} bytes.")
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file, such as a config."""
    return parse_json(read_bytes(path), path)


def parse_json(data: bytes, path: Path) -> dict[str, Any]:
    """The JSON object in the bytes that were read from `path`."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CorruptFileError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise CorruptFileError(f"{path} holds a {type(value).__name__}, not a JSON object.")
    if _is_too_deep(value):
        raise CorruptFileError(f"{path} has more than {MAX_NESTING} levels of nesting.")
    return value


def _is_too_deep(value: dict[str, Any]) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        groups = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for group in groups for item in group if isinstance(item, dict | list)]
    return bool(level)
