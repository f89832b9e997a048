"""What a path on the command line stands for: a file, a shard set, a checkpoint or a run."""

from __future__ import annotations

import os
from pathlib import Path

from nove.errors import ArgumentError
from nove.store.files import reader, shards
from nove.store.files.format import INDEX_SUFFIX, SUFFIX
from nove.store.load import sources

HELP = "a file of weights in any format, a shard index, a folder of them, a checkpoint or a run"


def files_in(path: Path) -> list[Path]:
    """`path` itself, or a folder's `weight_files`, of which there must be some."""
    if not path.is_dir():
        return [path]
    if not (files := weight_files(path)):
        sources.open_saved(path, "model")  # raises, and says what the folder holds instead
    return files


def weight_files(folder: Path) -> list[Path]:
    """A folder's files and indexes, with no shard that an index stands for."""
    names = sources.weight_files(folder)
    indexes = [name + INDEX_SUFFIX for name in names if shards.index_path(folder / name).exists()]
    plain = [
        n for n in names if os.path.lexists(folder / n) and not (indexes and shards.is_shard(n))
    ]
    return [folder / name for name in plain + indexes]


def open_weights(path: Path) -> reader.Saved:
    """A file or shard set; in a folder its model's, and in a run that of the last checkpoint."""
    return sources.open_last(path, "model")


def destination(path: Path, root: str | None, force: bool) -> Path:
    """The file to write, for a .safetensors path or a folder."""
    if path.suffix in (*sources.OTHER_SUFFIXES, ".h5", ".onnx"):
        raise ArgumentError(f"nove writes only {SUFFIX} files, not {path}.")
    file = sources.store_file(path, root or "model")
    if not force and (file.exists() or shards.index_path(file).exists()):
        raise ArgumentError(f"{file} exists; pass --force to replace it.")
    return file
