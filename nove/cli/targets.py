"""What a path on the command line stands for: a file, a shard set, a checkpoint or a run."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from nove.errors import CorruptFileError, StoreError
from nove.store.files import reader, shards
from nove.store.files.format import INDEX_SUFFIX, SUFFIX
from nove.store.load.sources import as_path, open_saved
from nove.train.checkpoint import layout

T = TypeVar("T")

HELP = "a safetensors file, a shard index, a folder of them, a checkpoint or a run"


def checkpoints_in(path: Path) -> list[layout.Checkpoint]:
    """The checkpoints of a run, or the one that `path` is; none for anything else."""
    if not as_path(path).is_dir():
        return []
    step = layout.step_of(path.resolve().name)
    return layout.list_checkpoints(path) if step is None else [layout.read_checkpoint(path, step)]


def read_live(path: Path, read: Callable[[list[layout.Checkpoint]], T]) -> T:
    """`read` of `checkpoints_in(path)`, begun again if a live run's writer came between."""
    while True:
        checkpoints = checkpoints_in(path)
        try:
            return read(list(checkpoints))
        except (FileNotFoundError, StoreError):
            if not any(map(layout.has_moved, checkpoints)):
                raise


def files_in(path: Path) -> list[Path]:
    """`path` itself, or a folder's `weight_files`, of which there must be some."""
    if not path.is_dir():
        return [path]
    if not (files := weight_files(path)):
        open_saved(path, "model")  # raises, and says what the folder holds instead
    return files


def weight_files(folder: Path) -> list[Path]:
    """A folder's files and indexes, with no shard that an index stands for."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    indexes = [name for name in names if name.endswith(SUFFIX + INDEX_SUFFIX)]
    plain = [n for n in names if n.endswith(SUFFIX) and not (indexes and shards.is_shard(n))]
    return [folder / name for name in plain + indexes]


def open_weights(path: Path) -> reader.Saved:
    """A file or shard set; in a folder its model's, and in a run that of the last checkpoint."""
    return read_live(path, lambda checkpoints: _open_last(path, checkpoints))


def _open_last(path: Path, checkpoints: list[layout.Checkpoint]) -> reader.Saved:
    if len(checkpoints) > 1:
        while checkpoints and checkpoints[-1].manifest is None:  # it may be of any age
            warnings.warn(f"Passing over a checkpoint: {checkpoints.pop().damage}", stacklevel=1)
        if not checkpoints:
            raise CorruptFileError(f"No checkpoint in {path} has a readable manifest; name one.")
    return open_saved(checkpoints[-1].path if checkpoints else path, "model", any_name=True)
