"""The thread that steps a runtime's requests, which join and leave between tokens."""

from __future__ import annotations

import os
import threading
import traceback
import weakref
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from nove.errors import NoveError, QueueFullError
from nove.text.decode.engine import Engine
from nove.text.decode.jobs import Job, Steps, step
from nove.text.request import Mailbox, Request

R = TypeVar("R")


class Limits(NamedTuple):
    """How many requests run together and how many wait, and the tokens of a prompt in a pass."""

    max_batch: int
    max_queue: int
    chunk_size: int


class _Ticket(NamedTuple):
    engine: Engine
    limits: Limits
    job: Job[Any]
    mailbox: Mailbox[Any]


class Scheduler:
    """Requests in order of arrival. The thread lives only while there are any."""

    def __init__(self) -> None:
        self._reset()
        _SCHEDULERS.add(self)

    def _reset(self) -> None:
        self._tickets: list[_Ticket] = []
        self._guard = threading.Lock()
        self._thread: threading.Thread | None = None

    def check_caller(self) -> None:
        """Refuse a call that would have the serving thread wait for itself."""
        if threading.current_thread() is self._thread:
            raise NoveError(
                "A sampler cannot make requests of its own runtime, or unload it: both would wait."
            )

    def submit(self, engine: Engine, limits: Limits, steps: Steps[R]) -> Request[R]:
        """Queue a job, or raise `QueueFullError`."""
        self.check_caller()
        mailbox = Mailbox[R]()
        request = Request(mailbox)
        with self._guard:
            if len(self._open()) >= limits.max_batch + limits.max_queue:
                raise QueueFullError(
                    f"The queue is full: {limits.max_batch} requests run and {limits.max_queue} "
                    "wait. Try again later, or reload with a larger max_queue."
                )
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="nove-text", daemon=True)
                thread.start()
                self._thread = thread
            self._tickets.append(_Ticket(engine, limits, Job(steps), mailbox))
        return request

    def _open(self) -> list[_Ticket]:
        return [t for t in self._tickets if not (t.mailbox.unwanted or t.mailbox.end.done())]

    def counts(self) -> tuple[int, int]:
        """The numbers of running and of waiting requests."""
        with self._guard:
            tickets = self._open()
        running = len(_admitted(tickets))
        return running, len(tickets) - running

    def drain(self) -> None:
        """Wait until the requests that are here now have ended, and are let go of."""
        with self._guard:
            ends, thread = [ticket.mailbox.end for ticket in self._tickets], self._thread
        for end in ends:
            end.result()
        with self._guard:
            idle = not self._open()
        if idle and thread is not None:
            thread.join()

    def _serve(self) -> None:
        while self._round():
            pass

    def _round(self) -> bool:
        with self._guard:
            tickets, self._tickets = self._tickets, self._open()
            running = _admitted(self._tickets)
            if not running:
                self._thread = None
        for ticket in tickets:
            if ticket.mailbox.unwanted:
                ticket.mailbox.close(CancelledError("The request was cancelled."))
        for engine in dict.fromkeys(ticket.engine for ticket in running):
            _step([ticket for ticket in running if ticket.engine is engine])
        return bool(running)


_SCHEDULERS = weakref.WeakSet[Scheduler]()


def _forget_requests() -> None:
    """A forked child has no serving threads, and the requests stay with its parent."""
    for scheduler in _SCHEDULERS:
        scheduler._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_requests)


def _admitted(tickets: list[_Ticket]) -> list[_Ticket]:
    """The oldest. One that has started stays among them, since it can only move forward."""
    beyond = (n for n, ticket in enumerate(tickets) if n >= ticket.limits.max_batch)
    return tickets[: next(beyond, None)]


def _step(batch: list[_Ticket]) -> None:
    try:
        step(batch[0].engine, [ticket.job for ticket in batch], batch[0].limits.chunk_size)
    except BaseException as error:  # this thread must outlive anything, or all would hang
        for ticket in batch:
            ticket.job.fail(error)
    for _, _, job, mailbox in batch:
        if job.pieces:
            mailbox.post(job.pieces)
            job.pieces.clear()
        if job.done:
            if job.error is None:
                mailbox.result = job.result
            _drop_frames(job.error)
            mailbox.close(job.error)


def _drop_frames(error: BaseException | None) -> None:
    """Turn tracebacks into notes. Their frames would keep the model alive as long as the error."""
    errors = [error]
    with suppress(Exception):  # a user's class may refuse any of this, and is then raised as it is
        while errors:
            if (error := errors.pop()) is not None and error.__traceback__ is not None:
                lines = "".join(traceback.format_tb(error.__traceback__)).rstrip()
                errors += error.with_traceback(None).__cause__, error.__context__
                with suppress(AttributeError):  # a frozen dataclass takes no note
                    error.add_note(f"In the runtime's thread:\n{lines}")
