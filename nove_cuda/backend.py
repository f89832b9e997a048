"""CuPy as a nove backend."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from threading import get_ident
from typing import Any

import numpy as np

from nove.backend.accelerator import Accelerator
from nove.backend.devices import IndexRange, device
from nove.backend.dtypes import INT64, LOW_PRECISION, Array, NumpyDType
from nove.backend.table import as_dtype
from nove.errors import DeviceError, DTypeError
from nove.kernels.elementwise import assign, dense
from nove.kernels.linalg import matmul
from nove_cuda import geometry, loops
from nove_cuda.codegen import BITS
from nove_cuda.generator import Philox
from nove_cuda.launch import UNTYPED, launch_each
from nove_cuda.memory import Memory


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


def _refuse_fork() -> None:
    raise DeviceError(
        "A forked process, such as a DataLoader's worker, cannot use the GPU. Keep the data set "
        "on the CPU and move each batch, or pass num_workers=0."
    )


def _held(dtype: NumpyDType) -> NumpyDType:
    if dtype in LOW_PRECISION and dtype.itemsize == 1:
        raise DTypeError(f"A tensor on the GPU cannot hold {dtype}; convert it to bfloat16 first.")
    return dtype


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
        self._memory = Memory(cupy)
        self._is_forked = False
        os.register_at_fork(after_in_child=self._note_fork)
        self._record: Array = None  # of the first index out of range: tag, low, limit and value
        self._tags: dict[str, int] = {}
        self._checkers: set[int] = set()  # the threads that have checked indices since they read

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
        if self._is_forked:
            _refuse_fork()
        with self._lock:
            if self._device is None:
                self._device = device("cuda", index)
                self._memory.check_caller = self._check_thread if index else None
                self.xp.cuda.set_allocator(self._memory.allocate)
        if index != self._device.index:
            raise DeviceError(
                f'This process computes on "{self._device}" and cannot also use "cuda:{index}". '
                "Run one process for each GPU."
            )
        self._runtime.setDevice(index)

    def _note_fork(self) -> None:
        self._is_forked, self._memory.check_caller = True, _refuse_fork

    def _check_thread(self) -> None:
        assert self._device is not None
        if self._runtime.getDevice() != (index := self._device.index):
            raise DeviceError(f"Call nove.cuda.set_device({index}) in this thread.")

    def memory(self) -> dict[str, int]:
        """The bytes that arrays use and that the pools hold, now and at most."""
        return self._memory.figures()

    def reset_peaks(self) -> None:
        """Count the most from now on."""
        self._memory.reset_peaks()

    def empty_cache(self) -> None:
        """Give the unused memory, on the GPU and pinned, back to the driver."""
        if self._device is not None:
            self.use(self._device.index)
            self._memory.free_unused()

    def device_of(self, array: Array) -> device:
        assert self._device is not None
        return self._device

    def create(self, where: device, make: Callable[[Any], Array]) -> Array:
        self.use(where.index)
        return make(self.xp)

    def full(self, where: device, shape: tuple[int, ...], value: np.generic) -> Array:
        self.use(where.index)
        result = self.array_type(shape, _held(value.dtype))
        loops.fill(result, value) if value.itemsize in BITS else result.fill(value)
        return result

    def upload(self, array: Array, where: device, ahead: bool = False) -> Array:
        if array.size == 1 and array.itemsize in BITS:  # it goes among a kernel's arguments
            return self.full(where, array.shape, array.flat[0])
        self.use(where.index)
        shape, dtype = array.shape, _held(array.dtype)
        if not array.size:
            return self.array_type(shape, dtype)
        order = geometry.memory_order(shape, array.strides)
        memory = (self._memory.lend if ahead else self._memory.allocate)(array.nbytes)
        result = self.array_type(shape, dtype, memory, geometry.dense_form(shape, dtype, order)[1])
        source = np.ascontiguousarray(array.transpose(order))
        self._memory.copy_in(memory, source.reshape(-1).view(np.uint8), ahead)
        return result

    def download(self, array: Array) -> Array:
        self.use(self.device_of(array).index)
        result = np.empty(array.shape, array.dtype)
        if array.size:
            self._memory.copy_out(*(x.reshape(-1).view(np.uint8) for x in (result, dense(array))))
        return result

    def store(self, target: Array, key: tuple[Any, ...], values: Array) -> None:
        if key[-1] is ... and type(values) is self.array_type:
            assign(target[key], values)
        else:
            target[key] = values

    def matrix_product(self, a: Array, b: Array) -> Array:
        return matmul(a, b) if min(a.ndim, b.ndim) > 1 and a.dtype == b.dtype else a @ b

    def generator(self, stream: np.random.Generator) -> Philox:
        return Philox(int(stream.integers(2**63)))

    def index_check(self, allowed: IndexRange) -> tuple[int, int, int, int]:
        """The last four arguments of `in_range`, for a kernel that this thread starts next."""
        if (tag := self._tags.get(allowed.what)) is None:
            with self._lock:
                if self._record is None:
                    self._record = self.xp.zeros(4, INT64)
                tag = self._tags.setdefault(allowed.what, len(self._tags) + 1)
        self._checkers.add(get_ident())
        return self._record.data.ptr, tag, allowed.low, allowed.limit

    def check_indices(self, indices: Array, allowed: IndexRange) -> None:
        ids, count = dense(as_dtype(indices, INT64)), indices.size
        launch_each("numbers.check_indices", UNTYPED, count, ids, count, *self.index_check(allowed))

    def checked_ranges(self) -> list[tuple[IndexRange, list[int]]]:
        if not self._checkers:
            return []
        self._checkers.discard(get_ident())  # another thread's kernel may not have started yet
        tag, low, limit, value = self.download(self._record).tolist()
        if not tag:
            return []
        self._record.fill(0)
        return [(IndexRange([*self._tags][tag - 1], low, limit), [value])]

    def wait(self) -> None:
        if self._device is not None:
            self.use(self._device.index)
            self._runtime.deviceSynchronize()

    def lapack(self, routine: str, *arguments: Any) -> Any:
        with import_module("cupyx").errstate(linalg="raise"):  # or a failure gives garbage
            return super().lapack(routine, *arguments)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def owner(self, array: Array) -> object:
        return array.data.mem  # a view that is made from strides has no `base`

    def as_strided(self, array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        return self.xp.lib.stride_tricks.as_strided(array, shape, strides)

    def view(self, root: Array, offset: int, like: Any) -> Array:
        """The array with the form of `like` that begins `offset` bytes after `root` does."""
        return self.array_type(like.shape, like.dtype, root.data + offset, like.strides)
