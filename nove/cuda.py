"""NVIDIA GPUs, under PyTorch's names. CuPy is loaded by the first call that needs it."""

from __future__ import annotations

from typing import Any, NamedTuple

from nove.backend import devices as _devices
from nove.backend.devices import DeviceLike
from nove.backend.matmul_precision import (
    get_float32_matmul_precision,
    set_float32_matmul_precision,
)
from nove.errors import DeviceError, OutOfMemoryError
from nove.ops.random import manual_seed as _manual_seed

__all__ = [
    "DeviceInfo", "OutOfMemoryError", "current_device", "device_count", "devices", "empty_cache",
    "get_device_name", "get_float32_matmul_precision", "is_available", "manual_seed",
    "manual_seed_all", "set_device", "set_float32_matmul_precision", "synchronize",
]  # fmt: skip


class DeviceInfo(NamedTuple):
    """One GPU: its device, its name, its memory in bytes and its compute capability."""

    device: _devices.device
    name: str
    total_memory: int
    capability: tuple[int, int]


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
    return [
        DeviceInfo(_devices.device("cuda", index), *_backend().describe(index))
        for index in range(device_count())
    ]


def get_device_name(device: DeviceLike | int = None) -> str:
    """The name of a GPU, by default the current one."""
    return _backend().describe(_index(device))[0]


def current_device() -> int:
    """The index of the GPU that `"cuda"` means."""
    return _index(None)


def set_device(device: DeviceLike | int) -> None:
    """Choose this process's GPU, and let this thread compute on it."""
    _backend().use(_index(device))


def synchronize(device: DeviceLike | int = None) -> None:
    """Wait for the GPU, and raise if an index was out of range in the work that it has done."""
    _index(device)
    _backend().synchronize()


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the driver. Does nothing without a GPU."""
    if is_available():
        _backend().empty_cache()


def manual_seed(seed: int) -> None:
    """Seed the GPU's draws. They derive from nove's one stream, so this seeds the CPU's too."""
    _manual_seed(seed)


manual_seed_all = manual_seed
