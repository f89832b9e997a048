"""The one way that nove writes files on a disk: whole and durable, or not at all.

Files are written in a hidden folder beside their place, synced, and renamed; then the folder is
synced. The last rename commits. A kill at any instant leaves either the earlier files or the new
ones, and the next save in that folder clears away what the killed one left.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from nove.backend.signals import deferring_signals, uninterrupted
from nove.errors import ArgumentError
from nove.store.files.format import digest
from nove.store.files.lockfile import MARKER_SUFFIX, LockFile
from nove.store.files.system import (
    UNSUPPORTED,
    remove,
    replace,
    sync_file,
    sync_folder,
    unless_in_use,
)

_HIDDEN = re.compile(rf"(\.nove-tmp-[0-9a-f]{{16}})(\.lock({re.escape(MARKER_SUFFIX)})?)?")


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents, durably."""
    missing = [path for path in (folder, *folder.parents) if not path.is_dir()]
    for path in reversed(missing):
        path.mkdir(exist_ok=True)
        sync_folder(path.parent)


def through_links(path: Path) -> Path:
    """The file that a save to `path` replaces: for a symbolic link, the one that it points to."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def refuse_special(path: Path) -> None:
    """Raise for a device or a pipe, which a save would replace, and a load might wait for."""
    try:
        mode = path.stat().st_mode  # once, since a save may remove the file between two looks
    except OSError:  # which the open or the rename then reports
        return
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ArgumentError(
            f"{path} is a device or a pipe. Give a file, or open it for nove.save or nove.load."
        )


def _mode_of(paths: Iterable[Path]) -> int | None:
    for path in paths:
        with suppress(OSError):
            return stat.S_IMODE(path.stat().st_mode)
    return None


class Staging:
    """New files for a folder, unseen until `commit`. Get one from `staging`."""

    def __init__(self, folder: Path, hidden: Path) -> None:
        self._folder, self.hidden = folder, hidden
        self._names: list[str] = []

    def add(self, name: str, write: Callable[[Path], object], like: Iterable[Any] = ()) -> None:
        """Have `write` make the file `name`.

        Whatever `write` does, its mode is that of the file which it replaces, or else of the first
        in `like` that exists, or else follows the umask.
        """
        path, mode = self.hidden / name, _mode_of([self._folder / name, *like])
        path.touch(0o666 if mode is None else mode | 0o600)
        mode = stat.S_IMODE(path.stat().st_mode) if mode is None else mode
        write(path)
        try:
            path.chmod(mode)
        except OSError as error:  # FAT and some mounts have no modes
            if error.errno not in (errno.EPERM, errno.EACCES, *UNSUPPORTED):
                raise
        self._names.append(name)

    def seal(self) -> Path:
        """In place of `commit`: sync, and give the hidden folder, to be renamed as a whole."""
        for name in self._names:
            sync_file(self.hidden / name)
        sync_folder(self.hidden)
        return self.hidden

    def commit(self, superseded: Callable[[], Iterable[Path]] = tuple) -> None:
        """Put the files in place, the last one last, and then remove those `superseded` lists."""
        for name in self._names:
            sync_file(self.hidden / name)
        lock = LockFile(self._folder / commit_lock_name(self._names[-1]))
        with deferring_signals(), lock, uninterrupted():
            stale = list(superseded())
            self._rename_all()
            sync_folder(self._folder)
            for path in stale[:1]:  # the one that refers to the others, or hides the new files
                remove(path)
                sync_folder(self._folder)
            with unless_in_use():
                for path in stale[1:]:
                    remove(path)

    def _rename_all(self) -> None:
        *parts, last = self._names
        try:
            for name in parts:
                replace(self.hidden / name, self._folder / name)
            if parts:
                sync_folder(self._folder)
            replace(self.hidden / last, self._folder / last)
        finally:
            if (self.hidden / last).exists():
                for name in parts:
                    (self._folder / name).unlink(missing_ok=True)


def commit_lock_name(name: str) -> str:
    """A file and its shard index share a lock. One that a kill leaves is cleared as a leftover."""
    return f".nove-tmp-{digest({'stem': name.partition('.')[0]})}.lock"


def _lock_of(hidden: Path) -> LockFile:
    return LockFile(hidden.with_name(hidden.name + ".lock"))


def _erase(hidden: Path) -> None:
    import shutil

    if hidden.is_symlink():
        hidden.unlink()
    shutil.rmtree(hidden, ignore_errors=True)


@contextmanager
def hidden_path(folder: Path) -> Iterator[Path]:
    """A new name in `folder`. What has it is removed at the end, or after a kill as a leftover."""
    hidden = folder / f".nove-tmp-{os.urandom(8).hex()}"
    with _lock_of(hidden):  # tells it from a leftover
        try:
            yield hidden
        finally:
            _erase(hidden)


@contextmanager
def staging(target: Path, *, tidy: bool = True, interruptible: bool = False) -> Iterator[Staging]:
    """A place to write `target` and any files beside it. An `OSError` names `target`.

    Signal handlers wait for the end of the block, or if it is `interruptible` only for the commit.
    With `tidy`, leftovers are cleared first.
    """
    refuse_special(target)
    folder = target.parent
    with nullcontext() if interruptible else deferring_signals():
        try:
            make_folder(folder)
            if tidy:
                clear_leftovers(folder)
            with hidden_path(folder) as hidden:
                hidden.mkdir()
                yield Staging(folder, hidden)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, str(target)) from error


def clear_leftovers(folder: Path) -> None:
    """Remove the hidden folders and locks of killed saves, but of none that may be live."""
    for name in {found[1] for found in map(_HIDDEN.fullmatch, os.listdir(folder)) if found}:
        lock = _lock_of(folder / name)
        marked = lock.marker.exists()
        with suppress(OSError), deferring_signals():  # it may be another user's
            try:
                if lock.acquire() and (lock.has_flock or marked):
                    _erase(folder / name)
            finally:
                lock.release()


def write_bytes(path: Path, data: bytes) -> None:
    """Make `data` the content of `path`, atomically and durably."""
    path = through_links(path)
    with staging(path) as stage:
        stage.add(path.name, lambda hidden: hidden.write_bytes(data))
        stage.commit()
