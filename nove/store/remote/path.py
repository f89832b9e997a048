"""`RemotePath`: a URL with the part of `pathlib.Path` that makes sense in object storage."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple, NoReturn, Self, TypeVar

from nove.errors import ArgumentError
from nove.store.remote.client import Client
from nove.store.remote.credentials import query_of, redact

T = TypeVar("T")

_VERSION_FIELDS = {"etag", "generation", "mtime", "modify", "created", "last-modified"}
"""What file systems call the things that change when a file is replaced."""


class Status(NamedTuple):
    """What the storage says of an object, or of a folder, which is any prefix of one's name."""

    st_size: int
    is_folder: bool
    version: str


def _status(info: Mapping[str, Any]) -> Status:
    marks = [str(value) for name, value in sorted(info.items()) if name.lower() in _VERSION_FIELDS]
    return Status(info.get("size") or 0, info["type"] == "directory", " ".join(marks))


def parse_url(url: str, options: Mapping[str, Any]) -> Path | RemotePath:
    """The place that an fsspec URL names. That of a `file://` URL is a local path."""
    client, shown = Client(url, options), redact(url)
    system, key = client.request(shown, lambda _: client.connect())
    if "::" not in url and system.protocol[0] == "file":
        return Path(key)
    query = query_of(url) if key.endswith(query_of(url)) else ""
    key = key.removesuffix(query).rstrip("/")
    before, found, after = shown.rpartition(redact(key).lstrip("/") or "\0")
    if not found:
        before, after = url.partition("://")[0] + "://", ""
    return RemotePath(before, key, after.lstrip("/"), query, client)


@dataclass(frozen=True, repr=False)
class RemotePath:
    """A place in remote storage, with the options that reach it. Its text has no credentials."""

    _before: str
    _key: str
    """The file system's own name for it, which is shown between `_before` and `_after`."""
    _after: str
    _query: str
    _client: Client = field(compare=False)

    def __str__(self) -> str:
        return self._before + redact(self._key).lstrip("/") + self._after

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __fspath__(self) -> NoReturn:
        raise ArgumentError(f"{self} is a URL, and this call takes only a local path.")

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            f"{self} is not pickled, because its credentials would be. Pass on the URL, and make "
            "the Checkpointer or the Trainer in the other process."
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __truediv__(self, name: str) -> Self:
        return replace(self, _key=f"{self._key}/{name}")

    @property
    def name(self) -> str:
        return redact(self._key).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return replace(self, _key=self._key.rpartition("/")[0])

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def _request(self, work: Callable[[Any, str], T]) -> T:
        return self._client.request(str(self), lambda fs: work(fs, self._key + self._query))

    def stat(self) -> Status:
        return _status(self._request(lambda fs, key: fs.info(key)))

    def _stat_if_present(self) -> Status | None:
        # fsspec's own `exists` takes any failure for absence.
        with suppress(FileNotFoundError):
            return self.stat()
        return None

    def exists(self) -> bool:
        return self._stat_if_present() is not None

    def is_dir(self) -> bool:
        return (status := self._stat_if_present()) is not None and status.is_folder

    def is_file(self) -> bool:
        return (status := self._stat_if_present()) is not None and not status.is_folder

    def is_symlink(self) -> bool:
        return False

    def entries(self) -> dict[str, Status]:
        """What a folder holds, by name, from one listing. One that is absent holds nothing."""
        try:
            listed = self._request(lambda fs, key: fs.ls(key, detail=True))
        except FileNotFoundError:
            return {}
        own, found = self._key.strip("/"), {info["name"].strip("/"): info for info in listed}
        if own in found and found[own]["type"] == "file" and found[own].get("size"):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(self))
        return {key.rpartition("/")[2]: _status(found[key]) for key in sorted(found) if key != own}

    def iterdir(self) -> list[Self]:
        return [self / name for name in self.entries()]

    def glob(self, pattern: str) -> list[Self]:
        return [path for path in self.iterdir() if fnmatchcase(path.name, pattern)]

    def read_bytes(self) -> bytes:
        return self._request(lambda fs, key: fs.cat_file(key))

    def read_range(self, start: int, end: int) -> bytes:
        """The bytes from `start` to before `end`."""
        return self._request(lambda fs, key: fs.cat_file(key, start=start, end=end))

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def _create(self, write: Callable[[Any, str], object]) -> None:
        def work(fs: Any, key: str) -> None:
            if _has_folders(fs):
                fs.makedirs(self.parent._key, exist_ok=True)
            write(fs, key)

        self._request(work)

    def write_bytes(self, data: bytes) -> None:
        self._create(lambda fs, key: fs.pipe_file(key, data))

    def upload(self, file: Path) -> None:
        """Make a local file's bytes this object's. In object storage it appears whole."""
        self._create(lambda fs, key: fs.put_file(str(file), key))

    def copy_from(self, other: RemotePath) -> None:
        """Copy an object of the same storage, on the server if that can."""

        def copy(fs: Any, key: str) -> None:
            try:
                fs.cp_file(other._key + other._query, key)
            except NotImplementedError:
                fs.pipe_file(key, fs.cat_file(other._key + other._query))

        self._create(copy)

    def unlink(self, missing_ok: bool = True) -> None:
        """Absence is never an error, since a try whose answer was lost may have removed it."""
        with suppress(FileNotFoundError):
            self._request(lambda fs, key: fs.rm_file(key))

    def remove_if_empty(self) -> None:
        """Remove a folder that holds nothing. In object storage it has gone already."""

        def work(fs: Any, key: str) -> None:
            with suppress(OSError):
                if _has_folders(fs) and not fs.ls(key):
                    fs.rmdir(key)

        self._request(work)


def _has_folders(fs: Any) -> bool:
    """The clients of object stores are asynchronous, and to them `makedirs` means a new bucket."""
    return not fs.async_impl
