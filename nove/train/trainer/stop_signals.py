"""Putting off SIGTERM and Ctrl-C until a run has been saved."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from typing import Any

from nove.backend.signals import STOP_SIGNALS, Arrival, Deferral, replace_waiting

GRACE_SECONDS = 5.0
_END = object()


class Stalled(BaseException):
    """Raised within a loader, which may catch `Exception` and try again."""


class StopSignals(Deferral):
    """A block in which the first such signal is only noted, and takes effect at the end.

    A second Ctrl-C takes effect at once. A second SIGTERM does not, as launchers often pass on one
    that the whole process group has had. Setting `received` stands for that signal's arrival.

    After a signal, a `watched` batch has `GRACE_SECONDS` to come. Only a signal can break into a
    blocked call, so a watchdog thread then sends the same one again.
    """

    signals = STOP_SIGNALS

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

    def takes(self, handler: Any) -> bool:
        return handler not in (signal.SIG_IGN, None)

    def holds(self, arrival: Arrival) -> bool:
        if self._overdue is not None:  # this signal is the thread's
            overdue, self._overdue = self._overdue, None
            if overdue is self._wait:
                raise Stalled
            return True
        if self._thread is None and self.received and hasattr(signal, "pthread_kill"):
            self._thread = threading.Thread(target=self._watch, args=[self.received], daemon=True)
            self._thread.start()
        return arrival.number in STOP_SIGNALS and not arrival.second_ctrl_c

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
            if threading.current_thread() is threading.main_thread():
                replace_waiting(STOP_SIGNALS, self.received if kind is None else None)
            super().__exit__(kind, *rest)
