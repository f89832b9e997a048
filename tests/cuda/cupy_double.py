"""What nove_cuda needs of CuPy, on the strict device's arrays and in main memory.

Kernels run in the fiber harness. Each name, and the form of each call, is checked against the
installed CuPy, as the strict device's are.
"""

import ctypes
import functools
import threading
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests import strict_device
from tests.cuda import fibers
from tests.strict_device import Namespace, StrictArray, check_call, in_cupy

DATA_TYPES = {
    "CUDA_R_32F": (0, np.float32),
    "CUDA_R_16F": (2, np.float16),
    "CUDA_R_16BF": (14, ml_dtypes.bfloat16),
}


def at_address(pointer, dtype, shape, strides):
    """The array that a library would see at `pointer`, with `strides` in elements."""
    item = np.dtype(dtype).itemsize
    span = item * (1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)))
    memory = (ctypes.c_char * span).from_address(pointer)
    return np.ndarray(shape, dtype, memory, strides=[item * stride for stride in strides])


def part(path, **members):
    """A double of `cupy.<path>`, whose functions take only the calls that CuPy's do."""

    def checked(name, member):
        in_cupy(name)
        if not callable(member) or isinstance(member, type):
            return member
        return lambda *args, **kwargs: check_call(name, args, kwargs) or member(*args, **kwargs)

    return SimpleNamespace(**{key: checked(f"{path}.{key}", m) for key, m in members.items()})


class Cublas:
    """The strided batched GEMM as NVIDIA documents it, column-major."""

    CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_GEMM_DEFAULT = 0, 1, -1
    CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77

    def gemmStridedBatchedEx(
        self, handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb,
        strideB, beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
    ):  # fmt: skip
        def stack(pointer, code, leading, between, rows, columns, transposed):
            stored = (columns, rows) if transposed else (rows, columns)
            assert leading >= stored[0], "CUBLAS_STATUS_INVALID_VALUE"
            dtype = dict(DATA_TYPES.values())[code]
            x = at_address(pointer, dtype, (batchCount, *stored), (between, 1, leading))
            return x.swapaxes(1, 2) if transposed else x

        assert Atype == Btype and Ctype in (Atype, 0), "CUBLAS_STATUS_NOT_SUPPORTED"
        a = stack(A, Atype, lda, strideA, m, k, transa).astype(np.float32)
        b = stack(B, Btype, ldb, strideB, k, n, transb).astype(np.float32)
        c = stack(C, Ctype, ldc, strideC, m, n, False)
        if computeType == self.CUBLAS_COMPUTE_32F_FAST_TF32:
            assert Atype == 0, "CUBLAS_STATUS_NOT_SUPPORTED"
            a, b = ((x.view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
        alpha, beta = (ctypes.c_float.from_address(pointer).value for pointer in (alpha, beta))
        with np.errstate(all="ignore"):
            c[...] = alpha * (a @ b) + (beta * c.astype(np.float32) if beta else 0)


class DoubleArray(StrictArray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def get(self, **options):
        check_call("ndarray.get", [self], options)
        strict_device.waits.append("get")
        out = options["out"]
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self._values
        return out


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class Cupy(Namespace):
    """A machine with `count` GPUs. `empty` fails above `room` bytes, and gives NaNs."""

    ndarray = DoubleArray

    def __init__(self, count=2, room=1 << 30):
        super().__init__()
        self.pinned, self._count, self._room = [], count, room
        self._used = self._held = 0
        self._thread, self._allocate = threading.local(), self._pool_allocate
        runtime = part(
            "cuda.runtime",
            CUDARuntimeError=CUDARuntimeError,
            getDeviceCount=self._device_count,
            getDeviceProperties=lambda index: {
                "name": b"Double %d" % index, "totalGlobalMem": room, "major": 9, "minor": 0
            },
            memGetInfo=lambda: (room - self._held, room),
            getDevice=lambda: getattr(self._thread, "device", 0),
            setDevice=functools.partial(setattr, self._thread, "device"),
            deviceSynchronize=lambda: strict_device.waits.append("synchronize"),
            **{name: code for name, (code, _) in DATA_TYPES.items()},
        )  # fmt: skip
        self.cuda = part(
            "cuda",
            runtime=runtime,
            memory=part("cuda.memory", OutOfMemoryError=OutOfMemoryError),
            device=part("cuda.device", get_cublas_handle=lambda: 1),
            get_allocator=lambda: self._allocate,
            set_allocator=functools.partial(setattr, self, "_allocate"),
            alloc_pinned_memory=lambda size: self.pinned.append(size) or bytearray(size),
            get_current_stream=lambda: part("cuda.Stream.null", ptr=0),
        )
        self.cuda.cublas = Cublas()  # CuPy's own needs the library to load; see test_cupy.py
        self.lib = part("lib", stride_tricks=part("lib.stride_tricks", as_strided=self._strided))

    def RawModule(self, **options):
        check_call("RawModule", (), options)
        in_cupy("RawModule.get_function")
        return fibers.Module(**options)

    def get_default_memory_pool(self):
        in_cupy("get_default_memory_pool")
        return part(
            "cuda.MemoryPool",
            free_all_blocks=lambda: setattr(self, "_held", self._used),
            used_bytes=lambda: self._used,
            total_bytes=lambda: self._held,
        )

    def empty(self, shape, dtype=float):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._allocate(size)
        weakref.finalize(memory := np.full(size, 0xFF, np.uint8), self._count_bytes, -size)
        return DoubleArray(np.ndarray(shape, dtype, memory))

    def _count_bytes(self, change):
        self._used += change
        self._held = max(self._held, self._used)

    def _pool_allocate(self, size):
        if size > self._room:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        self._count_bytes(size)

    def _device_count(self):
        if not self._count:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return self._count

    def _strided(self, x, shape, strides):
        backend = strict_device.StrictBackend()
        return DoubleArray(backend.as_strided(x, shape, strides)._values)
