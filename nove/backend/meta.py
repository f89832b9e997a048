"""The arrays of the meta device, which have a shape and a dtype, and no memory."""

from __future__ import annotations

import math
from types import EllipsisType, NoneType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from nove.backend.dtypes import Array, NumpyDType
from nove.errors import DeviceError

_BASIC = int, slice, NoneType, EllipsisType
NO_VALUES = (
    "A tensor on the meta device has no values. If it is a model's, load the model first, or give "
    "it memory with to_empty(device=...) and then initialise it."
)


class NoValuesError(DeviceError):
    """A kernel needs memory on the meta device. A primitive then follows its shape rule."""


def refuse(*arguments: Any, **options: Any) -> NoReturn:
    """Stands for whatever would compute with a meta array."""
    raise NoValuesError(NO_VALUES)


class MetaArray:
    """It answers questions about its form, as a row-major array would, and refuses all else."""

    __slots__ = ("__weakref__", "dtype", "itemsize", "nbytes", "ndim", "shape", "size")
    base = None
    flags = SimpleNamespace(c_contiguous=True, f_contiguous=False, owndata=True)

    def __init__(self, shape: tuple[int, ...], dtype: NumpyDType) -> None:
        self.shape, self.dtype, self.itemsize = tuple(map(int, shape)), dtype, dtype.itemsize
        self.ndim, self.size = len(shape), math.prod(self.shape)
        self.nbytes = self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes between neighbours in each dimension."""
        return tuple(self.itemsize * math.prod(self.shape[n + 1 :]) for n in range(self.ndim))

    def copy(self, order: str = "C") -> MetaArray:
        """Another array of this form."""
        return MetaArray(self.shape, self.dtype)

    def transpose(self, *axes: Any) -> MetaArray:
        """An array with the dimensions in this order."""
        return MetaArray(self._like().transpose(*axes).shape, self.dtype)

    def __getitem__(self, key: Any) -> MetaArray:
        if not all(type(item) in _BASIC for item in (key if type(key) is tuple else (key,))):
            refuse()
        return MetaArray(self._like()[key].shape, self.dtype)

    def _like(self) -> Array:
        return np.broadcast_to(False, self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"MetaArray({self.shape}, {self.dtype})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        refuse()


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = (
    "array array_ufunc array_function dlpack dlpack_device setitem iter "
    "eq ne lt le gt ge neg pos abs invert bool int float"
)
for _name in _OTHERS.split() + [side + name for name in _BINARY.split() for side in ("", "r")]:
    setattr(MetaArray, f"__{_name}__", refuse)


def is_meta(array: object) -> bool:
    """Whether an array is on the meta device."""
    return type(array) is MetaArray
