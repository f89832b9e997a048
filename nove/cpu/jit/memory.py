"""Memory for results. Large arrays reuse idle blocks, because fresh pages are slow to touch.

A block is lent through an array that every view of it refers to, so it is idle exactly when that
array dies. Forgetting a block is always safe: it is then freed with its last view.
"""

import _thread
import ctypes
import os
import sys
import threading
import time
import weakref
from bisect import bisect_left, insort
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.backend.recorder import recorder

_SMALL = 1 << 16  # bytes; malloc itself reuses anything smaller
_ALIGNMENT = 64
_LOOSEST_FIT = 1.5
_HEADROOM = 1.2  # all blocks together, over the most that was in use at once
_SPARE = 64 << 20  # more bytes, or a step of many sizes drops each block before its reuse
_SWEEP_SECONDS = 1.0
IDLE_SWEEPS = 5
"""The sweeps after which an idle block goes back to the system."""


class _Block:
    __slots__ = ("memory", "size")

    def __init__(self, size: int) -> None:
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        # Views of an array over a foreign buffer refer to that array, and not to `padded`.
        buffer: Any = ctypes.c_char * size
        self.size, self.memory = size, buffer.from_buffer(padded, -padded.ctypes.data % _ALIGNMENT)


def _trim_heap() -> None:
    """Hand the freed memory that glibc would keep to the system."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


class Blocks:
    """A pool. While it holds more than `spare` bytes, a thread sweeps it at each `interval`."""

    def __init__(self, spare: int = 0, interval: float | None = None) -> None:
        self._spare, self._interval = spare, interval
        self.reset()

    def reset(self) -> None:
        """Start with no blocks and no other thread, as a forked child must."""
        self._lock = threading.RLock()
        self._busy = self._sweeping = False
        self._sweeps = 0
        self._forget()

    def _forget(self) -> None:
        self._lent: dict[int, tuple[weakref.ref[Array], _Block]] = {}
        self._returned: deque[weakref.ref[Array]] = deque()
        self._idle: OrderedDict[_Block, int] = OrderedDict()  # since which sweep, oldest first
        self._by_size: dict[int, deque[_Block]] = {}  # the idle blocks, oldest first
        self._sizes: list[int] = []  # the keys of `_by_size`, in order
        self._held = self._in_use = self._peak = 0

    def held(self) -> int:
        """The bytes in all blocks, idle or not."""
        return self._held

    def release(self) -> None:
        """Let go of all blocks."""
        with self._lock:
            if not self._busy:
                self._forget()

    def take(self, shape: tuple[int, ...], dtype: NumpyDType, size: int) -> Array:
        """An array of `size` bytes."""
        with self._lock:
            if self._busy:  # a signal handler or a finalizer has interrupted this thread's call
                return np.empty(shape, dtype)
            try:
                self._busy = True
                return self._lend(shape, dtype, size)
            except BaseException:  # Ctrl-C may leave the books half written
                self._forget()
                raise
            finally:
                self._busy = False

    def _lend(self, shape: tuple[int, ...], dtype: NumpyDType, size: int) -> Array:
        # What has just come back is still in the cache, and still counts as in use.
        block = self._lent.pop(id(self._returned.pop()))[1] if self._returned else None
        if block is None or block.size != size:
            block = self._best_fit(size, block)
        array = np.ndarray(shape, dtype, block.memory)
        # The callback is not Python code, in which an exception from a signal would be lost.
        reference = weakref.ref(array, self._returned.append)
        self._lent[id(reference)] = reference, block
        return array

    def _best_fit(self, size: int, latest: _Block | None) -> _Block:
        self._collect()
        if latest is not None:
            self._list(latest)
        at = bisect_left(self._sizes, size)
        if at < len(self._sizes) and self._sizes[at] < size * _LOOSEST_FIT:
            block = self._by_size[self._sizes[at]].pop()
            self._unlist(block)
        else:
            block = self._grow(size)
        self._in_use += block.size
        self._peak = max(self._peak, self._in_use)
        return block

    def _collect(self) -> None:
        """List the blocks whose arrays have died as idle."""
        while self._returned:
            self._list(self._lent.pop(id(self._returned.popleft()))[1])

    def _list(self, block: _Block) -> None:
        self._in_use -= block.size
        self._idle[block] = self._sweeps
        if block.size not in self._by_size:
            self._by_size[block.size] = deque()
            insort(self._sizes, block.size)
        self._by_size[block.size].append(block)

    def _unlist(self, block: _Block) -> None:
        del self._idle[block]
        if not self._by_size[block.size]:
            del self._by_size[block.size], self._sizes[bisect_left(self._sizes, block.size)]

    def _drop_oldest(self) -> None:
        size = next(iter(self._idle)).size
        self._unlist(self._by_size[size].popleft())
        self._held -= size

    def _grow(self, size: int) -> _Block:
        cap = max(self._peak, self._in_use + size) * _HEADROOM + self._spare
        while self._held + size > cap:
            self._drop_oldest()
        try:
            block = _Block(size)
        except MemoryError:
            self._forget()
            block = _Block(size)
        self._held += size
        if self._interval and self._held > self._spare and not self._sweeping:
            with suppress(RuntimeError):  # no thread can be started; the next block tries again
                _thread.start_new_thread(self._keep_sweeping, (self._interval,))
                self._sweeping = True
        return block

    def sweep(self) -> None:
        """Free the blocks that have been idle for `IDLE_SWEEPS` sweeps, and lower the cap."""
        with self._lock:
            self._busy = True
            self._collect()
            self._sweeps += 1
            before, stale = self._held, self._sweeps - IDLE_SWEEPS
            while self._idle and next(iter(self._idle.values())) <= stale:
                self._drop_oldest()
            self._peak, freed = min(self._peak, self._held), before > self._held
            self._busy = False
        if freed:
            _trim_heap()

    def _keep_sweeping(self, interval: float) -> None:
        while True:
            time.sleep(interval)
            self.sweep()
            with self._lock:
                if self._held <= self._spare:
                    self._sweeping = False
                    return


_BLOCKS = Blocks(_SPARE, _SWEEP_SECONDS)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLOCKS.reset)


def release_memory() -> None:
    """Hand idle blocks to the system at once."""
    _BLOCKS.release()
    _trim_heap()


def empty(shape: tuple[int, ...], dtype: NumpyDType = FLOAT32) -> Array:
    """A row-major array with arbitrary contents. Every stand-in allocates through this."""
    if recorder.recording is not None:
        return recorder.recording.empty(shape, dtype)
    size = prod(shape) * dtype.itemsize
    return np.empty(shape, dtype) if size < _SMALL else _BLOCKS.take(shape, dtype, size)


def allocator(most: int) -> Callable[[tuple[int, ...], NumpyDType], Array]:
    """`empty`, or a quicker equal for arrays of at most so many bytes, outside a recording."""
    return np.empty if most < _SMALL else empty
