"""Skipping random initialisation, to build a model only to load it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_thread = threading.local()


@contextmanager
def skipping_random() -> Iterator[None]:
    """A block in which this thread's random initialisers do nothing."""
    outer, _thread.skipping = is_skipping_random(), True
    try:
        yield
    finally:
        _thread.skipping = outer


def is_skipping_random() -> bool:
    """Whether this thread is in such a block."""
    return getattr(_thread, "skipping", False)
