"""A save in another thread, whose failure is never lost."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable

_unreported: set[BackgroundSave] = set()


class BackgroundSave:
    """Runs `work` at once. The interpreter waits for it before it exits."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.error: BaseException | None = None
        self._ended = threading.Event()  # unlike Thread.join, safe to interrupt with Ctrl-C
        threading.Thread(target=self._run, args=(work,), name="nove-save", daemon=False).start()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            error.add_note("A checkpoint's save failed in the background.")
            self.error = error
            _unreported.add(self)
        finally:
            self._ended.set()

    def wait(self) -> BaseException | None:
        """Wait for the end. Raising the error, if there is one, is now up to the caller."""
        self._ended.wait()
        _unreported.discard(self)
        return self.error


@atexit.register
def _fail_if_unreported() -> None:
    if not _unreported:
        return
    try:
        for job in _unreported:
            traceback.print_exception(job.error)
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        os._exit(1)  # an exception raised at exit would leave the status 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unreported.clear)
