"""What a path on the command line stands for: a file, a shard set, a checkpoint or a run."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import Any

from nove.errors import ArgumentError
from nove.store.files import reader, shards
from nove.store.files.format import INDEX_SUFFIX, SUFFIX
from nove.store.files.storage import AnyPath, locate, storage_of
from nove.store.load import sources

HELP = "a file of weights in any format, a shard index, a folder of them, a checkpoint or a run"


class Location(str):
    """An argument that is a path or a URL, until `locate_all` has seen the storage options."""


def add_storage_options(parser: argparse.ArgumentParser) -> None:
    """Offer `--storage-options`."""
    parser.add_argument(
        "--storage-options",
        type=_json_object,
        metavar="JSON",
        help='fsspec\'s options for URLs, such as {"anon": true}',
    )


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError("expected a JSON object")  # the text may hold a key


def locate_all(options: argparse.Namespace) -> None:
    """Replace each `Location` among the options by the place that it names."""

    def place(value: object) -> object:
        if isinstance(value, Location):
            return locate(str(value), options.storage_options)
        return list(map(place, value)) if isinstance(value, list) else value

    vars(options).update({name: place(value) for name, value in vars(options).items()})


def files_in(path: AnyPath) -> list[AnyPath]:
    """`path` itself, or a folder's `weight_files`, of which there must be some."""
    if not path.is_dir():
        return [path]
    if not (files := weight_files(path)):
        raise ArgumentError(f"{path} holds no files of weights and no checkpoints.")
    return files


def weight_files(folder: AnyPath) -> list[AnyPath]:
    """A folder's files and indexes, with no shard that an index stands for."""
    names = sources.weight_files(folder)
    indexes = [name + INDEX_SUFFIX for name in names if shards.index_path(folder / name).exists()]
    has = storage_of(folder).has
    plain = [n for n in names if has(folder / n) and not (indexes and shards.is_shard(n))]
    return [folder / name for name in plain + indexes]


def open_weights(path: AnyPath) -> reader.Saved:
    """A file or shard set; in a folder its model's, and in a run that of the last checkpoint."""
    return sources.open_last(path, "model")


def destination(path: AnyPath, root: str | None, force: bool) -> AnyPath:
    """The file to write, for a .safetensors path or a folder."""
    if path.suffix in (*sources.OTHER_SUFFIXES, ".h5", ".onnx"):
        raise ArgumentError(f"nove writes only {SUFFIX} files, not {path}.")
    file = sources.store_file(path, root or "model")
    if not force and (file.exists() or shards.index_path(file).exists()):
        raise ArgumentError(f"{file} exists; pass --force to replace it.")
    return file
