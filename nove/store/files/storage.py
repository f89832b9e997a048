"""Where files are kept: on a disk, or in whatever fsspec reaches. All that differs between them.

A place is a `Path` or a `RemotePath`. Both have `/`, `name`, `exists`, `read_bytes` and the like,
and `storage_of` gives the rest.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from nove.errors import ArgumentError
from nove.store.files import atomic, system
from nove.store.files.input_file import InputFile, MemoryFile
from nove.store.files.lockfile import Lock, LockFile
from nove.store.remote.credentials import redact
from nove.store.remote.download import RemoteFile
from nove.store.remote.lease import Lease
from nove.store.remote.path import RemotePath, parse_url
from nove.store.remote.upload import RemoteJournal, uploading

PathLike: TypeAlias = str | os.PathLike[str]
AnyPath: TypeAlias = Path | RemotePath
StorageOptions: TypeAlias = Mapping[str, Any] | None
P = TypeVar("P", contravariant=True)

_URL = re.compile(r"([A-Za-z][\w+.:-]+:)/(/?)")  # a Path has kept only one of the two slashes


def locate(path: PathLike, options: StorageOptions = None) -> AnyPath:
    """The place that a user's path or URL names. A path has `~` expanded, and needs no options."""
    if not isinstance(options, Mapping | None):
        raise ArgumentError(f"storage_options must be a dict, not a {type(options).__name__}.")
    if isinstance(path, RemotePath):
        return path
    if isinstance(path, str) and (url := _URL.match(path)) and url[2]:
        return parse_url(path, options or {})
    return as_path(path, "and a Path has lost one of its slashes. Give it as a string")


def as_path(path: PathLike, why: str = "and this call takes only a local path") -> Path:
    """A user's path, with any `~` expanded. A URL is refused."""
    if not isinstance(path, (str, os.PathLike)) or not (text := os.fspath(path)):
        raise ArgumentError(
            f"Expected the path of a file or a folder, not {redact(repr(path)):.80}."
        )
    if (url := _URL.match(text)) and (url[2] or not os.path.isdir(url[1])):
        raise ArgumentError(
            f"{redact(text)} is a URL, {why}. For a local folder called {url[1]!r}, give its "
            "absolute path."
        )
    return Path(os.path.expanduser(text))


class Stage(Protocol):
    """New files for a folder, of which a reader sees none or all."""

    def add(self, name: str, write: Callable[[Path], object], like: Iterable[Any] = ()) -> None:
        """Have `write` make the file `name`, at a local path."""

    def commit(self, superseded: Callable[[], Iterable[Any]] = ...) -> None:
        """Put the files in place, the last one last, and then remove those `superseded` lists."""


class Journal(Protocol):
    """A file that grows at its end, such as a log."""

    def append(self, data: bytes) -> None: ...

    def sync(self) -> None:
        """Make what has been appended durable. Another thread may append meanwhile."""


class Storage(Protocol[P]):
    """What nove needs of a place beyond `pathlib`'s common methods."""

    def names(self, folder: P) -> list[str]:
        """What a folder holds. Raises `FileNotFoundError` if there is none."""

    def has(self, path: P) -> bool:
        """Whether the name is taken, if only by a broken link."""

    def version(self, path: P) -> Hashable:
        """Something that differs once a file has been replaced. None if it is absent."""

    def folder_version(self, folder: P, name: str) -> Hashable:
        """Likewise for a folder's names together with its file `name`."""

    def open(self, path: P) -> InputFile:
        """A file to read. It never gives a mixture of two versions."""

    def staging(self, target: P) -> AbstractContextManager[Stage]:
        """A place to write `target` and any files beside it."""

    def write_bytes(self, path: P, data: bytes) -> None:
        """Make `data` the content of `path`, atomically and durably."""

    def journal(self, path: P, size: int) -> Journal:
        """A file to append to, once it has been created or cut back to `size` bytes."""

    def lock(self, path: P) -> Lock:
        """The lock of this name, in a folder that is made if need be."""


class _DiskJournal:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._synced = path, False
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, size)

    def append(self, data: bytes) -> None:
        with open(self._path, "ab") as file:  # open only now, so that a crash loses nothing
            file.write(data)
        self._synced = False

    def sync(self) -> None:
        if not self._synced:
            system.sync_file(self._path)
            self._synced = True


class _Disk:
    def names(self, folder: Path) -> list[str]:
        return os.listdir(folder)

    def has(self, path: Path) -> bool:
        return os.path.lexists(path)

    def version(self, path: Path | str) -> Hashable:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns

    def folder_version(self, folder: Path, name: str) -> Hashable:
        own = self.version(folder)
        return own and (own, self.version(f"{folder}/{name}"))

    def open(self, path: Path) -> InputFile:
        atomic.refuse_special(path)
        with open(path, "rb") as file:
            return MemoryFile(system.map_file(file), str(path))

    def staging(self, target: Path) -> AbstractContextManager[Stage]:
        return atomic.staging(target)

    def write_bytes(self, path: Path, data: bytes) -> None:
        atomic.write_bytes(path, data)

    def journal(self, path: Path, size: int) -> Journal:
        return _DiskJournal(path, size)

    def lock(self, path: Path) -> Lock:
        atomic.make_folder(path.parent)
        return LockFile(path)


class _Remote:
    def names(self, folder: RemotePath) -> list[str]:
        if not (names := list(folder.entries())):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder))
        return names

    def has(self, path: RemotePath) -> bool:
        return path.exists()

    def version(self, path: RemotePath) -> Hashable:
        # Without the right to list a bucket, what is absent is reported as forbidden.
        with suppress(FileNotFoundError, PermissionError):
            return path.stat()
        return None

    def folder_version(self, folder: RemotePath, name: str) -> Hashable:
        with suppress(NotADirectoryError):
            return folder.name, *folder.entries().items()
        return folder.name

    def open(self, path: RemotePath) -> InputFile:
        return RemoteFile(path)

    def staging(self, target: RemotePath) -> AbstractContextManager[Stage]:
        return uploading(target.parent)

    def write_bytes(self, path: RemotePath, data: bytes) -> None:
        path.write_bytes(data)

    def journal(self, path: RemotePath, size: int) -> Journal:
        return RemoteJournal(path, size)

    def lock(self, path: RemotePath) -> Lock:
        return Lease(path)


_DISK: Storage[Path] = _Disk()
_REMOTE: Storage[RemotePath] = _Remote()


def storage_of(path: AnyPath) -> Storage[Any]:
    """The storage that has this place."""
    return _REMOTE if isinstance(path, RemotePath) else _DISK


def names_in(folder: AnyPath) -> list[str]:
    """What a folder holds; nothing if there is no such folder."""
    try:
        return storage_of(folder).names(folder)
    except FileNotFoundError:
        if folder.is_symlink():  # perhaps to a disk that is not mounted
            raise
        return []
