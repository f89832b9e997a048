"""A save in another thread, whose failure is never lost."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401  (see the end of the file)
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

_running: set[BackgroundSave] = set()
_unreported: set[BackgroundSave] = set()


class BackgroundSave:
    """Runs `work` at once. The interpreter waits for it before it exits."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.error: BaseException | None = None
        self._ended = threading.Event()  # unlike Thread.join, safe to interrupt with Ctrl-C
        _running.add(self)
        try:
            threading.Thread(target=self._run, args=(work,), name="nove-save", daemon=False).start()
        except RuntimeError:
            _running.discard(self)
            raise

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            error.add_note("A checkpoint's save failed in the background.")
            self.error = error
            _unreported.add(self)
        finally:
            _running.discard(self)
            self._ended.set()

    def has_succeeded(self) -> bool:
        """Whether it has ended with no error."""
        return self._ended.is_set() and self.error is None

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


def _wait_for_all() -> None:
    for job in list(_running):
        job._ended.wait()


# An upload needs asyncio's thread pools, which shut down before the interpreter waits for threads.
# These callbacks run in reverse, and the pools' one was registered by the import above.
with suppress(RuntimeError):  # the first import came during the exit
    threading._register_atexit(_wait_for_all)  # type: ignore[attr-defined]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
    os.register_at_fork(after_in_child=_unreported.clear)
