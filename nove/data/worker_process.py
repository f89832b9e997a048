"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from nove.backend.signals import STOP_SIGNALS
from nove.backend.threads import set_num_threads
from nove.data import pipe
from nove.data.fetcher import BatchRequest, Fetcher, IterableFetcher
from nove.data.seeds import Streams
from nove.errors import NoveError
from nove.ops.random import manual_seed

_PR_SET_PDEATHSIG = 1


class WorkerInfo(NamedTuple):
    """A worker's number, how many there are, its seed, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


class Failure(NamedTuple):
    """The reply to a request that raised."""

    error: BaseException
    traceback: str


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere, None."""
    return _info


def serve(
    connection: socket.socket,
    fetcher: Fetcher,
    info: WorkerInfo,
    init: Callable[[int], object] | None,
    from_main_thread: bool,
) -> None:
    """Answer each request in order, until the loop's process says to stop or is gone."""
    global _info
    _info = info
    _ignore_stop_signals()
    if from_main_thread and sys.platform == "linux":
        # Unlike the watch below, this works while native code holds the interpreter. It fires
        # when the thread that started us ends, which only for the main one means the process.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    set_num_threads(1)
    manual_seed(info.seed)
    mailbox = _Mailbox(connection)
    failure = None
    try:
        if init is not None:
            with (streams := Streams.seeded(info.seed)).active():
                init(info.id)
            if isinstance(fetcher, IterableFetcher):
                fetcher.worker_seeds = streams.reseeded_since(Streams.seeded(info.seed))
    except Exception as error:
        failure = _report(error)
    while (request := mailbox.receive()) is not None:
        mailbox.send(failure or _answer(fetcher, request))


def _ignore_stop_signals() -> None:
    """Ctrl-C reaches the whole process group, and the loop may want to finish its step.

    This takes a handler, since programs that the dataset starts would inherit SIG_IGN.
    """
    signal.set_wakeup_fd(-1)  # or the loop's process would hear of our signals
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
        if sys.platform != "win32":
            signal.siginterrupt(number, False)
            os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _packed(reply: object) -> memoryview:
    return ForkingPickler.dumps(reply, protocol=5)  # earlier protocols copy each array twice more


def _answer(fetcher: Fetcher, message: bytearray) -> memoryview:
    try:
        request: BatchRequest = ForkingPickler.loads(message)
        return _packed(fetcher.read(request))
    except Exception as error:
        return _report(error)


def _report(error: Exception) -> memoryview:
    text = "".join(traceback.format_exception(error))
    try:
        message = _packed(Failure(error, text))
        ForkingPickler.loads(message)
    except Exception:  # not every exception can be rebuilt in another process
        stand_in = NoveError(f"{type(error).__name__}: {error}")
        message = _packed(Failure(stand_in, text))
    return message


class _Mailbox:
    """The link, with a thread for each direction, so that a full buffer stalls nobody."""

    def __init__(self, connection: socket.socket) -> None:
        # Sending then takes the interpreter from the dataset once a reply, not once a buffer.
        connection.setblocking(True)
        self._connection = connection
        self._parent_id = os.getppid()
        self._requests: queue.SimpleQueue[bytearray | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[memoryview] = queue.SimpleQueue()
        self._stopped = False
        for task in (self._listen, self._reply):
            threading.Thread(target=task, daemon=True).start()

    def receive(self) -> bytearray | None:
        """The next request. None once told to stop, even if some are waiting."""
        request = self._requests.get()
        return None if self._stopped else request

    def send(self, reply: memoryview) -> None:
        """Queue a reply."""
        self._replies.put(reply)

    def _exit_if_orphaned(self) -> None:
        parent = multiprocessing.parent_process()
        if parent is None or not parent.is_alive() or os.getppid() != self._parent_id:
            os._exit(1)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._requests.put(pipe.receive(self._connection, self._exit_if_orphaned))
        self._stopped = True
        self._requests.put(None)
        while True:  # the batch in hand may never finish
            self._exit_if_orphaned()
            time.sleep(pipe.CHECK_SECONDS)

    def _reply(self) -> None:
        with contextlib.suppress(OSError):  # the listener ends the process
            while True:
                pipe.send(self._connection, self._replies.get(), self._exit_if_orphaned)
