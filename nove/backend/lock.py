"""The process-wide lock that lets a snapshot see one moment.

Claims queue in order of arrival, and each waits for the earlier ones it conflicts with. An
exclusive claim conflicts with all; two updates conflict if they have a tensor in common. A thread
that already holds a claim goes to the head of the queue, since those in it may be waiting for it.

When threads that hold claims come to wait for each other, the last of them goes on while the others
stay paused. Only then can a claim see half of an update, and the alternative is a deadlock.

The order of all locks, outermost first:

1. A run's writer lock, and a staging folder's. Whoever finds one held gives up and never waits.
2. This lock.
3. The commit lock of a file (`Staging.commit`). Its holder waits for nothing but the disk.

Readers take no file lock: if a writer removes what they were opening, they begin again. A save in
the background never takes 2, so a holder of 2 may wait for one. No signal handler runs while its
thread holds 3.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from nove.errors import StoreError

_guard = threading.RLock()  # re-entrant because a signal handler may save
_queue: list[_Claim] = []


class _Release:
    """A claim's `__exit__`: that of its C lock, since Ctrl-C can cut a Python function short."""

    def __get__(self, claim: _Claim | None, owner: type) -> Callable[..., None]:
        if claim is None:  # as ExitStack looks it up
            return lambda claim, *exception: claim.held.release()
        return claim.held.__exit__


class _Claim:
    """One `with` block. It stays queued after its end, until a thread notices that it is over."""

    __slots__ = ("awaited", "granted", "held", "targets", "thread")

    def __init__(self, targets: set[int] | None) -> None:
        self.targets = targets  # None stands for everything
        self.held: Any = threading.RLock()  # from arrival to the end; its stub lacks _is_owned
        self.thread = 0
        self.granted = False
        self.awaited: _Claim | None = None

    def __enter__(self) -> None:
        if self.thread:
            raise StoreError("The result of lock() serves one `with` block; call lock() again.")
        self.thread = threading.get_ident()
        try:
            self.held.acquire()
            with _guard:
                nested = self._join_queue()
                if len(_queue) == 1:
                    self.granted = True
                    return
            self._wait(nested)
        except BaseException:
            self.awaited = None
            if self.held._is_owned():
                self.held.release()
            raise

    __exit__ = _Release()

    def _join_queue(self) -> bool:
        """Take a place, and say whether this thread is inside another claim."""
        nested = False
        for other in _queue[:]:
            if other.thread == self.thread:
                if other.held._is_owned():
                    nested = True
                else:
                    _drop(other)
        _queue.insert(0 if nested else len(_queue), self)
        return nested

    def _wait(self, nested: bool) -> None:
        while True:
            with _guard:
                if self.awaited is not None:
                    _drop(self.awaited)
                self.awaited = self._obstacle(nested)
                if self.awaited is None:
                    self.granted = True
                    return
            with self.awaited.held:
                pass

    def _obstacle(self, nested: bool) -> _Claim | None:
        """A claim that must end before this one can begin."""
        takes_turn = not nested
        for other in _queue[:]:
            if other is self:
                takes_turn = False
            elif (
                other.thread != self.thread
                and (other.granted or takes_turn)
                and self._conflicts(other)
                and not (nested and _waits_for(other.thread, self.thread))
            ):
                return other
        return None

    def _conflicts(self, other: _Claim) -> bool:
        if self.targets is None or other.targets is None:
            return True
        return not self.targets.isdisjoint(other.targets)


def _drop(claim: _Claim) -> None:
    """Take a claim that is over off the queue. A signal handler's claim may just have done so."""
    try:  # noqa: SIM105  (every optimizer step comes here)
        _queue.remove(claim)
    except ValueError:
        pass


def _waits_for(thread: int, holder: int) -> bool:
    """Whether `thread` cannot go on, directly or through others, until `holder` lets go."""
    waits = {
        claim.thread: claim.awaited.thread
        for claim in _queue
        if claim.awaited is not None and claim.awaited in _queue
    }
    while thread in waits:
        thread = waits.pop(thread)
        if thread == holder:
            return True
    return False


def exclusive() -> AbstractContextManager[None]:
    """A block during which no other thread updates, loads, moves or snapshots anything."""
    return _Claim(None)


def updating(tensors: Iterable[object]) -> AbstractContextManager[None]:
    """A block that changes `tensors`. Other threads may update other tensors meanwhile."""
    return _Claim(set(map(id, tensors)))


def _forget_other_threads() -> None:
    global _guard
    _guard = threading.RLock()
    _queue[:] = [claim for claim in _queue if claim.held._is_owned()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
