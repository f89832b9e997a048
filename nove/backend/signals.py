"""The one way to put off a signal until a change is whole.

Python runs a handler in the main thread, between any two lines. One that raises, as Ctrl-C's does,
would cut a change short, and one that saves would find it half made. So while a `Deferral` is
open, each handler is replaced by a relay, which runs it once no open block holds its signal back.
"""

from __future__ import annotations

import os
import signal
import threading
from types import FrameType
from typing import Any, NamedTuple, Self

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class Arrival(NamedTuple):
    """A signal that has yet to be handled."""

    number: int
    handler: Any
    frame: FrameType | None = None
    second_ctrl_c: bool = False
    """Whether it is a Ctrl-C that came while a request to stop was already waiting."""


_blocks: list[Deferral] = []
_relayed: set[int] = set()
_waiting: dict[tuple[int, bool], Arrival] = {}  # as in the system, a repeated signal counts once


class Deferral:
    """A block in which no signal handler runs. They run at its end. Blocks may be nested."""

    signals: tuple[int, ...] = tuple(signal.valid_signals())

    def __init__(self) -> None:
        self.received: int | None = None
        """The first SIGINT or SIGTERM that came during the block."""
        self._has_all_relays = False

    def takes(self, handler: Any) -> bool:
        """Whether the block needs a relay in the place of this handler."""
        return callable(handler)

    def holds(self, arrival: Arrival) -> bool:
        """Whether `arrival` has to wait for the end of the block."""
        return True

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self  # no handler runs in this thread
        try:
            _blocks.append(self)
            nested = any(block._has_all_relays for block in _blocks)
            for number in () if nested else self.signals:
                handler = signal.getsignal(number)
                if self.takes(handler) and not isinstance(handler, _Relay):
                    _relayed.add(number)
                    signal.signal(number, _Relay(handler))
            self._has_all_relays = self.signals is Deferral.signals
            return self
        except BaseException:  # from a handler that had no relay yet
            Deferral.__exit__(self, None)
            raise

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        if self not in _blocks:
            return
        try:
            self._close()
        except BaseException:  # from a handler that is no longer held back
            self._close()
            raise
        finally:
            _deliver_due()

    def _close(self) -> None:
        if self in _blocks:
            _blocks.remove(self)
        if not _blocks:
            _remove_relays()


class _Abortable(Deferral):
    def holds(self, arrival: Arrival) -> bool:
        # A handler of the user's might save, so only Python's own may break in.
        return not (arrival.second_ctrl_c and arrival.handler is signal.default_int_handler)


def uninterrupted() -> Deferral:
    """A short block, such as a commit, that every signal handler waits for."""
    return Deferral()


def deferring_signals() -> Deferral:
    """`uninterrupted` for work that may be long and is safe to abandon, as a second Ctrl-C does."""
    return _Abortable()


class _Relay:
    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        second = number == signal.SIGINT and any(block.received for block in _blocks)
        for block in _blocks if number in STOP_SIGNALS else ():
            block.received = block.received or number
        arrival = Arrival(number, self.handler, frame, second)
        # An exception at the very start of `__exit__` would leave its block open for good.
        closing = second and frame is not None and frame.f_code.co_name == "__exit__"
        if closing or _is_held(arrival):
            _waiting[number, second] = arrival
        else:
            _deliver(arrival)


def replace_waiting(numbers: tuple[int, ...], by: int | None) -> None:
    """Forget any of these signals that wait, and have `by` wait in their place."""
    for key in [key for key in _waiting if key[0] in numbers]:
        del _waiting[key]
    if by is not None:
        _waiting[by, False] = Arrival(by, _own_handler(by))


def _is_held(arrival: Arrival) -> bool:
    return any(block.holds(arrival) for block in _blocks)


def _deliver(arrival: Arrival) -> None:
    if not callable(arrival.handler):  # the default, which ends the process
        raise SystemExit(128 + arrival.number)
    if arrival.second_ctrl_c:
        _waiting.pop((signal.SIGINT, False), None)
    arrival.handler(arrival.number, arrival.frame)


def _deliver_due() -> None:
    """Run the handlers that no block holds back: all of them, even if one raises."""
    due = next((key for key, arrival in list(_waiting.items()) if not _is_held(arrival)), None)
    if due in _waiting:
        try:
            _deliver(_waiting.pop(due))
        finally:
            _deliver_due()


def _own_handler(number: int) -> Any:
    handler = signal.getsignal(number)
    return handler.handler if isinstance(handler, _Relay) else handler


def _remove_relays() -> None:
    for number in list(_relayed):
        if isinstance(signal.getsignal(number), _Relay):  # or the user has set another since
            signal.signal(number, _own_handler(number))
        _relayed.discard(number)


def _forget_parent() -> None:
    _blocks.clear()
    _waiting.clear()
    _remove_relays()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
