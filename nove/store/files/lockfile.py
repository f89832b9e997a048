"""Locks between processes. On a disk, one is a file that is there only while it is held."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nove.backend.signals import deferring_signals
from nove.errors import StoreError
from nove.store.files.system import UNSUPPORTED

if TYPE_CHECKING:
    from filelock import BaseFileLock

MARKER_SUFFIX = ".owner"
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.005


class Lock(ABC):
    """The right to change something in `folder`. As a block, it waits for another holder."""

    folder: object

    @abstractmethod
    def acquire(self, timeout: float = 0) -> bool:
        """Take the lock within `timeout` seconds, and say whether that worked."""

    @abstractmethod
    def check(self) -> None:
        """Raise `StoreError` if the holder has lost it."""

    @abstractmethod
    def release(self) -> None:
        """Let go, if it is held."""

    @abstractmethod
    def advice(self) -> str:
        """What to tell someone who could not get the lock."""

    def __enter__(self) -> Self:
        if not self.acquire(_PATIENCE_SECONDS):
            raise StoreError(
                f"Nothing was saved, after {_PATIENCE_SECONDS} seconds of waiting for another save "
                f"in {self.folder}. {self.advice()}"
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class LockFile(Lock):
    """An `flock`, which ends with its holder, and which NFS shares between hosts.

    Where the file system has no locks, a marker file names the holder's process and host. That of
    a dead process is taken over only on the same host. A forked child holds nothing.
    """

    def __init__(self, path: Path) -> None:
        self._path, self.folder = path, path.parent
        self.marker = path.with_name(path.name + MARKER_SUFFIX)
        self._flock: BaseFileLock | None = None
        self._marked: BaseFileLock | None = None

    @property
    def has_flock(self) -> bool:
        """Whether the system vouches that nobody else holds it."""
        return self._flock is not None and self._flock.is_locked

    def acquire(self, timeout: float = 0) -> bool:
        import filelock

        with deferring_signals():
            try:
                self._take_flock(timeout)
                if not self.has_flock or self.marker.exists():
                    self._marked = filelock.SoftFileLock(self.marker, thread_local=False)
                    self._marked.acquire(timeout, _POLL_SECONDS)
            except BaseException as error:
                self.release()
                if isinstance(error, filelock.Timeout):
                    return False
                raise
        return True

    def _take_flock(self, timeout: float) -> None:
        import filelock

        existed = self._path.exists()
        self._flock = filelock.FileLock(self._path, thread_local=False, fallback_to_soft=False)
        try:
            self._flock.acquire(timeout, _POLL_SECONDS)
            while not self._path.exists():  # NFS keeps a removed file alive for those that have it
                self._flock.release()
                self._flock.acquire(timeout, _POLL_SECONDS)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            if not existed:  # or else it may be held from a host that does have locks
                self._path.unlink(missing_ok=True)

    def check(self) -> None:
        """It is never taken from a live holder."""

    def release(self) -> None:
        with deferring_signals():
            if self._marked is not None:
                self._marked.release()
            if self._flock is not None and self.has_flock:
                with suppress(OSError):  # Windows refuses, and there `filelock` removes it
                    os.unlink(self._path)  # first, so that it is never the next holder's
                self._flock.release()

    def advice(self) -> str:
        if not self.marker.exists():
            return f"A running process holds {self._path}."
        return (
            f"This file system has no locks, so a killed writer leaves {self.marker} behind. If "
            "the process and host named in that file are not writing here, delete it."
        )
