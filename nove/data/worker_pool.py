"""A loader's worker processes, as the loop's process sees them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing import util
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from nove.backend.signals import STOP_SIGNALS, deferring_signals, uninterrupted
from nove.data import pipe
from nove.data.fetcher import BatchRequest, Fetcher
from nove.data.seeds import derive_seed
from nove.data.worker_process import Failure, WorkerInfo, serve
from nove.errors import ArgumentError, NoveError

_GRACE_SECONDS = 2.0


class _Worker(NamedTuple):
    process: multiprocessing.Process
    connection: socket.socket


def process_context(choice: Any) -> Any:
    """The context for a `multiprocessing_context`. Linux forks, so that lambdas work."""
    if isinstance(choice, multiprocessing.context.BaseContext):
        return choice
    methods = multiprocessing.get_all_start_methods()
    if choice is not None and choice not in methods:
        raise ArgumentError(f"multiprocessing_context must be one of {methods}, not {choice!r}.")
    return multiprocessing.get_context(choice or ("fork" if sys.platform == "linux" else None))


class WorkerPool:
    """Processes that read batches ahead. Of `n` workers, number `k % n` reads batch `k`."""

    def __init__(
        self,
        fetcher: Fetcher,
        count: int,
        seed: int,
        init: Callable[[int], object] | None,
        context: Any,
    ) -> None:
        self.seed = seed
        self._workers: list[_Worker] = []
        self._pending: collections.deque[BatchRequest] = collections.deque()
        # At exit, multiprocessing sends a SIGTERM that workers ignore, and then waits for ever.
        # This runs before that, even if a signal handler's exception has cut `close` short.
        at_exit = util.Finalize(None, _stop, (self._workers,), exitpriority=10)
        self.close = util.Finalize(self, _close, (self._workers, at_exit))
        from_main_thread = threading.current_thread() is threading.main_thread()
        for number in range(count):
            info = WorkerInfo(number, count, derive_seed(seed, number), fetcher.dataset)
            ours, theirs = socket.socketpair()
            ours.settimeout(pipe.CHECK_SECONDS)
            arguments = theirs, fetcher, info, init, from_main_thread
            process = context.Process(target=serve, args=arguments, daemon=True)
            with theirs, _safe_to_start():
                process.start()
                self._workers.append(_Worker(process, ours))

    def read(
        self, requests: Iterator[BatchRequest], ahead: int, timeout: float
    ) -> Iterator[tuple[BatchRequest, Any]]:
        """Each request with its reply, in order, with `ahead` more asked of each worker."""
        while self._pending:  # left by an iteration that stopped early
            self._receive(self._pending.popleft(), timeout)
        for request in itertools.islice(requests, ahead * len(self._workers)):
            self._send(request, timeout)
        while self._pending:
            request = self._pending.popleft()
            reply = self._receive(request, timeout)
            if isinstance(reply, Failure):
                where = f"DataLoader worker {self._number(request)}, in batch {request.number}"
                reply.error.add_note(f"Raised in {where}:\n{reply.traceback}")
                raise reply.error
            if (following := next(requests, None)) is not None:
                self._send(following, timeout)
            yield request, reply

    def _number(self, request: BatchRequest) -> int:
        return request.number % len(self._workers)

    def _send(self, request: BatchRequest, timeout: float) -> None:
        self._pending.append(request)
        worker, message = self._workers[self._number(request)], ForkingPickler.dumps(request)
        with contextlib.suppress(ConnectionError):  # a death is reported when its batch is due
            pipe.send(worker.connection, message, self._watch(request, timeout))

    def _receive(self, request: BatchRequest, timeout: float) -> Any:
        number = self._number(request)
        process, connection = self._workers[number]
        try:
            message = pipe.receive(connection, self._watch(request, timeout))
        except (EOFError, ConnectionError):
            raise _death(number, process) from None
        return ForkingPickler.loads(message)

    def _watch(self, request: BatchRequest, timeout: float) -> Callable[[], None]:
        """What to check while the link to this request's worker is stalled."""
        number, deadline = self._number(request), time.monotonic() + timeout
        process = self._workers[number].process

        def check() -> None:
            if not process.is_alive():  # its end stays open in any process that it has forked
                raise BrokenPipeError
            if timeout and time.monotonic() >= deadline:
                process.kill()
                raise NoveError(
                    f"DataLoader timed out after {timeout:g} seconds, waiting for worker {number} "
                    f"to read batch {request.number}."
                )

        return check


def _death(number: int, process: multiprocessing.Process) -> NoveError:
    process.join(_GRACE_SECONDS)
    code = process.exitcode or 0
    cause = f"exited with code {code}"
    if code < 0:
        cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return NoveError(
        f"DataLoader worker {number} (pid {process.pid}) {cause}. Memory may have run out, or "
        "the dataset may have crashed it: num_workers=0 reads the same batches in this process."
    )


@contextlib.contextmanager
def _safe_to_start() -> Iterator[None]:
    """Hold back signals until a new worker is on record, and from it until it can ignore them."""
    with uninterrupted(), contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        stack.enter_context(warnings.catch_warnings())
        # Python 3.12 warns of any other thread, but nove's kernel pool starts afresh in a child.
        warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
        yield


def _close(workers: list[_Worker], at_exit: util.Finalize[Any]) -> None:
    _stop(workers)
    at_exit.cancel()


def _stop(workers: list[_Worker]) -> None:
    """Give workers a moment to finish the batch in hand, and kill those that do not."""
    with deferring_signals():
        deadline = time.monotonic() + _GRACE_SECONDS
        for _, connection in workers:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        for process, connection in workers:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
            connection.close()
