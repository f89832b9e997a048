"""What `nove.multiprocessing` adds to Python's `multiprocessing`."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

from nove.errors import NoveError

_GRACE_SECONDS = 30


class ProcessContext:
    """The processes that `spawn` has started."""

    def __init__(self, processes: Sequence[Any]) -> None:
        self.processes = list(processes)

    def pids(self) -> list[int]:
        """Their ids."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one to end, and tell whether all have. If one failed, end the rest and raise."""
        running = {each.sentinel: each for each in self.processes if each.exitcode is None}
        if running and not any(each.exitcode for each in self.processes):
            for sentinel in wait(running, timeout):
                running[sentinel].join()
        for number, process in enumerate(self.processes):
            if process.exitcode:
                self._end_all()
                raise NoveError(f"Process {number} ended with exit code {process.exitcode}.")
        return all(each.exitcode == 0 for each in self.processes)

    def _end_all(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(i, *args)` in `nprocs` processes. One that raises prints why, and ends them all."""
    context: Any = multiprocessing.get_context(start_method)
    started = ProcessContext(
        [context.Process(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)]
    )
    for process in started.processes:
        process.start()
    while join and not started.join():
        pass
    return None if join else started
