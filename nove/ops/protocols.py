"""Tensors as Python, NumPy and DLPack see them: numbers, lists, text, copies and pickles."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import (
    Storage,
    Tensor,
    adopt,
    array_of,
    array_to_share,
    dtype_of,
    methods,
    shape_of,
    wrap,
)
from nove.backend import dlpack
from nove.backend.devices import CPU, as_device, device, move, to_host
from nove.backend.dtypes import (
    Array,
    NumpyDType,
    from_numpy_dtype,
    is_inexact,
    upcast_array,
)
from nove.errors import ArgumentError, AutogradError, DeviceError, DTypeError, ShapeError

__all__ = ["from_dlpack", "from_numpy"]


def _constant(values: Array, dtype: NumpyDType, where: device) -> Array:
    with np.errstate(all="ignore"):
        return move(np.array(values, dtype, order="C"), where)


constant = Primitive("constant", _constant, lambda values, dtype, where: Spec(values.shape, dtype))
"""The way in for values from the host: a copy of a NumPy array."""

read = Primitive("read", lambda x: to_host(x))
"""The way out: the values on the host. What follows may depend on them."""

allow_complex(read)


def host_values(tensor: Tensor) -> Array:
    """The values as a NumPy array, which is only to be read."""
    return array_of(read(tensor))


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A tensor that shares an array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise DTypeError(f"from_numpy needs a NumPy array, not {type(ndarray).__name__}.")
    from_numpy_dtype(ndarray.dtype)
    if any(stride < 0 or stride % ndarray.itemsize for stride in ndarray.strides):
        raise ArgumentError("from_numpy cannot share reversed or unevenly spaced memory; copy it.")
    return wrap(np.asarray(ndarray).view(), Storage())


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of any array with a `__dlpack__` method, or of a capsule."""
    array = dlpack.shared(ext_tensor)
    return from_numpy(array) if isinstance(array, np.ndarray) else wrap(array, Storage())


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule on the tensor's memory, for a library that cannot take the tensor itself."""
    return tensor.detach().__dlpack__()


def from_foreign(value: Any) -> Any:
    """Another library's array as a tensor, on its memory if it can be. Anything else stays."""
    if isinstance(value, Tensor) or not dlpack.is_foreign(value):
        return value
    array = dlpack.as_array(value)
    from_numpy_dtype(array.dtype)
    return wrap(array.copy() if min(array.strides, default=0) < 0 else array, Storage())


def _lent(tensor: Tensor) -> Array:
    """The array, for a library that may write to it and knows nothing of gradients."""
    if mode.grad and tensor.requires_grad:
        raise AutogradError("This tensor requires a gradient; share its values with detach().")
    if tensor.device == CPU:
        read(tensor)
    return array_to_share(tensor)


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """An array that shares this tensor's memory. With `force` it detaches and moves if need be."""
    tensor = self.detach().cpu() if force else self
    if tensor.device != CPU:
        raise DeviceError(f"This tensor is on {self.device}; call cpu() before numpy().")
    return _lent(tensor).view()


def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self.numel() != 1:
        raise ShapeError(
            f"A tensor of shape {shape_of(self)} is not a single value. "
            "Reduce it first, with mean(), any() or the like, or use tolist()."
        )
    return upcast_array(host_values(self)).item()


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return upcast_array(host_values(self)).tolist()


def rebuild(kind: type[Tensor], array: Array, where: str, requires_grad: bool) -> Tensor:
    """Make a pickled or copied tensor again. Pickles refer to this name, so it must not move."""
    tensor = object.__new__(kind)
    adopt(tensor, wrap(move(array, as_device(where))))  # others of one copy may hold this array
    return tensor.requires_grad_(requires_grad)


@methods
class ProtocolMethods:
    """Python's protocols."""

    numpy = numpy
    item = item
    tolist = tolist

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(numpy(self), dtype, copy=copy)

    def __dlpack__(self: Any, **options: Any) -> Any:
        return dlpack.export(_lent(self), **options)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return array_of(self).__dlpack_device__()

    def __bool__(self: Any) -> bool:
        return bool(item(self))

    def __int__(self: Any) -> int:
        return int(item(self))

    def __float__(self: Any) -> float:
        return float(item(self))

    def __complex__(self: Any) -> complex:
        return complex(item(self))

    def __index__(self: Any) -> int:
        if is_inexact(dtype_of(self)) or self.numel() != 1:
            raise DTypeError("Only an integer tensor of one element can be used as an integer.")
        return int(item(self))

    def __format__(self: Any, spec: str) -> str:
        return format(item(self), spec) if spec or self.ndim == 0 else repr(self)

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise DTypeError("A 0-d tensor has no length.")
        return shape_of(self)[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.ndim == 0:
            raise DTypeError("A 0-d tensor cannot be iterated over.")
        return iter(self.unbind())

    def __reversed__(self: Any) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self: Any, value: object) -> bool:
        return bool(self.eq(value).any())

    def __reduce__(self: Any) -> tuple[Any, ...]:
        array_to_share(self)  # copy.copy comes this way, and keeps the array
        arguments = type(self), host_values(self), str(self.device), self.requires_grad
        return rebuild, arguments, vars(self) or None

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise AutogradError("Only leaves can be deep-copied; use clone(), or detach() first.")
        original = array_of(self)
        if id(original) not in memo:  # tensors that were tied through `data` stay tied
            memo[id(original)] = array_of(self.detach().clone())
        array = memo[id(original)]
        clone = memo[id(self)] = rebuild(type(self), array, str(self.device), self.requires_grad)
        clone.__dict__.update(copy.deepcopy(vars(self), memo))
        if type(self) is Tensor and self.grad is not None:
            clone.grad = self.grad.detach().clone()
        return clone
