"""Tensors that tell the `v2` transforms what they hold. Ops on them give plain tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.errors import ShapeError
from nove.ops.creation import as_tensor
from nove.vision.images import is_pillow, planes_of

__all__ = ["Image", "Mask", "TVTensor", "wrap"]

Function = TypeVar("Function", bound=Callable[..., Any])


def wrap(wrappee: Any, *, like: Any) -> Any:
    """A tensor as an `Image` or a `Mask`, if `like` is one. It shares memory and history."""
    if not isinstance(like, TVTensor) or type(wrappee) is type(like):
        return wrappee
    return _as_kind(type(like), wrappee)


def _as_kind(kind: type[TVTensor], tensor: Tensor) -> Any:
    view = tensor.view_as(tensor) if tensor.requires_grad else Tensor.detach(tensor)
    view.__class__ = kind
    return view


def keeps_kind(function: Function) -> Function:
    """Make a function give an `Image` or a `Mask` if its first argument is one."""
    first = function.__code__.co_varnames[0]

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not args and (name := "inpt" if "inpt" in options else first) in options:
            args = (options.pop(name),)  # v2 calls it `inpt`
        result = function(*args, **options)
        return wrap(result, like=args[0]) if isinstance(args[0], TVTensor) else result

    return cast(Function, call)


class TVTensor(Tensor):
    """The base of `Image` and `Mask`. `clone`, `detach` and `to` keep the kind."""

    __slots__ = ()
    _least_dims = 2

    def __new__(
        cls,
        data: Any,
        *,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike = None,
        requires_grad: bool | None = None,
    ) -> Self:
        values = as_tensor(np.array(planes_of(data), order="C") if is_pillow(data) else data)
        if values.ndim < 2:
            raise ShapeError(f"{cls.__name__} needs shape (..., H, W), not {tuple(values.shape)}.")
        values = Tensor.to(values, device=device, dtype=dtype)
        values = values[None] if values.ndim < cls._least_dims else values
        if requires_grad is not None and requires_grad != values.requires_grad:
            values = Tensor.detach(values).requires_grad_(requires_grad)
        return _as_kind(cls, values)

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def clone(self, *args: Any, **options: Any) -> Any:
        return wrap(super().clone(*args, **options), like=self)

    def detach(self) -> Any:
        return wrap(super().detach(), like=self)

    def to(self, *args: Any, **options: Any) -> Any:
        return wrap(super().to(*args, **options), like=self)


class Image(TVTensor):
    """Pixels of shape (..., C, H, W), from a tensor, an array or a Pillow image."""

    __slots__ = ()
    _least_dims = 3


class Mask(TVTensor):
    """Labels of shape (..., H, W). They move with their image, and are never blended."""

    __slots__ = ()
