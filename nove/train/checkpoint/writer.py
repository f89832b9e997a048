"""A checkpoint's way into storage and out of it, in stages: write, commit, prune."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nove.store.files import layout
from nove.store.files.layout import Checkpoint, Manifest, file_name
from nove.store.files.storage import AnyPath, Stage
from nove.store.files.writer import Contents, stage_file
from nove.store.remote.path import RemotePath
from nove.train.checkpoint.folders import Folders
from nove.train.checkpoint.in_objects import InObjects
from nove.train.checkpoint.on_disk import OnDisk


def folders_for(path: AnyPath) -> Folders[Any, Any]:
    """How checkpoints come and go in the storage that has this place."""
    return InObjects() if isinstance(path, RemotePath) else OnDisk()


def write(stage: Stage, files: Mapping[str, Contents]) -> None:
    """Write values' files where no reader looks."""
    for key, contents in files.items():
        stage_file(stage, file_name(key), contents)


def commit(stage: Stage, manifest: Manifest, target: AnyPath) -> None:
    """Make what was written durable, and then the checkpoint at `target`."""
    folders_for(target).commit(stage, manifest, target)


def surplus(
    checkpoints: Iterable[Checkpoint], keep: int, last: Manifest, damaged: Collection[str]
) -> list[Checkpoint]:
    """Those saved before the last `keep` good ones, but for the best.

    One with no manifest is never among them, as nothing shows which of its files are nove's.
    """
    known = [c for c in checkpoints if c.manifest]
    good = [c for c in known if c.manifest and c.manifest.save not in damaged]
    best = layout.ranked(good, last.best, last.mode)[:1] if last.best is not None else []
    older = known[: known.index(good[-keep:][0])] if good else []
    return [checkpoint for checkpoint in older if checkpoint not in best]


def prune(checkpoint: Checkpoint) -> None:
    """Remove a checkpoint, and leave whatever else its folder holds."""
    if checkpoint.manifest is not None:
        folders_for(checkpoint.path).prune(checkpoint.path, checkpoint.manifest)
