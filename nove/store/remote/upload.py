"""Writing where there is no rename. Files are made locally, and the last upload commits them."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nove.backend.signals import deferring_signals
from nove.store.files.atomic import clear_leftovers, commit_lock_name, hidden_path
from nove.store.remote.lease import Lease
from nove.store.remote.path import RemotePath


class Upload:
    """New objects for a folder, which wait in a local one. Get one from `uploading`."""

    def __init__(self, folder: RemotePath, spool: Path) -> None:
        self._folder, self._spool = folder, spool
        self._waiting: dict[str, Path] = {}

    def add(self, name: str, write: Callable[[Path], object], like: Iterable[Any] = ()) -> None:
        """Have `write` make the file `name`. Objects have no mode to take from `like`."""
        write(file := self._spool / name)
        self._waiting[name] = file

    def seal(self) -> None:
        """Upload what has been added, in order."""
        for name in list(self._waiting):
            (self._folder / name).upload(self._waiting[name])
            self._waiting.pop(name).unlink()

    def commit(self, superseded: Callable[[], Iterable[Any]] = tuple) -> None:
        """Upload the files, the last one last, and then remove those that `superseded` lists."""
        *parts, last = self._waiting
        if not parts and not list(superseded()):  # one object replaces another at once
            return self.seal()
        with Lease(self._folder / commit_lock_name(last)) as lease:
            stale = list(superseded())
            for name in parts:
                (self._folder / name).upload(self._waiting.pop(name))
            lease.check()
            self.seal()
            for path in stale:
                path.unlink()


@contextmanager
def uploading(folder: RemotePath) -> Iterator[Upload]:
    """A place to write files for `folder`. Signal handlers wait for the end of the block."""
    temporary = Path(tempfile.gettempdir())
    with deferring_signals():
        clear_leftovers(temporary)
        with hidden_path(temporary) as spool:
            spool.mkdir(0o700)
            yield Upload(folder, spool)


class RemoteJournal:
    """An object cannot grow, so its bytes are kept in memory, and `sync` uploads them all."""

    def __init__(self, path: RemotePath, size: int) -> None:
        self._path, self._data = path, bytearray(path.read_range(0, size) if size else b"")
        self._uploaded = -1
        self.sync()

    def append(self, data: bytes) -> None:
        self._data += data

    def sync(self) -> None:
        if len(data := bytes(self._data)) != self._uploaded:
            self._path.write_bytes(data)
            self._uploaded = len(data)
