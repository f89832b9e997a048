"""NVIDIA GPUs, under PyTorch's names. CuPy is loaded by the first call that needs it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from nove.autograd.tensor import Tensor
from nove.backend import devices as _devices
from nove.backend.devices import DeviceLike
from nove.backend.matmul_precision import (
    get_float32_matmul_precision,
    set_float32_matmul_precision,
)
from nove.errors import DeviceError, OutOfMemoryError
from nove.ops import random as _random
from nove.ops.creation import cuda_type

if TYPE_CHECKING:
    from nove.cuda import amp as amp

__all__ = [
    "DeviceInfo",
    "Event",
    "OutOfMemoryError",
    "current_device",
    "device",
    "device_count",
    "devices",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_float32_matmul_precision",
    "get_rng_state",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_float32_matmul_precision",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]  # fmt: skip


class DeviceInfo(NamedTuple):
    """One GPU: its device, its name, its memory in bytes and its compute capability."""

    device: _devices.device
    name: str
    total_memory: int
    capability: tuple[int, int]

    @property
    def major(self) -> int:
        """The first number of the compute capability."""
        return self.capability[0]

    @property
    def minor(self) -> int:
        """The second number of the compute capability."""
        return self.capability[1]


def _backend() -> Any:
    return _devices.backend_on(_devices.as_device("cuda"))


def _index(device: DeviceLike | int) -> int:
    where = _devices.as_device(f"cuda:{device}" if isinstance(device, int) else device or "cuda")
    if where.type != "cuda" or where.index is None:
        raise DeviceError(f'Expected a GPU such as "cuda:0", not "{where}".')
    return where.index


def device_count() -> int:
    """The number of GPUs; 0 without CuPy or a driver. `nove.ones(1).cuda()` tells which."""
    try:
        return _backend().count
    except DeviceError:
        return 0


def is_available() -> bool:
    """Whether `"cuda"` can be used."""
    return device_count() > 0


def devices() -> list[DeviceInfo]:
    """Every GPU, with its name and memory."""
    return [get_device_properties(index) for index in range(device_count())]


def get_device_properties(device: DeviceLike | int = None) -> DeviceInfo:
    """What is known of a GPU, by default the current one."""
    index = _index(device)
    return DeviceInfo(_devices.device("cuda", index), *_backend().describe(index))


def get_device_name(device: DeviceLike | int = None) -> str:
    """The name of a GPU, by default the current one."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | int = None) -> tuple[int, int]:
    """The compute capability of a GPU, by default the current one."""
    return get_device_properties(device).capability


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU that computes in bfloat16."""
    return is_available() and get_device_capability() >= (8, 0)


def current_device() -> int:
    """The index of the GPU that `"cuda"` means."""
    return _index(None)


def set_device(device: DeviceLike | int) -> None:
    """Choose this process's GPU, and let this thread compute on it."""
    _backend().use(_index(device))


@contextmanager
def device(device: DeviceLike | int) -> Iterator[None]:
    """`set_device` as a `with` block. The choice outlasts it, since a process has one GPU."""
    if device not in (None, -1):
        set_device(device)
    yield


def synchronize(device: DeviceLike | int = None) -> None:
    """Wait for the GPU, and raise if an index was out of range in the work that it has done."""
    _index(device)
    _backend().synchronize()


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver. Does nothing without a GPU."""
    if is_available():
        _backend().empty_cache()


def _memory(figure: str) -> int:
    return _backend().memory()[figure] if is_available() else 0


def memory_allocated(device: DeviceLike | int = None) -> int:
    """The bytes that this process's tensors take on its GPU; 0 without one."""
    return _memory("allocated")


def max_memory_allocated(device: DeviceLike | int = None) -> int:
    """The most that `memory_allocated` has been."""
    return _memory("peak allocated")


def memory_reserved(device: DeviceLike | int = None) -> int:
    """The bytes that this process holds on its GPU, for tensors and to use again."""
    return _memory("reserved")


def max_memory_reserved(device: DeviceLike | int = None) -> int:
    """The most that `memory_reserved` has been."""
    return _memory("peak reserved")


def reset_peak_memory_stats(device: DeviceLike | int = None) -> None:
    """Count the two maxima from now on."""
    if is_available():
        _backend().reset_peaks()


def mem_get_info(device: DeviceLike | int = None) -> tuple[int, int]:
    """The GPU's free and total bytes, as the driver counts them."""
    set_device(device)
    return _backend().xp.cuda.runtime.memGetInfo()


class Event:
    """A moment in the GPU's work, for timing. Recording it waits for the GPU."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._time: float | None = None

    def record(self) -> None:
        """Mark the end of the work so far."""
        synchronize()
        self._time = time.perf_counter()

    def synchronize(self) -> None:
        """Do nothing: `record` has waited."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to another."""
        if self._time is None or end_event._time is None:
            raise DeviceError("Record both events before asking for the time between them.")
        return (end_event._time - self._time) * 1e3


def get_rng_state(device: DeviceLike | int = None) -> Tensor:
    """`nove.get_rng_state`: there is one stream."""
    return _random.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike | int = None) -> None:
    """`nove.set_rng_state`: there is one stream."""
    _random.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` for each GPU."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Sequence[Tensor]) -> None:
    """`set_rng_state` for each GPU."""
    for state in new_states:
        set_rng_state(state)


def manual_seed(seed: int) -> None:
    """Seed the GPU's draws. They derive from nove's one stream, so this seeds the CPU's too."""
    _random.manual_seed(seed)


manual_seed_all = manual_seed

BoolTensor, ByteTensor, IntTensor, LongTensor, HalfTensor, FloatTensor, DoubleTensor = (
    cuda_type(f"{name}Tensor")
    for name in ("Bool", "Byte", "Int", "Long", "Half", "Float", "Double")
)
