"""What runs inside a worker process."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from nove.autograd.ops.random import manual_seed
from nove.backend.threads import set_num_threads
from nove.data.reading import IterableReader, Reader, Request
from nove.data.seeding import Streams
from nove.errors import NoveError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_WATCH_SECONDS = 0.2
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
    connection: Connection,
    reader: Reader,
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
    link = _Link(connection)
    failure = None
    try:
        if init is not None:
            with (streams := Streams.seeded(info.seed)).active():
                init(info.id)
            if isinstance(reader, IterableReader):
                reader.worker_seeds = streams.reseeded_since(Streams.seeded(info.seed))
    except Exception as error:
        failure = _report(error)
    while (request := link.receive()) is not None:
        link.send(failure or _answer(reader, request))


def _ignore_stop_signals() -> None:
    """Ctrl-C reaches the whole process group, and the loop may want to finish its step."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _packed(reply: object) -> memoryview:
    return ForkingPickler.dumps(reply, protocol=5)  # earlier protocols copy each array twice more


def _answer(reader: Reader, message: bytes) -> memoryview:
    try:
        request: Request = ForkingPickler.loads(message)
        return _packed(reader.read(request))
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


class _Link:
    """The connection, with a thread for each direction, so that a full pipe stalls nobody."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[memoryview] = queue.SimpleQueue()
        self._stopped = False
        for task in (self._listen, self._reply):
            threading.Thread(target=task, daemon=True).start()

    def receive(self) -> bytes | None:
        """The next request. None once told to stop, even if some are waiting."""
        request = self._requests.get()
        return None if self._stopped else request

    def send(self, reply: memoryview) -> None:
        """Queue a reply."""
        self._replies.put(reply)

    def _listen(self) -> None:
        parent, parent_id = multiprocessing.parent_process(), os.getppid()
        assert parent is not None
        with contextlib.suppress(EOFError, OSError):
            while parent.is_alive() and os.getppid() == parent_id:
                if self._connection.poll(_WATCH_SECONDS):
                    request = self._connection.recv_bytes()
                    self._stopped = not request
                    self._requests.put(request)
        os._exit(1)

    def _reply(self) -> None:
        with contextlib.suppress(OSError):  # the listener ends the process
            while True:
                self._connection.send_bytes(self._replies.get())
