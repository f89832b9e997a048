"""Sharing memory with other array libraries through DLPack.

NumPy's DLPack lacks bfloat16 and float8, so those cross as unsigned integers under another label.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from nove.backend.devices import as_device, create
from nove.backend.dtypes import Array, NumpyDType, bfloat16, float8_e4m3fn, float8_e5m2

_UNSIGNED, _CUDA = 1, 2
_LACKING = {4: bfloat16.numpy_dtype, 10: float8_e4m3fn.numpy_dtype, 12: float8_e5m2.numpy_dtype}
_CODES = {dtype: code for code, dtype in _LACKING.items()}
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
"""Where dlpack.h has `dtype.code`, for each name that a capsule has until it is used."""


def _code_in(capsule: object) -> ctypes.c_uint8:
    def call(function: str, result: Any, name: bytes) -> int:
        prototype = ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)
        return prototype((function, ctypes.pythonapi))(capsule, name)

    for name, offset in _CODE_OFFSETS.items():
        if call("PyCapsule_IsValid", ctypes.c_int, name):
            address = call("PyCapsule_GetPointer", ctypes.c_void_p, name)
            return ctypes.c_uint8.from_address(address + offset)
    raise BufferError(
        f"This {type(capsule).__name__} has no __dlpack__, nor is it an unused capsule."
    )


def export(array: Array, **options: Any) -> Any:
    """The capsule that `array.__dlpack__` would give if it knew every dtype."""
    if array.dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _code_in(capsule).value = _CODES[array.dtype]
    return capsule


class _Relabelled:
    """An array or a bare capsule, as NumPy can take it. Afterwards `dtype` is what it lacked."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: NumpyDType | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return getattr(self._source, "__dlpack_device__", lambda: (1, 0))()

    def __dlpack__(self, **options: Any) -> Any:
        source = self._source
        capsule = source.__dlpack__(**options) if hasattr(source, "__dlpack__") else source
        if (code := _code_in(capsule)).value in _LACKING:
            self.dtype, code.value = _LACKING[code.value], _UNSIGNED
        return capsule


def shared(source: Any) -> Array:
    """A NumPy or CuPy array on the memory of any library's array, or of a capsule."""
    relabelled: Any = _Relabelled(source)
    kind, index = relabelled.__dlpack_device__()
    where = as_device(f"cuda:{index}" if kind == _CUDA else "cpu")
    array = create(where, lambda xp: xp.from_dlpack(relabelled))
    return array if relabelled.dtype is None else array.view(relabelled.dtype)


def is_foreign(value: object) -> bool:
    """Whether `value`, which is no Tensor, is an array of another library than NumPy."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)


def as_array(value: Any) -> Array:
    """Anything array-like but a Tensor as an array, on its own memory and device if it can be."""
    if is_foreign(value):
        try:
            return shared(value)
        except (BufferError, TypeError):  # it is spread over devices, say, or has missing values
            if not hasattr(value, "__array__"):
                raise
    return np.asarray(value)
