"""Checkpoints on a disk, where each change that readers can see is one rename."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nove.backend.signals import uninterrupted
from nove.distributed.ranks import Ranks
from nove.store.files import layout, system
from nove.store.files.atomic import Staging, clear_leftovers, hidden_path, staging
from nove.store.files.layout import MANIFEST, PRUNED, REPLACED, Manifest


class OnDisk:
    """`Folders` for local paths."""

    @contextmanager
    def staging(self, ranks: Ranks, target: Path) -> Iterator[Staging]:
        """All ranks share a hidden folder. The first makes and removes it."""
        with ExitStack() as stack:
            with ranks.together("beginning a save"):
                stage = stack.enter_context(staging(target, tidy=False)) if ranks.is_main else None
            name = ranks.gather("beginning a save", stage.hidden.name if stage else None)[0]
            yield stage or Staging(target.parent, target.parent / name)

    def collect(self, ranks: Ranks, stage: Staging, manifest: Manifest, target: Path) -> None:
        with ranks.together("syncing a checkpoint"):
            if not ranks.is_main:
                stage.seal()

    def commit(self, stage: Staging, manifest: Manifest, target: Path) -> None:
        data = layout.encode_manifest(manifest)
        stage.add(MANIFEST, lambda path: path.write_bytes(data))
        hidden, aside = stage.seal(), target.with_name(target.name + REPLACED)
        with uninterrupted():
            _settle(aside)
            if target.is_dir():  # a rename cannot replace a folder that has files
                system.replace(target, aside)
            try:
                system.replace(hidden, target)
                system.sync_folder(target.parent)
            except BaseException:
                if hidden.exists():
                    _settle(aside)
                raise
            _settle(aside)

    def recover(self, run: Path) -> None:
        for name in os.listdir(run):
            if name.endswith(REPLACED) and layout.step_of(name) is not None:
                _settle(run / name)
        clear_leftovers(run)

    def prune(self, folder: Path, manifest: Manifest) -> None:
        clear_leftovers(folder.parent)
        with system.unless_in_use():  # the next pruning tries again
            if not (foreign := _foreign_files(folder, manifest)):
                return _remove(folder)
            (folder / PRUNED).touch()
            # The manifest goes last, so that after a kill the next pruning finishes this one.
            for name in [*set(os.listdir(folder)) - foreign - {MANIFEST, PRUNED}, MANIFEST]:
                system.remove(folder / name)

    def copy(self, folder: Path, target: Path) -> None:
        shutil.copytree(folder, target, dirs_exist_ok=True)

    def erase(self, copies: Path) -> None:
        shutil.rmtree(copies, ignore_errors=True)


def _settle(aside: Path) -> None:
    """Remove a checkpoint that has been replaced, or put it back if the new one never came."""
    target = aside.with_name(aside.name.removesuffix(REPLACED))
    if not aside.is_dir():
        return
    if not target.exists():
        system.replace(aside, target)
        return
    system.sync_folder(target.parent)
    old = layout.read_checkpoint(aside, layout.step_of(aside.name) or 0)
    for name in _foreign_files(aside, old.manifest) - set(os.listdir(target)):
        system.replace(aside / name, target / name)
    _remove(aside)


def _foreign_files(folder: Path, manifest: Manifest | None) -> set[str]:
    """What someone else has put in a checkpoint's folder."""
    names = manifest.file_names() if manifest else ()
    return set(os.listdir(folder)) - {MANIFEST, PRUNED, layout.INCOMPLETE, *names}


def _remove(folder: Path) -> None:
    """Hide a folder before emptying it, so that no half of a checkpoint is ever seen."""
    with hidden_path(folder.parent) as hidden:
        system.replace(folder, hidden)
        system.sync_folder(folder.parent)
