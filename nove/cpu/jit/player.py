"""Starting recorded launches one after another, with no Python in between.

A table has, for each launch, the words of its frame. Each is a number, or an offset into one of
the arrays that a run is given, so one table serves any memory, and several threads at once. A task
that takes an array object gets a likeness of one, made of such words. Frames are built at the
start of the first array, after the flag by which a task stops the run.
"""

from collections.abc import Sequence
from struct import pack, unpack, unpack_from
from typing import Any, NamedTuple

import numpy as np

from nove.backend.dtypes import Array
from nove.cpu.jit import interpreter as py
from nove.cpu.jit.language import Floats, Ints, Raw, View
from nove.cpu.jit.pool import POOL, run
from nove.cpu.jit.tasks import Arrays, Part, Task, caller, resize_pool, task

_FLAG, _STOPPED_AT, _FRAME = 0, 1, 8  # words of the first array
_ENTRY, _PARTS, _COUNT, _WORDS = range(4)  # words of a launch in a table
_NUMBER = 0
"""A word's source. Otherwise it is 1 more than an array's slot, negated if the word is read."""


class Placed(NamedTuple):
    """An array that lies `offset` bytes into the one in a slot."""

    slot: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@task
def _play(part: Part, table: int, stop: int, arrays: int, pool: int, scratch: Raw) -> None:
    launch, slots = py.words(table), py.items(arrays)
    start = py.data_of(slots[0])
    work = py.words(start)
    work[_FLAG] = 0
    for index in range(stop):
        for at in range(launch[_COUNT]):
            word, source = launch[_WORDS + 2 * at], launch[_WORDS + 2 * at + 1]
            if source > 0:
                word += py.data_of(slots[source - 1])
            elif source < 0:
                word = py.words(py.data_of(slots[-source - 1]) + word)[0]
            work[_FRAME + at] = word
        run(py.words(pool), launch[_ENTRY], start + 8 * _FRAME, launch[_PARTS], scratch.address)
        if work[_FLAG]:
            work[_STOPPED_AT] = index
            return
        launch = launch + (_WORDS + 2 * launch[_COUNT])


class _Frame:
    """The words of one launch: its arguments, and then the objects that they point to."""

    def __init__(self, axes: dict[Any, Array], kinds: Sequence[Any], args: Sequence[Any]) -> None:
        self._axes = axes
        self.words: list[tuple[int, int]] = [(0, _NUMBER)] * len(args)
        for at, (kind, argument) in enumerate(zip(kinds, args, strict=True)):
            self.words[at] = self._word(kind, argument)

    def _word(self, kind: Any, x: Any) -> tuple[int, int]:
        if x is None:
            return 0, _NUMBER
        if kind is Floats or kind is Ints:
            return x.offset, x.slot + 1
        if kind is View or kind is Raw:
            return self._array(x)
        if kind is Arrays:
            items = [*map(self._array, x)]
            return self._object([(len(x), _NUMBER), *[(0, _NUMBER)] * py.TUPLE_GAP, *items])
        if type(x) is Placed:
            return x.offset, -x.slot - 1
        return unpack("q", pack("d", x))[0] if kind is float else int(x), _NUMBER

    def _object(self, fields: list[tuple[int, int]]) -> tuple[int, int]:
        self.words += fields
        return 8 * (_FRAME + len(self.words) - len(fields)) - py.HEADER, 1

    def _array(self, x: Placed) -> tuple[int, int]:
        if (key := x[2:]) not in self._axes:
            self._axes[key] = np.array([*x.shape, *x.strides], np.int64)
        shape, ndim = self._axes[key].ctypes.data, len(x.shape)
        fields = [(ndim, _NUMBER), (shape, _NUMBER), (shape + 8 * ndim, _NUMBER)]
        return self._object([(x.offset, x.slot + 1), *fields])


def workspace(launches: Sequence[Sequence[Any]]) -> int:
    """The bytes that frames take, for launches with these arguments."""
    lengths = (sum(5 * len(x) + 3 if type(x) is tuple else 5 for x in args) for args in launches)
    return -(-(_FRAME + max(lengths, default=0)) // 8) * 64


class Table:
    """Launches, each a task, its number of parts and its arguments, with arrays as `Placed`."""

    def __init__(self, launches: Sequence[tuple[Task, int, Sequence[Any]]]) -> None:
        self._launches = launches  # an argument may be the address of memory that it owns
        self._axes: dict[Any, Array] = {}
        words, starts = list[int](), list[int]()
        for each, parts, arguments in launches:
            frame = _Frame(self._axes, each.parameters, arguments).words
            starts.append(len(words))
            words += [each.entry.address(), max(parts, 1), len(frame)]
            words += [word for pair in frame for word in pair]
        self._words = np.array(words, np.int64)
        self._addresses = [self._words.ctypes.data + 8 * start for start in starts]
        self._has_parts = any(parts > 1 for _, parts, _ in launches)

    def play(self, arrays: tuple[Array | None, ...], start: int = 0) -> None:
        """Run the launches from `start` on, or until one sets the flag."""
        if self._has_parts:
            resize_pool()
        count = len(self._addresses) - start
        # A job of one part leaves the pool free for the launches.
        _play(1, self._addresses[start], count, id(arrays), POOL.address, caller.scratch)


def stopped_at(work: Array) -> int | None:
    """After `play`, given its first array: how many launches came before one that set the flag."""
    flag, index = unpack_from("qq", work)
    return index if flag else None
