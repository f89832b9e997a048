"""A checkpoint's way to disk and off it, in stages: write, commit, prune.

Each change that readers can see is one rename, made by the holder of the run's writer lock.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nove.backend.signals import uninterrupted
from nove.distributed.ranks import Ranks
from nove.store.files import layout
from nove.store.files.atomic import Staging, hidden_path, staging, sync
from nove.store.files.layout import MANIFEST, PRUNED, REPLACED, Checkpoint, Manifest, file_name
from nove.store.files.writer import Contents, stage_file


@contextmanager
def shared_staging(ranks: Ranks, target: Path) -> Iterator[Staging]:
    """One place for all ranks to write `target`'s files. The first rank makes and removes it."""
    with ExitStack() as stack:
        with ranks.together("beginning a save"):
            stage = stack.enter_context(staging(target, tidy=False)) if ranks.is_main else None
        name = ranks.gather("beginning a save", stage.hidden.name if stage else None)[0]
        yield stage or Staging(target.parent, target.parent / name)


def write(stage: Staging, files: Mapping[str, Contents]) -> None:
    """Write values' files where no reader looks."""
    for key, contents in files.items():
        stage_file(stage, file_name(key), contents)


def commit(stage: Staging, manifest: Manifest, target: Path) -> None:
    """Make what was written durable, and then the checkpoint at `target`."""
    data = layout.encode_manifest(manifest)
    stage.add(MANIFEST, lambda path: path.write_bytes(data))
    hidden, aside = stage.seal(), target.with_name(target.name + REPLACED)
    with uninterrupted():
        _settle(aside)
        if target.is_dir():  # a rename cannot replace a folder that has files
            os.replace(target, aside)
        try:
            os.replace(hidden, target)
            sync(target.parent)
        except BaseException:
            if hidden.exists():
                _settle(aside)
            raise
        _settle(aside)


def settle_replacements(run: Path) -> None:
    """Finish or undo what a killed save did to an earlier checkpoint of its step."""
    for name in os.listdir(run):
        if name.endswith(REPLACED) and layout.step_of(name) is not None:
            _settle(run / name)


def _settle(aside: Path) -> None:
    target = aside.with_name(aside.name.removesuffix(REPLACED))
    if not aside.is_dir():
        return
    if not target.exists():
        os.replace(aside, target)
        return
    sync(target.parent)
    old = layout.read_checkpoint(aside, layout.step_of(aside.name) or 0)
    for name in _foreign_files(old) - set(os.listdir(target)):
        os.replace(aside / name, target / name)
    _remove(aside)


def _foreign_files(checkpoint: Checkpoint) -> set[str]:
    """What someone else has put in a checkpoint's folder."""
    names = checkpoint.manifest.file_names() if checkpoint.manifest else ()
    return set(os.listdir(checkpoint.path)) - {MANIFEST, PRUNED, *names}


def _remove(folder: Path) -> None:
    """Hide a folder before emptying it, so that no half of a checkpoint is ever seen."""
    with hidden_path(folder.parent) as hidden:
        os.replace(folder, hidden)
        sync(folder.parent)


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
    foreign = _foreign_files(checkpoint)
    if not foreign:
        _remove(checkpoint.path)
        return
    (checkpoint.path / PRUNED).touch()
    # The manifest goes last, so that after a kill the next pruning finishes this one.
    for name in [*set(os.listdir(checkpoint.path)) - foreign - {MANIFEST, PRUNED}, MANIFEST]:
        (checkpoint.path / name).unlink()
