"""A request between the thread that runs it and whoever waits for it, in a thread or a loop."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Generic, TypeVar

R = TypeVar("R")


def _signal() -> Future[None]:
    signal = Future[None]()
    signal.set_running_or_notify_cancel()  # so that one waiter cannot cancel it for the others
    return signal


class Mailbox(Generic[R]):
    """What has come of a request so far. It refers to no model."""

    result: R

    def __init__(self) -> None:
        self.pieces: deque[str] = deque()
        self.error: BaseException | None = None
        self.unwanted = False
        self.news, self.end = _signal(), _signal()
        self._lock = threading.Lock()

    def post(self, pieces: Sequence[str]) -> None:
        """Add text, and wake those who wait for it."""
        self.pieces.extend(pieces)
        with self._lock:
            old, self.news = self.news, _signal()
        old.set_result(None)

    def close(self, error: BaseException | None) -> None:
        """End with `result` or an error. Only the first call counts."""
        with self._lock:
            if self.end.done():
                return
            self.error = error
            self.end.set_result(None)
        self.post([])


class Request(Generic[R]):
    """A request to a `Runtime`. Iterate for pieces of text, with `for` or `async for`.

    `result()` or `await` gives the whole. Dropping the last reference cancels it, and so does
    cancelling a task that waits for it.
    """

    def __init__(self, mailbox: Mailbox[R]) -> None:
        self._mailbox = mailbox

    def __del__(self) -> None:
        self._mailbox.unwanted = True  # no lock: this can run at any point of any thread

    def cancel(self) -> None:
        """Stop before the next token. Iteration ends, and `result` raises `CancelledError`."""
        self._mailbox.unwanted = True
        self._mailbox.close(CancelledError("The request was cancelled."))

    def done(self) -> bool:
        """Whether it has ended, in any way."""
        return self._mailbox.end.done()

    def result(self, timeout: float | None = None) -> R:
        """Wait for the result. After `timeout` seconds, raise `TimeoutError` but go on."""
        try:
            self._mailbox.end.result(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        if self._mailbox.error is not None:
            raise self._mailbox.error
        return self._mailbox.result

    async def _wait(self, signal: Future[None]) -> None:
        try:
            await asyncio.wrap_future(signal)
        except asyncio.CancelledError:
            self.cancel()
            raise

    def __await__(self) -> Generator[Any, None, R]:
        yield from self._wait(self._mailbox.end).__await__()
        return self.result()

    def _poll(self) -> str | Future[None] | None:
        """The next piece, or what to wait for, or None at the end."""
        mailbox = self._mailbox
        news, ended = mailbox.news, self.done()  # read first, so that no piece slips between
        if mailbox.unwanted and isinstance(mailbox.error, CancelledError):
            return None
        if mailbox.pieces:
            return mailbox.pieces.popleft()
        if not ended:
            return news
        self.result()
        return None

    def __iter__(self) -> Request[R]:
        return self

    def __next__(self) -> str:
        while isinstance(found := self._poll(), Future):
            found.result()
        if found is None:
            raise StopIteration
        return found

    def __aiter__(self) -> Request[R]:
        return self

    async def __anext__(self) -> str:
        while isinstance(found := self._poll(), Future):
            await self._wait(found)
        if found is None:
            raise StopAsyncIteration
        return found
