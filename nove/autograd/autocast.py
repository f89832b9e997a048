"""`autocast`: products in half precision, and what needs range in float32."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ContextDecorator, contextmanager
from copy import copy
from enum import Enum, auto
from typing import Any, Self

from nove.autograd.half_copies import begin_block, bypass_copies, end_block, half_copy
from nove.autograd.modes import mode
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.devices import backend_of, device
from nove.backend.dtypes import CATEGORY, FLOAT32, FLOAT64, FLOATING
from nove.errors import ArgumentError


class Cast(Enum):
    """What autocast makes of an op's floating-point tensors. The rules are PyTorch's."""

    HALF = auto()
    HALF_BUT_BIAS = auto()
    """On a GPU the last argument may stay in float32, as the kernel reads it so."""
    FLOAT32 = auto()
    FLOAT32_ON_GPU = auto()
    """On the CPU they stay as they are."""


@contextmanager
def casting(settings: Mapping[str, dtypes.dtype]) -> Iterator[None]:
    """A block with the given dtype for each device type; `{}` switches autocast off."""
    outer, mode.autocast = mode.autocast, settings
    try:
        yield
    finally:
        mode.autocast = outer


def _usual_dtype(kind: str) -> dtypes.dtype:
    return dtypes.bfloat16 if kind == "cpu" else dtypes.float16


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside `autocast` for a type of device."""
    return device_type in mode.autocast


def get_autocast_dtype(device_type: str = "cuda") -> dtypes.dtype:
    """The dtype that `autocast` computes products in on a type of device, or would by default."""
    return mode.autocast.get(device_type) or _usual_dtype(device_type)


class autocast(ContextDecorator):
    """Run products and convolutions in `dtype` and losses in float32, in a block or a function.

    It holds for this thread and one type of device. `dtype` defaults to bfloat16 on the CPU and to
    float16 elsewhere. Parameters and their gradients keep their dtype; float64 is never cast.
    On a GPU, many weights are cast at once, ahead of their use, unless `cache_enabled` is False.
    """

    _caches = True  # for a pickle of version 1

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._kind = device(device_type).type
        dtype = dtype or _usual_dtype(self._kind)
        if enabled and dtype not in (dtypes.bfloat16, dtypes.float16, dtypes.float32):
            raise ArgumentError(f"autocast takes bfloat16, float16 or float32, not {dtype}.")
        self._setting = {self._kind: dtype} if enabled else {}
        self._caches = cache_enabled is not False
        self._outer: list[Mapping[str, dtypes.dtype]] = []

    def _recreate_cm(self) -> Self:
        clone = copy(self)  # a decorated function may run in several threads at once
        clone._outer = []
        return clone

    def __enter__(self) -> Self:
        self._outer.append(mode.autocast)
        others = {kind: dtype for kind, dtype in mode.autocast.items() if kind != self._kind}
        mode.autocast = others | self._setting
        begin_block(self._caches)
        return self

    def __exit__(self, *exception: object) -> None:
        mode.autocast = self._outer.pop()
        end_block()


def _cast(rule: Cast, value: Any) -> Any:
    if not isinstance(value, Tensor):
        is_list = isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor)
        return [_cast(rule, item) for item in value] if is_list else value
    own, kind = value._array.dtype, backend_of(value._array).name
    if (half := mode.autocast.get(kind)) is None or CATEGORY[own] != FLOATING or own == FLOAT64:
        return value
    if rule is not Cast.HALF:
        return value.float() if rule is Cast.FLOAT32 or kind != "cpu" else value
    if own == half.numpy_dtype:
        return value
    return value.to(half) if kind in ("cpu", "meta") or own != FLOAT32 else half_copy(value, half)


def call_with_casts(rule: Cast, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` on tensors that are cast by `rule`, with autocast off inside."""
    kept: tuple[Any, ...] = ()
    if rule is Cast.HALF_BUT_BIAS:
        rule, bias = Cast.HALF, args[-1]
        if (
            bias is not None
            and bias._array.dtype == FLOAT32
            and backend_of(bias._array).name == "cuda"
        ):
            args, kept = args[:-1], (bias,)
    positional = [_cast(rule, value) for value in args]
    named = kwargs and {key: _cast(rule, value) for key, value in kwargs.items()}
    outer, mode.autocast = mode.autocast, {}
    try:
        result = function(*positional, *kept, **named)
    finally:
        mode.autocast = outer
    if rule is Cast.HALF:
        bypass_copies(result)
    return result
