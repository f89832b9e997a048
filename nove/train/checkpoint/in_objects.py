"""Checkpoints in object storage, where each change that readers can see is a manifest's.

A folder that is being filled or emptied first gets a marker, which lists nove's files in it. With
a marker and no manifest it is no checkpoint, and not a damaged one either. The manifest is the
last object to come and the first to go.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nove.distributed.ranks import Ranks
from nove.errors import CorruptFileError
from nove.store.files import layout
from nove.store.files.layout import INCOMPLETE, MANIFEST, PRUNED, REPLACED, Manifest
from nove.store.remote.path import RemotePath
from nove.store.remote.upload import Upload, uploading


class InObjects:
    """`Folders` for URLs."""

    @contextmanager
    def staging(self, ranks: Ranks, target: RemotePath) -> Iterator[Upload]:
        """Each rank has a temporary folder of its own, so they need share no disk."""
        with ExitStack() as stack:
            with ranks.together("beginning a save"):
                stage = stack.enter_context(uploading(target))
            yield stage

    def collect(self, ranks: Ranks, stage: Upload, manifest: Manifest, target: RemotePath) -> None:
        ranks.on_main("making room for a checkpoint", _make_room, target, manifest)
        with ranks.together("uploading a checkpoint"):
            stage.seal()

    def commit(self, stage: Upload, manifest: Manifest, target: RemotePath) -> None:
        (target / MANIFEST).write_bytes(layout.encode_manifest(manifest))
        _tidy(target)
        _settle(_aside(target))

    def recover(self, run: RemotePath) -> None:
        folders = [path for path in run.iterdir() if layout.step_of(path.name) is not None]
        for folder in folders:
            with suppress(NotADirectoryError):
                _tidy(folder)
        for folder in folders:
            if folder.name.endswith(REPLACED):
                _settle(folder)

    def prune(self, folder: RemotePath, manifest: Manifest) -> None:
        _remove(folder, manifest)

    def copy(self, folder: RemotePath, target: RemotePath) -> None:
        _copy(folder, layout.read_manifest(folder), target)

    def erase(self, copies: RemotePath) -> None:
        for folder in copies.iterdir():
            if manifest := _manifest(folder):
                _remove(folder, manifest)
        copies.remove_if_empty()


def _aside(target: RemotePath) -> RemotePath:
    return target.with_name(target.name + REPLACED)


def _manifest(folder: RemotePath) -> Manifest | None:
    with suppress(CorruptFileError):
        return layout.read_manifest(folder)
    return None


def _make_room(target: RemotePath, manifest: Manifest) -> None:
    """A copy of an earlier checkpoint of this step stands in for it until the new one is whole."""
    names = manifest.file_names()
    if target.entries() and (old := _manifest(target)):
        _copy(target, old, _aside(target))
        names += old.file_names()
    _withdraw(target, names)


def _marked(folder: RemotePath) -> list[str]:
    with suppress(FileNotFoundError, ValueError, TypeError, RecursionError):
        return list(map(str, json.loads((folder / INCOMPLETE).read_bytes())))
    return []


def _withdraw(folder: RemotePath, names: Iterable[str]) -> None:
    """From here on the folder is no checkpoint, and these files in it may come and go."""
    there = folder.entries()
    earlier = _marked(folder) if INCOMPLETE in there else []
    (folder / INCOMPLETE).write_bytes(json.dumps(sorted({*names, *earlier})).encode())
    if MANIFEST in there:
        (folder / MANIFEST).unlink()
    if PRUNED in there:
        (folder / PRUNED).unlink()


def _tidy(folder: RemotePath) -> None:
    """Remove the marked files that no manifest needs, and then the marker."""
    there = folder.entries().keys()
    if INCOMPLETE not in there:
        return
    manifest = _manifest(folder) if MANIFEST in there else None
    if MANIFEST in there and manifest is None:  # damaged, which a restore reports
        return
    surplus = (there & set(_marked(folder))) - set(manifest.file_names() if manifest else ())
    for name in sorted(surplus):
        (folder / name).unlink()
    if manifest is None and there - surplus - {INCOMPLETE}:
        (folder / PRUNED).write_bytes(b"")
    (folder / INCOMPLETE).unlink()
    if manifest is None:
        folder.remove_if_empty()


def _remove(folder: RemotePath, manifest: Manifest) -> None:
    _withdraw(folder, manifest.file_names())
    _tidy(folder)


def _copy(folder: RemotePath, manifest: Manifest, target: RemotePath) -> None:
    _withdraw(target, manifest.file_names())
    for name in [*manifest.file_names(), MANIFEST]:
        with suppress(FileNotFoundError):  # the copy of a damaged checkpoint is damaged too
            (target / name).copy_from(folder / name)
    _tidy(target)


def _settle(aside: RemotePath) -> None:
    """Remove a checkpoint that has been replaced, or put it back if the new one never came."""
    target = aside.with_name(aside.name.removesuffix(REPLACED))
    if aside.entries() and (old := _manifest(aside)):
        if _manifest(target) is None:
            _copy(aside, old, target)
        _remove(aside, old)
