"""Devices, and the few things that differ between their array libraries."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.backend.dtypes import Array, upcast_array
from nove.backend.extras import numba_works
from nove.backend.meta import NO_VALUES, MetaArray, refuse
from nove.errors import DeviceError


class device:
    """Where a tensor's memory is: `device("cpu")`, `device("cuda:1")` or `device("cuda", 1)`.

    A tensor on `device("meta")` has a shape and a dtype, and no memory.
    """

    def __init__(self, type: str | device, index: int | None = None) -> None:
        name, colon, number = str(type).partition(":")
        if not name.isidentifier() or (colon and (index is not None or not number.isdigit())):
            raise DeviceError(f'{type!r} is not a device; write "cpu", "cuda" or "cuda:0".')
        self.type = name
        self.index = int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, device) and (self.type, self.index) == (other.type, other.index)
        )

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        """In a `with` block, it is this thread's default device."""
        _default.blocks = (*_default.blocks, as_device(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _default.blocks = _default.blocks[:-1]


DeviceLike: TypeAlias = device | str | None
CPU, META = device("cpu"), device("meta")


class _Default(threading.local):
    setting: device | None = None
    blocks: tuple[device, ...] = ()


_default = _Default()


def chosen_device() -> device | None:
    """The default device, if this thread has chosen one."""
    return _default.blocks[-1] if _default.blocks else _default.setting


def get_default_device() -> device:
    """Where this thread's new tensors go if no device is given."""
    return chosen_device() or CPU


def set_default_device(device: DeviceLike) -> None:
    """Choose where this thread's new tensors go if no device is given. None is the CPU."""
    _default.setting = None if device is None else as_device(device)


class IndexRange(NamedTuple):
    """The indices in [low, limit). `what` begins the complaint, as in "embedding: token id"."""

    what: str
    low: int
    limit: int

    def check(self, *values: int) -> None:
        """Raise an `IndexError` for a value outside the range."""
        for value in values:
            if not self.low <= value < self.limit:
                raise IndexError(
                    f"{self.what} {value} is out of range; "
                    f"it must be at least {self.low} and below {self.limit}."
                )


class Backend:
    """An array library. This class is NumPy's; another device overrides what differs."""

    name = "cpu"
    xp: Any = np
    array_type: type = np.ndarray

    def tuned_package(self) -> str | None:
        """The package that holds this device's stand-ins, if what they need works."""
        return "nove.cpu" if numba_works() else None

    def resolve(self, where: device) -> device:
        """The device as this backend's arrays report it, with any default index filled in."""
        return CPU

    def device_of(self, array: Array) -> device:
        """The device that holds `array`."""
        return CPU

    def create(self, where: device, make: Callable[[Any], Array]) -> Array:
        """`make(xp)`, with its memory on `where`."""
        return make(self.xp)

    def full(self, where: device, shape: tuple[int, ...], value: np.generic) -> Array:
        """A new array on `where` with one value, in its dtype."""
        return self.create(where, lambda xp: xp.full(shape, value, value.dtype))

    def upload(self, array: Array, where: device, ahead: bool = False) -> Array:
        """A NumPy array's values on `where`. The copy may go `ahead` of the work queued so far."""
        return self.create(where, lambda xp: xp.asarray(array))

    def store(self, target: Array, key: tuple[Any, ...], values: Array) -> None:
        """`target[key] = values`."""
        target[key] = values

    def matrix_product(self, a: Array, b: Array) -> Array:
        """`a @ b`, at the precision that `set_float32_matmul_precision` has chosen."""
        return a @ b

    def to_host(self, array: Array) -> Array:
        """The values as a NumPy array, which on the CPU is `array` itself."""
        return array

    def address(self, array: Array) -> int:
        """The address of the first element."""
        return array.__array_interface__["data"][0]

    def owner(self, array: Array) -> object:
        """What has allocated an array's memory, and so is the same for all its views."""
        while (base := getattr(array, "base", None)) is not None:
            array = base
        return array

    def as_strided(self, array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        """A view from the first element on, with `strides` in bytes."""
        if array.flags.c_contiguous and array.size and min(strides, default=0) >= 0:
            return np.ndarray(shape, array.dtype, array, 0, strides)
        # NumPy's as_strided cannot describe bfloat16, so it is given integers of the same size.
        raw = array.view(f"u{array.itemsize}") if array.itemsize <= 2 else array
        return np.lib.stride_tricks.as_strided(raw, shape, strides).view(array.dtype)

    def scatter_add(self, target: Array, key: Any, values: Array) -> None:
        """`target[key] += values`, where an index that repeats adds each time."""
        total = upcast_array(target)
        self.xp.add.at(total, key, upcast_array(values))
        if total is not target:
            target[...] = total

    def combined_at(self, x: Array, places: Array, values: Array, combine: str) -> Array:
        """A copy of a vector with `values` folded in at `places` by NumPy's function `combine`."""
        getattr(self.xp, combine).at(result := x.copy(), places, values)
        return result

    def check_indices(self, indices: Array, allowed: IndexRange) -> None:
        """Raise if an integer of a non-empty array is out of range. An accelerator raises later."""
        # For a small array, these take a fraction of the time of min and max.
        allowed.check(indices.item(indices.argmin()), indices.item(indices.argmax()))

    def fft(self, routine: str, x: Array, lengths: list[int], axes: Any, norm: str) -> Array:
        """`xp.fft.<routine>`, for one that takes several axes."""
        unscaled, scaled = ("forward", "backward") if routine[0] == "i" else ("backward", "forward")
        if norm != unscaled or x.real.itemsize == 8:
            return getattr(np.fft, routine)(x, lengths, axes, norm)
        # NumPy keeps to single precision only if it scales, and is then several times as fast.
        result = getattr(np.fft, routine)(x, lengths, axes, scaled)
        result *= math.prod(lengths)
        return result

    def lapack(self, routine: str, *arguments: Any) -> Any:
        """`xp.linalg.<routine>(*arguments)`, which raises NumPy's `LinAlgError` if it fails."""
        return getattr(self.xp.linalg, routine)(*arguments)

    def synchronize(self) -> None:
        """Wait until the device has done all that it was given."""

    def generator(self, stream: np.random.Generator) -> Any:
        """A generator of this library's arrays whose draws are determined by `stream`."""
        return stream


class _NoLibrary:
    __getattr__ = refuse


class _Meta(Backend):
    """It computes nothing: a kernel's first use of its arrays raises `NoValuesError`."""

    name, xp, array_type = "meta", _NoLibrary(), MetaArray
    create = as_strided = scatter_add = refuse

    def tuned_package(self) -> None:
        return None

    def resolve(self, where: device) -> device:
        return META

    def device_of(self, array: Array) -> device:
        return META

    def to_host(self, array: Array) -> Array:
        raise DeviceError(NO_VALUES)  # and no shape rule can stand in for them

    def address(self, array: Array) -> int:
        return 0

    def check_indices(self, indices: Array, allowed: IndexRange) -> None:
        pass


_BY_NAME: dict[str, Backend] = {}
_BY_ARRAY_TYPE: dict[type, Backend] = {}
_discovery = threading.Lock()


def register_backend(backend: Backend) -> None:
    """Make `backend.name` a device type."""
    _BY_NAME[backend.name] = _BY_ARRAY_TYPE[backend.array_type] = backend


register_backend(Backend())
register_backend(_Meta())


def array_libraries() -> list[str]:
    """The modules that define the devices' array types."""
    return [kind.__module__ for kind in _BY_ARRAY_TYPE]


def as_device(where: DeviceLike, default: device = CPU) -> device:
    """The available device that a user's `device=` argument names."""
    if where is None:
        return default
    parsed = device(where)
    if parsed.type == "cuda" and "cuda" not in _BY_NAME:
        with _discovery:
            if "cuda" not in _BY_NAME:
                register_backend(import_module("nove_cuda.backend").discover())
    if parsed.type not in _BY_NAME:
        raise DeviceError(
            f'Device "{parsed}" is not available; this installation has: {", ".join(_BY_NAME)}.'
        )
    return _BY_NAME[parsed.type].resolve(parsed)


def synchronize() -> None:
    """Wait until every device in use has done all that it was given."""
    for backend in _BY_NAME.values():
        backend.synchronize()


def backend_on(where: device) -> Backend:
    """The backend of a device that `as_device` returned."""
    return _BY_NAME[where.type]


def backend_of(array: Array) -> Backend:
    """The backend that `array` belongs to."""
    return _BY_ARRAY_TYPE[type(array)]


def namespace(array: Array) -> Any:
    """The module (`numpy`, `cupy`) whose functions take `array`."""
    return np if isinstance(array, np.generic) else _BY_ARRAY_TYPE[type(array)].xp


def device_of(array: Array) -> device:
    """The device that holds `array`."""
    return CPU if type(array) is np.ndarray else backend_of(array).device_of(array)


def create(where: device, make: Callable[[Any], Array]) -> Array:
    """`make(xp)`, run with the array library and the memory of `where`."""
    return backend_on(where).create(where, make)


def to_host(array: Array) -> Array:
    """The values as a NumPy array; no copy if they are one already."""
    return backend_of(array).to_host(array)


def matrix_product(a: Array, b: Array) -> Array:
    """`a @ b` for a portable kernel. CuPy's own operator would ignore TF32."""
    return backend_of(a).matrix_product(a, b)


def move(array: Array, where: device, ahead: bool = False) -> Array:
    """The values on `where`; no copy if they are there already."""
    if device_of(array) == where:
        return array
    if where == META:
        return MetaArray(array.shape, array.dtype)
    return backend_on(where).upload(to_host(array), where, ahead)
