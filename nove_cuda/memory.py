"""The GPU's memory: its pools, and copies into it that the host does not wait for."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import OutOfMemoryError

STAGING_BYTES = 32 << 20
"""The most pinned memory that one piece of a transfer holds."""
_SMALL_BYTES = 1 << 20
_BLOCK_BYTES = 512
"""A pool rounds each size up to a multiple of this."""


class _Loan:
    """A block that a tensor uses. It is put on a list when the tensor dies, and not yet freed."""

    def __init__(self, block: Any, returned: deque[Any]) -> None:
        self._block, self._returned = block, returned

    def __del__(self) -> None:
        self._returned.append(self._block)


class Memory:
    """Three pools, and the most that they have held.

    Small arrays have their own, or one that lives long would keep the whole of a large free block
    that it was cut from. So do those that are copied ahead: CuPy frees a block while kernels that
    use it are still queued, which is safe only if its next use is queued behind them.
    """

    def __init__(self, cupy: Any) -> None:
        self._cuda = cuda = cupy.cuda
        self._pinned_pool = cupy.get_default_pinned_memory_pool()
        self._pools = cupy.get_default_memory_pool(), cuda.MemoryPool(), cuda.MemoryPool()
        self._large = cuda.get_allocator()
        self._small, self._ahead = (pool.malloc for pool in self._pools[1:])
        self.check_caller: Callable[[], None] | None = None
        self._side: Any = None
        self._returned: deque[Any] = deque()
        self._held: deque[tuple[Any, Any]] = deque()  # events, and what may be freed after each
        self._lock = threading.RLock()
        self._peak = self._peak_reserved = 0
        self._bound = 0  # at least the bytes in use, so that the pools are seldom asked

    def allocate(self, size: int, pool: Any = None) -> Any:
        """A block. Every result is allocated here, which makes it the one place for some errors."""
        if self.check_caller is not None:
            self.check_caller()
        take = pool or (self._small if size <= _SMALL_BYTES else self._large)
        try:
            block = take(size)
        except self._cuda.memory.OutOfMemoryError:
            block = self._retry(take, size)
        self._bound = bound = self._bound + size + _BLOCK_BYTES
        if bound > self._peak:
            self._bound = self._used()
            self._peak = max(self._peak, self._bound)
        return block

    def _retry(self, take: Callable[[int], Any], size: int) -> Any:
        self.free_unused()  # a pool cannot free the others' blocks
        try:
            return take(size)
        except self._cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"cuda:{self._cuda.runtime.getDevice()}: {error} Use a smaller batch, bfloat16 "
                "autocast or activation checkpointing, and keep no tensor that has a graph from "
                "one step to the next."
            ) from None

    def _used(self) -> int:
        large, small, ahead = self._pools
        return int(large.used_bytes() + small.used_bytes() + ahead.used_bytes())

    def figures(self) -> dict[str, int]:
        """The bytes that arrays use and that the pools hold, now and at most."""
        self._let_go()
        held = sum(pool.total_bytes() for pool in self._pools)
        self._peak_reserved = max(self._peak_reserved, held)
        peaks = {"peak allocated": self._peak, "peak reserved": self._peak_reserved}
        return {"allocated": self._used(), "reserved": held, **peaks}

    def reset_peaks(self) -> None:
        """Count the most from now on."""
        self._peak = self._bound = self._used()
        self._peak_reserved = 0

    def free_unused(self) -> None:
        """Wait for the GPU, and give all that no array uses back to the driver."""
        self._let_go()
        self._cuda.runtime.deviceSynchronize()
        self.figures()  # notes the peak
        for pool in self._pools:
            pool.free_all_blocks()
        self._cuda.alloc_pinned_memory(
            1
        )  # only this makes CuPy let go of its own transfers' memory
        self._pinned_pool.free_all_blocks()

    def _let_go(self) -> None:
        """Free what the GPU has finished with. It does not wait."""
        with self._lock:
            if blocks := [self._returned.popleft() for _ in range(len(self._returned))]:
                self._hold(blocks, self._cuda.get_current_stream())
            while self._held and self._held[0][0].done:
                self._held.popleft()

    def _hold(self, memory: Any, stream: Any) -> Any:
        event = stream.record(self._cuda.Event(disable_timing=True))
        self._held.append((event, memory))
        return event

    def lend(self, size: int) -> Any:
        """Memory that no queued work uses, so that a copy into it can go ahead."""
        self._let_go()
        block = self.allocate(size, self._ahead)
        owner = _Loan(block, self._returned)
        memory = self._cuda.UnownedMemory(block.ptr, size, owner, block.device_id)
        return self._cuda.MemoryPointer(memory, 0)

    def copy_in(self, target: Any, source: Array, ahead: bool) -> None:
        """Queue a copy of the host's bytes, which may change as soon as this returns.

        One that goes `ahead` runs beside the work queued so far, and later work waits for it.
        """
        with self._lock:
            stream = main = self._cuda.get_current_stream()
            if ahead:
                stream = self._side = self._side or self._cuda.Stream(non_blocking=True)
            for start in range(0, len(source), STAGING_BYTES):
                self._let_go()
                piece = source[start : start + STAGING_BYTES]
                pinned = self._cuda.alloc_pinned_memory(len(piece))
                np.frombuffer(pinned, np.uint8, len(piece))[...] = piece
                (target + start).copy_from_host_async(pinned.ptr, len(piece), stream)
                copied = self._hold(pinned, stream)
                if ahead:
                    main.wait_event(copied)

    def copy_out(self, target: Array, source: Array) -> None:
        """Copy a vector of bytes to the host, and wait for it."""
        size = min(len(source), STAGING_BYTES)
        pinned = np.frombuffer(self._cuda.alloc_pinned_memory(size), np.uint8, size)
        for start in range(0, len(source), size):
            piece = source[start : start + size]
            target[start : start + size] = piece.get(out=pinned[: len(piece)])
