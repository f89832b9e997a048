"""How `nove.compile` learns which native launches a kernel makes, so that it can repeat them.

While it records, launches are noted and not started, and all arrays are read-only and hold zeros.
So a stand-in must not look at a value, except at a `flag` that its tasks may set.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from nove.backend.dtypes import Array, NumpyDType


class NotRecordable(Exception):
    """The kernel does some of its work with NumPy."""


class Recording(Protocol):
    """What is told of one kernel's memory and launches."""

    def empty(self, shape: tuple[int, ...], dtype: NumpyDType) -> Array:
        """Row-major memory for a launch to fill."""

    def flag(self, dtype: NumpyDType) -> Array:
        """The element that a task sets if Python must run the kernel after all."""

    def add(self, task: Any, parts: int, arguments: Sequence[Any]) -> None:
        """Note a launch."""


class _Recorder(threading.local):
    recording: Recording | None = None
    any_size = False  # whether even small arrays get tuned kernels


recorder = _Recorder()


class tuned_at_any_size:
    """A block that leaves no small array to NumPy, so that it gives the bits that a replay does."""

    def __enter__(self) -> None:
        self._before, recorder.any_size = recorder.any_size, True

    def __exit__(self, *exception: object) -> None:
        recorder.any_size = self._before


@contextmanager
def recording(into: Recording) -> Iterator[None]:
    """Record this thread's launches."""
    recorder.recording = into
    try:
        with tuned_at_any_size():
            yield
    finally:
        recorder.recording = None


def flag(dtype: NumpyDType) -> Array:
    """One zero, which a task sets to say that its stand-in must decline or go another way."""
    return np.zeros(1, dtype) if recorder.recording is None else recorder.recording.flag(dtype)


def scalar_in(array: Array) -> Any:
    """A 0-d host array's number. While recording it is the array, which a task reads as it runs."""
    return array.item() if recorder.recording is None else array


def table(values: Any, dtype: Any) -> Array:
    """A read-only array of a plan's numbers, which a recording takes for a constant."""
    array = np.array(values, dtype)
    array.flags.writeable = False
    return array
