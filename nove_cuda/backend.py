"""CuPy as a nove backend."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from nove.backend.accelerator import Accelerator
from nove.backend.devices import device
from nove.backend.dtypes import Array
from nove.errors import DeviceError, OutOfMemoryError

STAGING_BYTES = 32 << 20
"""The most pinned memory that one transfer to the host holds."""
_BLOCK_BYTES = 512
"""The pool rounds each size up to a multiple of this."""


def discover() -> CudaBackend:
    """The backend, or a `DeviceError` that says what this machine lacks."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f'Device "cuda" needs CuPy ({error}): install nove\'s "cuda13" or "cuda12" extra, '
            'whichever CUDA version nvidia-smi shows, with pip install ".[cuda13]" in its checkout.'
        ) from None
    return CudaBackend(cupy)


class CudaBackend(Accelerator):
    """A process computes on one GPU, the first on which it makes an array.

    CuPy runs an op on the thread's current GPU wherever its operands are, so a second is refused.
    """

    name = "cuda"

    def __init__(self, cupy: Any) -> None:
        super().__init__()
        self.xp, self.array_type, self._runtime = cupy, cupy.ndarray, cupy.cuda.runtime
        try:
            self.count: int = self._runtime.getDeviceCount()
        except self._runtime.CUDARuntimeError as error:
            raise DeviceError(
                f'Device "cuda" needs an NVIDIA GPU, and a driver as new as CuPy\'s CUDA ({error}).'
            ) from None
        self._device: device | None = None
        self._pool_allocate = cupy.cuda.get_allocator()
        self._pool = cupy.get_default_memory_pool()
        self._peak = self._peak_reserved = 0
        self._bound = 0  # at least the bytes in use, so that the pool is seldom asked

    def tuned_package(self) -> str:
        return "nove_cuda"

    def describe(self, index: int) -> tuple[str, int, tuple[int, int]]:
        """A GPU's name, bytes of memory and compute capability."""
        found = self._runtime.getDeviceProperties(index)
        return found["name"].decode(), found["totalGlobalMem"], (found["major"], found["minor"])

    def resolve(self, where: device) -> device:
        if where.index is None:
            return self._device or device("cuda", 0)
        if not 0 <= where.index < self.count:
            raise DeviceError(f'There is no "{where}"; the number of GPUs is {self.count}.')
        return where

    def use(self, index: int | None) -> None:
        """Make a GPU the process's, if it has none, and this thread's current one."""
        with self._lock:
            if self._device is None:
                self._device = device("cuda", index)
                self.xp.cuda.set_allocator(self._allocate)
        if index != self._device.index:
            raise DeviceError(
                f'This process computes on "{self._device}" and cannot also use "cuda:{index}". '
                "Run one process for each GPU."
            )
        self._runtime.setDevice(index)

    def _allocate(self, size: int) -> Any:
        """Every result is allocated here, which makes it the one place for these two errors."""
        assert self._device is not None
        if self._device.index and self._runtime.getDevice() != self._device.index:
            raise DeviceError(f"Call nove.cuda.set_device({self._device.index}) in this thread.")
        try:
            memory = self._pool_allocate(size)
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"{self._device}: {error} Use a smaller batch, bfloat16 autocast or activation "
                "checkpointing, and keep no tensor that has a graph from one step to the next."
            ) from None
        self._bound += size + _BLOCK_BYTES
        if self._bound > self._peak:
            self._bound = self._pool.used_bytes()
            self._peak = max(self._peak, self._bound)
        return memory

    def memory(self) -> dict[str, int]:
        """The bytes that arrays use and that the pool holds, now and at most."""
        used, held = self._pool.used_bytes(), self._pool.total_bytes()
        self._peak_reserved = max(self._peak_reserved, held)
        peaks = {"peak allocated": self._peak, "peak reserved": self._peak_reserved}
        return {"allocated": used, "reserved": held, **peaks}

    def reset_peaks(self) -> None:
        """Count the most from now on."""
        self._peak = self._bound = self._pool.used_bytes()
        self._peak_reserved = 0

    def empty_cache(self) -> None:
        """Give the pool's unused blocks back to the driver."""
        if self._device is not None:
            self.use(self._device.index)
            self.memory()  # notes the peak
            self._pool.free_all_blocks()

    def device_of(self, array: Array) -> device:
        assert self._device is not None
        return self._device

    def create(self, where: device, make: Callable[[Any], Array]) -> Array:
        # The way from the host is `asarray`, which copies to pinned memory and does not wait.
        self.use(where.index)
        return make(self.xp)

    def download(self, array: Array) -> Array:
        self.use(self.device_of(array).index)
        result = np.empty(array.shape, array.dtype)
        if array.size:
            dense = array if array.flags.c_contiguous else array.copy(order="C")
            self._copy_out(dense.reshape(-1).view(np.uint8), result.reshape(-1).view(np.uint8))
        return result

    def _copy_out(self, source: Array, target: Array) -> None:
        size = min(len(source), STAGING_BYTES)
        pinned = np.frombuffer(self.xp.cuda.alloc_pinned_memory(size), np.uint8, size)
        for start in range(0, len(source), size):
            piece = source[start : start + size]
            target[start : start + size] = piece.get(out=pinned[: len(piece)])

    def wait(self) -> None:
        if self._device is not None:
            self.use(self._device.index)
            self._runtime.deviceSynchronize()

    def lapack(self, routine: str, *arguments: Any) -> Any:
        with import_module("cupyx").errstate(linalg="raise"):  # or a failure gives garbage
            return super().lapack(routine, *arguments)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def as_strided(self, array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)
