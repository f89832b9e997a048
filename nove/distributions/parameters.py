"""Preparing a distribution's parameters. The public path is `nove.distributions.utils`."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, Generic, TypeAlias, TypeVar, cast

from nove.autograd.modes import enable_grad
from nove.autograd.tensor import Tensor, shape_of
from nove.backend import dtypes
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError
from nove.ops.creation import full
from nove.ops.random import randn
from nove.ops.views import broadcast_tensors

T = TypeVar("T")
Param: TypeAlias = Tensor | float


class lazy_property(Generic[T]):
    """An attribute that is computed on first use, with gradients even under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def broadcast_all(*values: Param) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. A number takes the first float's dtype."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        if odd := [x for x in values if not isinstance(x, Tensor | Real)]:
            raise ArgumentError(f"Expected a Tensor or a number, not {type(odd[0]).__name__}.")
        dtype = next((x.dtype for x in tensors if x.is_floating_point()), None)
        where = tensors[0].device if tensors else None
        tensors = [
            x if isinstance(x, Tensor) else full((), float(x), dtype=dtype, device=where)
            for x in values
        ]
    return tuple(tensors) if len(set(map(shape_of, tensors))) == 1 else broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities, kept the dtype's epsilon away from 0 and 1."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The softmax over the last dimension, or if `is_binary` the sigmoid."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logarithms of `clamp_probs(probs)`, or if `is_binary` of their odds."""
    clamped = clamp_probs(probs)
    return clamped.logit() if is_binary else clamped.log()


def standard_normal(shape: tuple[int, ...], dtype: dtypes.dtype, device: DeviceLike) -> Tensor:
    """`randn`, with the arguments in the order that users' distributions give them."""
    return randn(shape, dtype=dtype, device=device)


def sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """The sum over the last `dim` dimensions."""
    return value.sum(tuple(range(-dim, 0))) if dim else value


def probs_or_logits(probs: T | None, logits: T | None) -> tuple[str, T]:
    """The name and the value of the one that was given."""
    if probs is not None and logits is None:
        return "probs", probs
    if logits is not None and probs is None:
        return "logits", logits
    raise ArgumentError("Give probs or logits, and not both.")
