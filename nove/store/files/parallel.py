"""Passing over large arrays on several threads, which together read memory faster than one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from nove.backend.signals import uninterrupted
from nove.backend.threads import get_num_threads

T = TypeVar("T")
R = TypeVar("R")

_LARGE = 1 << 20  # bytes that are worth handing to another thread
_MOST_THREADS = 8


def shared_map(work: Callable[[T], R], items: Sequence[T], size: Callable[[T], int]) -> list[R]:
    """`work` of each item. What fails in another thread is done again here, and so raises here."""
    large = [index for index, item in enumerate(items) if size(item) >= _LARGE]
    done: dict[int, R] = {}
    waiting = iter(large)

    def take_turns() -> None:
        for index in waiting:
            with suppress(Exception):
                done[index] = work(items[index])

    if (count := min(get_num_threads(), len(large), _MOST_THREADS)) > 1:
        helpers = []
        try:
            with uninterrupted(), suppress(RuntimeError):  # none starts while the interpreter exits
                for _ in range(count - 1):
                    helper = threading.Thread(target=take_turns)
                    helper.start()
                    helpers.append(helper)
            take_turns()
        finally:
            with uninterrupted():  # no helper may outlive a lock that the caller holds
                large.clear()
                for helper in helpers:
                    helper.join()
    return [done[index] if index in done else work(item) for index, item in enumerate(items)]
