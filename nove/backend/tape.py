"""Recording the tuned kernels of a computation, to run them again with no Python in between.

A tape keeps each launch with its arrays, so playing it computes in the same memory, from whatever
the given arrays then hold. Anything that NumPy computed would be left out, so a launch that reads
an array of unknown origin spoils the tape. A NumPy write is not noticed here: whoever records
must watch for it, and call `spoil`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from nove.backend.dtypes import Array

Player: TypeAlias = Callable[[Array], None]
"""Runs launches, given as the rows of a matrix."""


def _owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Tape:
    """The launches that lead from the `given` arrays to a result."""

    def __init__(self, given: Iterable[Array]) -> None:
        self._known = {id(owner): owner for owner in map(_owner, given)}
        self._launches: list[Array] = []
        self._arguments: list[Sequence[object]] = []  # launches hold only their addresses
        self._whole = True

    def adopt(self, result: Array) -> None:
        """Take note of memory that a launch will fill."""
        owner = _owner(result)
        self._known[id(owner)] = owner

    def add(self, launch: Array, arguments: Sequence[object], player: Player) -> None:
        """Append a launch."""
        self._whole = self._whole and self.knows(arguments)
        self._launches.append(launch)
        self._arguments.append(arguments)
        self._player = player

    def spoil(self) -> None:
        """Take note that something happened which the launches would not repeat."""
        self._whole = False

    def knows(self, value: object) -> bool:
        """Whether all the arrays in `value` lie in memory that was given or that launches fill."""
        if isinstance(value, tuple):
            return all(map(self.knows, value))
        return not isinstance(value, np.ndarray) or id(_owner(value)) in self._known

    def finish(self, result: Array) -> Callable[[], None] | None:
        """A function that brings `result` up to date, or None if the launches alone do not."""
        if not (self._launches and self._whole and self.knows(result)):
            return None
        self._matrix = np.stack(self._launches)
        return self._play

    def _play(self) -> None:
        self._player(self._matrix)


class _Recorder(threading.local):
    tape: Tape | None = None
    any_size = False  # whether even small arrays get tuned kernels


recorder = _Recorder()
"""Its `tape` is the one that this thread is recording."""


@contextmanager
def tuned_at_any_size() -> Iterator[None]:
    """A block that leaves no small array to NumPy, so that it gives the bits that a tape would."""
    before, recorder.any_size = recorder.any_size, True
    try:
        yield
    finally:
        recorder.any_size = before


@contextmanager
def recording(given: Iterable[Array]) -> Iterator[Tape]:
    """Record this thread's launches."""
    recorder.tape = tape = Tape(given)
    try:
        with tuned_at_any_size():
            yield tape
    finally:
        recorder.tape = None
