"""The first stage of a load: opening whatever it reads from."""

from __future__ import annotations

import errno
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, Protocol, TypeAlias, TypeVar, cast

from nove.autograd.tensor import Tensor, array_of
from nove.errors import ArgumentError, CorruptFileError, StoreError
from nove.store.files import layout, reader, shards
from nove.store.files.format import INDEX_SUFFIX, MAX_NESTING, SUFFIX
from nove.store.files.input_file import InputFile
from nove.store.files.storage import AnyPath, StorageOptions, locate, storage_of
from nove.store.files.storage import PathLike as PathLike
from nove.store.files.storage import as_path as as_path
from nove.store.formats import gguf
from nove.store.load.source import FileSource, MappingSource, Source
from nove.store.patterns import join
from nove.store.remote.credentials import redact
from nove.store.tree import Store, all_tensors

T = TypeVar("T")


class _StoreOwner(Protocol):
    @property
    def store(self) -> Store: ...


SourceLike: TypeAlias = (
    PathLike | Iterable[PathLike] | IO[bytes] | Store | _StoreOwner | Mapping[str, Any]
)

OTHER_SUFFIXES = ".bin", ".ckpt", ".gguf", ".npz", ".pt", ".pth"
"""Those of other formats. They pick a folder's files of weights, and say nothing of the bytes."""

_NO_WEIGHTS = re.compile(r"(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.\w+")
"""What transformers' Trainer leaves beside a model."""


def store_file(path: PathLike, name: str) -> AnyPath:
    """The file that `path` means to a store called `name`: itself, or the store's in a folder."""
    path = locate(path)
    if path.name.endswith(SUFFIX + INDEX_SUFFIX):
        return path.with_name(path.name.removesuffix(INDEX_SUFFIX))
    return path if path.suffix == SUFFIX and not path.is_dir() else path / (name + SUFFIX)


def weight_files(folder: AnyPath) -> list[str]:
    """The names of a folder's files of weights, a shard set's once and without ".index.json"."""
    listed = sorted(file for file in storage_of(folder).names(folder) if not file.startswith("."))
    stems = dict.fromkeys(file.removesuffix(INDEX_SUFFIX) for file in listed)
    others = [file for file in stems if file.endswith(OTHER_SUFFIXES)]
    others = [file for file in others if not _NO_WEIGHTS.fullmatch(file)]
    return [file for file in stems if file.endswith(SUFFIX)] + others


def whole_files(names: Iterable[str]) -> list[str]:
    """Those of `weight_files` that open as a whole model, and are not just one shard of it."""
    return [name for name in names if not shards.is_shard(name) or gguf.is_first_part(name)]


def open_saved(path: PathLike, name: str, any_name: bool = False) -> reader.Saved:
    """Open a file, an index, or in a folder or a run the file of the store called `name`.

    With `any_name` a folder's `model` file, or else its only one, will do.
    """
    path = locate(path)
    if not path.is_dir():
        return reader.open_path(path)
    found = weight_files(path)
    whole = whole_files(found)
    stems = [name, "model"] if any_name else [name]
    wanted = [stem + SUFFIX for stem in stems]
    if any_name and len(own := [file for file in whole if file.endswith(SUFFIX)]) == 1:
        wanted += own
    if not any(file in found for file in wanted) and layout.list_checkpoints(path):
        return open_last(path, name)
    wanted += [stem + suffix for stem in stems for suffix in OTHER_SUFFIXES]
    if "model" in stems:
        wanted.append("pytorch_model.bin")
    if any_name:
        wanted += whole if len(whole) == 1 else _only_store(path)
    for file in wanted:
        if file in found:
            return reader.open_path(path / file)
    listed = ", ".join(found[:10])
    if any_name and found:
        raise StoreError(f"{path} holds {listed}: name one file, or list several.")
    absence = f"The folder has {listed}, which load takes by path, but no file"
    raise FileNotFoundError(
        errno.ENOENT, absence if found else os.strerror(errno.ENOENT), str(path / wanted[0])
    )


def _only_store(folder: AnyPath) -> list[str]:
    """The file of a checkpoint's model, if it has just one."""
    if not (folder / layout.MANIFEST).exists() or layout.step_of(folder.resolve().name) is None:
        return []
    kinds = layout.read_manifest(folder).kinds
    stores = [key for key, kind in kinds.items() if layout.BASE_KINDS.get(kind, kind) == "store"]
    return [layout.file_name(key) for key in stores] if len(stores) == 1 else []


def checkpoints_in(path: AnyPath) -> list[layout.Checkpoint]:
    """The checkpoints of a run, or the one that `path` is; none for anything else."""
    if not path.is_dir():
        return []
    step = layout.step_of(path.resolve().name)
    return layout.list_checkpoints(path) if step is None else [layout.read_checkpoint(path, step)]


def read_live(path: AnyPath, read: Callable[[list[layout.Checkpoint]], T]) -> T:
    """`read` of `checkpoints_in(path)`, begun again if a live run's writer came between."""
    while True:
        checkpoints = checkpoints_in(path)
        try:
            return read(list(checkpoints))
        except (FileNotFoundError, StoreError):
            if not any(map(layout.has_moved, checkpoints)):
                raise


def open_last(path: AnyPath, name: str) -> reader.Saved:
    """`open_saved` with any name, but in a run always from the last checkpoint."""

    def read(checkpoints: list[layout.Checkpoint]) -> reader.Saved:
        if len(checkpoints) > 1:
            while checkpoints and checkpoints[-1].manifest is None:  # it may be of any age
                damage = checkpoints.pop().damage
                warnings.warn(f"Passing over a checkpoint: {damage}", stacklevel=1)
            if not checkpoints:
                raise CorruptFileError(
                    f"No checkpoint in {path} has a readable manifest; name one."
                )
        return open_saved(checkpoints[-1].path if checkpoints else path, name, any_name=True)

    return read_live(path, read)


def open_source(
    source: SourceLike, name: str = "model", *, storage_options: StorageOptions = None
) -> Source:
    """A `Source` for a file, a shard index, a folder, a run, a list of files, a store or a mapping.

    Only headers are read. A file may be given as a seekable binary file object, which must stay
    open. In a folder the file is that of the store called `name`, else `model`, else the only one.
    `storage_options` go to fsspec, for a URL.

        source = nove.store.open_source("last.ckpt")
        shapes = {name: source.info(name).shape for name in source}
    """
    if isinstance(source, Source):
        return source
    if isinstance(store := getattr(source, "store", source), Store):  # a Module stands for its own
        return _in_memory(f"Store {store.name!r}", all_tensors(store), store.name)
    if isinstance(source, Mapping):
        return _in_memory(f"The {type(source).__name__}", dict(_flatten(source)))
    if isinstance(source, (str, os.PathLike)):
        return FileSource(open_saved(locate(source, storage_options), name, any_name=True))
    if hasattr(source, "seek") and not isinstance(source, io.TextIOBase):
        label = redact(str(getattr(source, "name", "The stream")))
        return FileSource(reader.open_file(InputFile(cast(IO[bytes], source), label)))
    if not isinstance(source, Iterable) or isinstance(source, (bytes, Tensor, io.IOBase)):
        raise ArgumentError(
            "transfer reads a file, a shard index, a folder, a list of files, a store or a "
            f"mapping, not {type(source).__name__}."
        )
    parts = [open_saved(locate(path, storage_options), name, any_name=True) for path in source]
    label = ", ".join(part.label for part in parts) or "An empty list"
    return FileSource(reader.merge(label, parts))


def _in_memory(label: str, values: Mapping[str, Any], store: str | None = None) -> Source:
    source, first = MappingSource(label, values, store), dict[int, str]()
    arrays = {name: id(array_of(v) if isinstance(v, Tensor) else v) for name, v in values.items()}
    source.tied = {n: first[a] for n, a in arrays.items() if first.setdefault(a, n) != n}
    return source


def _flatten(mapping: Mapping[Any, Any], path: str = "", depth: int = 0) -> Iterator[Any]:
    """The items, with a mapping among them as the tensors in it, under dotted names."""
    if depth >= MAX_NESTING:
        raise ArgumentError(f"A mapping to load from may have {MAX_NESTING} levels of nesting.")
    names = set()
    for key, value in mapping.items():
        name = join(path, str(key)) if depth else key
        if isinstance(value, Mapping):
            items = _flatten(value, str(name), depth + 1)
        else:
            items = iter([(name, value)] if not depth or hasattr(value, "__array__") else [])
        for name, leaf in items:
            if name in names:
                raise ArgumentError(
                    f"The nesting of the mapping gives two tensors the name {name!r}."
                )
            names.add(name)
            yield name, leaf
