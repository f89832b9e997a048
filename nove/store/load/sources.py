"""The first stage of a load: opening whatever it reads from."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, array_of
from nove.backend.dtypes import BY_NUMPY, Array
from nove.errors import ArgumentError, DTypeError, StoreError
from nove.store.files import reader, shards
from nove.store.files.diagnosis import pickle_advice
from nove.store.files.format import INDEX_SUFFIX, SUFFIX
from nove.store.tree import Store, all_tensors


class _StoreOwner(Protocol):
    @property
    def store(self) -> Store: ...


PathLike: TypeAlias = str | os.PathLike[str]
SourceLike: TypeAlias = PathLike | Iterable[PathLike] | Store | _StoreOwner | Mapping[str, Any]

_URL = re.compile(r"([A-Za-z][\w+.:-]+:)/(/?)")  # a Path has kept only one of the two slashes


class Source:
    """Tensors by key that belong to the caller, and so may change or be the store's own."""

    kind = "source"
    live = True
    root: str | None = None
    """What all the keys begin with, if a store saved them."""
    omitted: Mapping[str, str] = {}
    """The checksums of keys that have no values here."""

    def __init__(self, label: str, values: Mapping[str, Any], name: str | None = None) -> None:
        self.label, self._values = label, values
        self.name = name  # of the store that the keys are below
        self.keys = list(values)
        for key in self.keys:
            if not isinstance(key, str):
                raise DTypeError(f"The keys to load from must be strings, not {key!r}.")

    def read(self, key: str) -> Array:
        """The values under `key`, not to be written to."""
        value = self._values[key]
        if isinstance(value, Tensor):
            return array_of(value)
        array = np.asarray(value) if hasattr(value, "__array__") else None
        if array is None or array.dtype not in BY_NUMPY:
            what = type(value).__name__ if array is None else f"an array of {array.dtype}"
            raise DTypeError(f"{key!r} in {self.label} cannot be loaded: it is {what}.")
        return array

    def verify(self, keys: Iterable[str]) -> None:
        """Raise if the values under any of `keys` are damaged."""


class FileSource(Source):
    """Tensors in open files."""

    kind = "file"
    live = False

    def __init__(self, saved: reader.Saved) -> None:
        super().__init__(saved.label, saved.tensors)
        self.root, self.omitted = saved.notes.root, saved.notes.omitted
        self.keys += self.omitted

    def read(self, key: str) -> Array:
        return self._values[key].array()

    def verify(self, keys: Iterable[str]) -> None:
        reader.verify(self._values[key] for key in keys)


def as_path(path: PathLike) -> Path:
    """A user's path, with any `~` expanded. A URL is refused."""
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise ArgumentError(f"Expected the path of a file or a folder, not {path!r:.80}.")
    if (url := _URL.match(os.fspath(path))) and (url[2] or not os.path.isdir(url[1])):
        raise ArgumentError(
            f"{path} is a URL, and nove reads and writes only local paths. Mount the storage or "
            f"copy the files. For a local folder called {url[1]!r}, give its absolute path."
        )
    return Path(os.path.expanduser(path))


def store_file(path: PathLike, name: str) -> Path:
    """The file that `path` means to a store called `name`: itself, or the store's in a folder."""
    path = as_path(path)
    if path.name.endswith(SUFFIX + INDEX_SUFFIX):
        return path.with_name(path.name.removesuffix(INDEX_SUFFIX))
    return path if path.suffix == SUFFIX and not path.is_dir() else path / (name + SUFFIX)


def open_saved(path: PathLike, name: str, any_name: bool = False) -> reader.Saved:
    """Open a file, an index, or in a folder the file of the store called `name`.

    With `any_name` a folder's `model` file, or else its only one, will do.
    """
    path = as_path(path)
    if not path.is_dir():
        return reader.open_path(path)
    listed = sorted(file for file in os.listdir(path) if not file.startswith("."))
    stems = dict.fromkeys(file.removesuffix(INDEX_SUFFIX) for file in listed)
    whole = [file for file in stems if file.endswith(SUFFIX) and not shards.is_shard(file)]
    wanted = [name + SUFFIX]
    if any_name:
        wanted += ["model" + SUFFIX, *(whole if len(whole) == 1 else [])]
    for file in wanted:
        if file in stems:
            return reader.open_path(path / file)
    found = [file for file in listed if SUFFIX in file]
    if any_name and found:
        raise StoreError(f"{path} holds {', '.join(found[:10])}: name one file, or list several.")
    raise FileNotFoundError(errno.ENOENT, _absence(path, listed, found), str(path / wanted[0]))


def _absence(folder: Path, listed: list[str], found: list[str]) -> str:
    if found:
        return f"The folder has {', '.join(found[:10])}, which load takes by path, but no file"
    if any(file.startswith("step-") for file in listed):
        return "This is a run: restore it with a Checkpointer, or name a step- folder. No such file"
    for file in listed:
        if file.endswith((".pt", ".pth")) or file == "pytorch_model.bin":
            return f"{file} is a PyTorch pickle. {pickle_advice(str(folder / file))}\nNo such file"
    return os.strerror(errno.ENOENT)


def open_source(source: SourceLike, name: str) -> Source:
    """Open anything that `transfer` takes, for a store called `name`."""
    if isinstance(store := getattr(source, "store", source), Store):  # a Module stands for its own
        return Source(f"Store {store.name!r}", all_tensors(store), store.name)
    if isinstance(source, Mapping):
        return Source(f"The {type(source).__name__}", source)
    if isinstance(source, (str, os.PathLike)):
        return FileSource(open_saved(source, name, any_name=True))
    if not isinstance(source, Iterable) or isinstance(source, (bytes, Tensor)):
        raise ArgumentError(
            "transfer reads a file, a shard index, a folder, a list of files, a store or a "
            f"mapping, not {type(source).__name__}."
        )
    parts = [open_saved(path, name, any_name=True) for path in source]
    label = ", ".join(part.label for part in parts) or "An empty list"
    return FileSource(reader.merge(label, parts))
