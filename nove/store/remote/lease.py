"""The lock between writers where nothing ends with its holder.

A writer adds an object with a name of its own, and holds the lease if a listing then shows no other
live one. It needs no conditional write and compares no clocks. A holder is found dead at once on
its own machine, where it also holds a file lock, and from elsewhere when its heartbeat has stopped.
"""

from __future__ import annotations

import itertools
import os
import random
import re
import socket
import tempfile
import threading
import time
import warnings
import weakref
from contextlib import suppress
from pathlib import Path

from nove.backend.signals import deferring_signals
from nove.errors import StoreError
from nove.store.files.lockfile import Lock, LockFile
from nove.store.remote.path import RemotePath

LEASE_SECONDS: float = 60
_BEATS_IN_A_LEASE = 4
_HEARTBEAT = ".alive"


class Lease(Lock):
    """A holder that has stalled for `LEASE_SECONDS` may lose it, so it asks `check` first."""

    def __init__(self, path: RemotePath) -> None:
        self._path, self.folder = path, path.parent
        self._names = re.compile(rf"({re.escape(path.name)}\.[0-9a-f]{{32}})(\.alive)?")
        self._own: RemotePath | None = None
        self._rival = ""

    def acquire(self, timeout: float = 0) -> bool:
        deadline = time.monotonic() + timeout
        with deferring_signals():
            while not self._try():
                if time.monotonic() >= deadline:
                    return False
                time.sleep(random.SystemRandom().uniform(0.05, 0.5))  # no draw from the run's own
        return True

    def _try(self) -> bool:
        if not self._is_alone():
            return False
        self._own = own = self._path.with_name(f"{self._path.name}.{os.urandom(16).hex()}")
        self._process, self._stop = os.getpid(), threading.Event()
        self._local = LockFile(_local_lock(own))
        weakref.finalize(self, self._stop.set)
        try:
            self._local.acquire()
            own.write_bytes(f"process {self._process} on {socket.gethostname()}".encode())
            beat = _heartbeat(own), self._stop
            threading.Thread(target=_beat, args=beat, name="nove-lease", daemon=True).start()
            if self._is_alone():  # even now, the last request of a killed writer may arrive
                return True
        except BaseException:
            self.release()
            raise
        self.release()
        return False

    def _is_alone(self) -> bool:
        return all(map(self._remove_if_dead, self._others()))

    def _others(self) -> list[RemotePath]:
        names = self._path.parent.entries()
        found = {match[1] for match in map(self._names.fullmatch, names) if match}
        for name in found - names.keys():  # a last beat that came after its lease's end
            _heartbeat(self._path.with_name(name)).unlink()
        others = [self._path.with_name(name) for name in found & names.keys()]
        return [other for other in others if other != self._own]

    def _remove_if_dead(self, other: RemotePath) -> bool:
        self._rival = _read(other).decode(errors="replace")[:200]
        local = LockFile(_local_lock(other))
        try:
            is_here = os.access(_local_lock(other), os.W_OK)
            if dead := local.acquire() if is_here else self._falls_silent(other):
                other.unlink()
                _heartbeat(other).unlink()
            return dead
        finally:
            local.release()

    def _falls_silent(self, other: RemotePath) -> bool:
        if not other.exists():
            return True
        warnings.warn(
            f"{self.folder} was being written by {self._rival}. Waiting up to {LEASE_SECONDS:g} "
            f"seconds to see if it still is. If it is surely gone, delete {other}.",
            stacklevel=1,
        )
        first, deadline = _read(_heartbeat(other)), time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / 30)
            beat = _read(_heartbeat(other))
            if not other.exists():
                return True
            if beat != first:
                return False
        return True

    def check(self) -> None:
        if self._own is None or not self._own.exists():
            raise StoreError(
                f"Nothing more is saved: this process no longer holds {self.folder}. Another "
                f"writer takes over from one that has been silent for {LEASE_SECONDS:g} seconds."
            )

    def release(self) -> None:
        own, self._own = self._own, None
        if own is None or self._process != os.getpid():
            return
        with deferring_signals():
            self._stop.set()
            try:
                with suppress(OSError):  # then it runs out by itself
                    own.unlink()
                    _heartbeat(own).unlink()
            finally:
                self._local.release()

    def advice(self) -> str:
        return f"The other writer is {self._rival or 'starting at this very moment'}."


def _heartbeat(lease: RemotePath) -> RemotePath:
    """An object apart, so that a late beat cannot bring back a lease that has been taken over."""
    return lease.with_name(lease.name + _HEARTBEAT)


def _local_lock(lease: RemotePath) -> Path:
    return Path(tempfile.gettempdir(), f".nove-lease-{lease.suffix[1:]}.lock")


def _read(path: RemotePath) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def _beat(heartbeat: RemotePath, stop: threading.Event) -> None:
    for count in itertools.count():
        if stop.wait(LEASE_SECONDS / _BEATS_IN_A_LEASE):
            return
        with suppress(OSError):  # the next save reports a storage that stays away
            heartbeat.write_bytes(b"%d" % count)
