"""Putting off SIGTERM and Ctrl-C until a run has been saved."""

from __future__ import annotations

import signal
import threading
from typing import Any

from nove.backend.signals import STOP_SIGNALS, Arrival, Deferral, replace_waiting


class StopSignals(Deferral):
    """A block in which the first such signal is only noted, and takes effect at the end.

    A second Ctrl-C takes effect at once. A second SIGTERM does not, as launchers often pass on one
    that the whole process group has had. Setting `received` stands for that signal's arrival.
    """

    signals = STOP_SIGNALS

    def takes(self, handler: Any) -> bool:
        return handler not in (signal.SIG_IGN, None)

    def holds(self, arrival: Arrival) -> bool:
        return arrival.number in STOP_SIGNALS and not arrival.second_ctrl_c

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if threading.current_thread() is threading.main_thread():
            replace_waiting(STOP_SIGNALS, self.received if kind is None else None)
        super().__exit__(kind, *rest)
