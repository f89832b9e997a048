"""Ending a wait for data that keeps SIGTERM or Ctrl-C from taking effect."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from typing import Any

from nove.backend.signals import Arrival
from nove.train.trainer.stop_signals import StopSignals

GRACE_SECONDS = 5.0
_END = object()


class Stalled(BaseException):
    """Raised within a loader, which may catch `Exception` and try again."""


class Watchdog(StopSignals):
    """`StopSignals` that give a batch `GRACE_SECONDS` to come once a signal has arrived.

    Only a signal can break into a blocked call, so a thread sends the same one again.
    """

    def __init__(self) -> None:
        super().__init__()
        self._wait: object | None = None  # stands for the one under way
        self._overdue: object | None = None
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def watched(self, batches: Iterator[Any]) -> Iterator[Any]:
        """`batches`, whose waits may end in `Stalled`."""
        while True:
            try:
                self._wait = object()
                batch = next(batches, _END)
            finally:
                self._wait = None
            if batch is _END:
                return
            yield batch

    def holds(self, arrival: Arrival) -> bool:
        if self._overdue is not None:  # this signal is the thread's
            overdue, self._overdue = self._overdue, None
            if overdue is self._wait:
                raise Stalled
            return True
        if self._thread is None and self.received and hasattr(signal, "pthread_kill"):
            self._thread = threading.Thread(target=self._watch, args=[self.received], daemon=True)
            self._thread.start()
        return super().holds(arrival)

    def _watch(self, number: int) -> None:
        wait = self._wait
        while not self._closed.wait(GRACE_SECONDS):
            if wait is not None and wait is self._wait:
                self._overdue = wait
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            wait = self._wait

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._closed.set()
        try:
            if self._thread is not None:
                self._thread.join()
        finally:
            super().__exit__(kind, *rest)
