"""Tensors on raw bytes, and the raw bytes under a tensor. `safetensors.torch` works with these."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from nove.autograd.tensor import Tensor, array_to_share, methods
from nove.backend import dtypes
from nove.backend.devices import DeviceLike, backend_of
from nove.backend.dtypes import Array
from nove.errors import ArgumentError
from nove.ops.creation import as_tensor
from nove.ops.protocols import from_numpy

__all__ = ["UntypedStorage", "asarray", "frombuffer"]


class UntypedStorage:
    """A run of bytes: those under a tensor, from `untyped_storage`, or those of a file."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> Self:
        """A file's first `nbytes`, mapped. Writes reach the file only if `shared`."""
        return cls(np.asarray(np.memmap(filename, np.uint8, "r+" if shared else "c", 0, nbytes)))

    def untyped(self) -> Self:
        """Itself."""
        return self

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return backend_of(self._array).address(self._array)

    def nbytes(self) -> int:
        """The number of bytes."""
        return self._array.nbytes

    size = nbytes

    def __getitem__(self, part: slice) -> UntypedStorage:
        return UntypedStorage(self._array.ravel("K").view(np.uint8)[part])


def frombuffer(
    buffer: Any,
    *,
    dtype: dtypes.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A vector on the memory of a bytes-like object, from `offset` bytes on."""
    array = np.frombuffer(buffer, dtypes.to_numpy_dtype(dtype), count, offset)
    return from_numpy(array if array.flags.aligned else array.copy()).requires_grad_(requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`as_tensor` that also takes raw bytes. `copy` demands or forbids a copy."""
    if isinstance(obj, UntypedStorage):
        obj = obj[:]._array.data
    if isinstance(obj, bytes | bytearray | memoryview):
        obj = frombuffer(obj, dtype=dtype or dtypes.get_default_dtype())
    result = as_tensor(obj, dtype, device)
    if copy is False and not (
        hasattr(obj, "__dlpack__") and as_tensor(obj).data_ptr() == result.data_ptr()
    ):
        raise ArgumentError(
            f"asarray cannot share this {type(obj).__name__}; leave out copy=False."
        )
    result = result.clone() if copy else result
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.detach().requires_grad_(requires_grad)


@methods
class BufferMethods:
    """The bytes under a tensor."""

    def untyped_storage(self: Any) -> UntypedStorage:
        """All the memory that this tensor is a view of."""
        array: Any = array_to_share(self)
        while type(base := getattr(array, "base", None)) is type(array):
            array = base
        return UntypedStorage(array)
