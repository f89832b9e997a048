"""The kernel table: each heavy operation's portable definition and its tuned stand-ins."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from nove.backend.contract import Contract
from nove.backend.devices import backend_of
from nove.backend.dtypes import FLOAT32, LOW_PRECISION, Array, NumpyDType, upcast_array
from nove.backend.recorder import recorder
from nove.errors import ArgumentError

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
K = TypeVar("K", bound="Kernel[..., Any]")

KERNELS: dict[str, Kernel[..., Any]] = {}

WORTH_A_TASK = 1 << 12
"""The least work, counted in additions, that NumPy does not finish before a task has begun."""


with np.errstate(all="ignore"):
    QUIET = copy_context()
"""`QUIET.copy().run(f)` calls `f` with NumPy's warnings off, much sooner than `errstate` does."""


def tuned_enabled() -> bool:
    """Whether `NOVE_KERNELS` allows stand-ins."""
    choice = os.environ.get("NOVE_KERNELS") or "tuned"
    if choice not in ("tuned", "portable"):
        raise ArgumentError(f'NOVE_KERNELS must be "tuned" or "portable", not "{choice}".')
    return choice == "tuned"


class Kernel(Generic[P, R]):
    """A function of arrays that runs as its device's stand-in if it can, else as defined.

    Arguments are positional. The first is an array, or a list of them, and picks the device. The
    stand-ins for `nove/kernels/<family>.py` are in the module of the same name in the device's
    tuned package, imported on first use. One that cannot take its arguments returns
    `NotImplemented`. Results are new arrays in any memory order, never views of an argument.

    A call is the one way into native code: a stand-in sees only what has passed the `contract`.
    """

    def __init__(self, portable: Callable[P, R], upcasts: bool, family: str = "") -> None:
        self.name = portable.__name__
        self.family = family or portable.__module__.rpartition(".")[2]
        self.portable: Callable[..., R] = np.errstate(all="ignore")(portable)
        self.upcasts, self.tuned_from, self._definition = upcasts, 0, portable
        self.contract: Contract | None = None
        self.stand_ins: dict[str, Callable[..., Any]] = {}
        self._of_any_dtype: tuple[Callable[..., Any], ...] = ()
        self._chosen: dict[type, Callable[..., Any] | None] = {}
        self.__doc__ = portable.__doc__
        KERNELS[self.name] = self

    def stand_in(self, device_type: str, any_dtype: bool = False) -> Callable[[F], F]:
        """Decorator: offer a function in this kernel's place on one type of device.

        With `any_dtype` it is also offered the dtypes that the contract keeps from stand-ins.
        """
        if self.contract is None:
            raise TypeError(f"{self.name} needs @expects before it can have a stand-in.")

        def register(function: F) -> F:
            self.stand_ins[device_type] = function
            self._of_any_dtype += (function,) * any_dtype
            return function

        return register

    def _choose(self, array: Array) -> Callable[..., Any] | None:
        backend = backend_of(array)
        package = backend.tuned_package() if tuned_enabled() else None
        if package and find_spec(f"{package}.{self.family}"):
            import_module(f"{package}.{self.family}")
        chosen = self._chosen[type(array)] = self.stand_ins.get(backend.name) if package else None
        return chosen

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        first: Array = args[0]
        if type(first) is list:
            first = first[0]
        if first.size < self.tuned_from and type(first) is np.ndarray and not recorder.any_size:
            return QUIET.copy().run(self._definition, *args, **kwargs)
        tuned = self._chosen[type(first)] if type(first) in self._chosen else self._choose(first)
        fits = self.contract is not None and self.contract.check(args)
        if tuned is not None and (fits or tuned in self._of_any_dtype):
            result = tuned(*args)
            if result is not NotImplemented:
                return result
        if first.dtype in LOW_PRECISION and self.upcasts:
            return self._in_float32(first, args)
        return QUIET.copy().run(self._definition, *args, **kwargs)

    def _in_float32(self, first: Array, args: tuple[Any, ...]) -> Any:
        """Compute in float32 and round the first result. The others, statistics, stay float32."""
        call: Callable[..., Any] = self
        low = [type(arg) is type(first) and arg.dtype in LOW_PRECISION for arg in args]
        result = call(*(cast(x, FLOAT32) if n else x for x, n in zip(args, low, strict=True)))
        main, *others = result if isinstance(result, tuple) else (result,)
        main = None if main is None else cast(main[...], first.dtype)
        return (main, *others) if others else main


def kernel(portable: Callable[P, R]) -> Kernel[P, R]:
    """Decorator: enter a function in the table. It is given low-precision floats in float32."""
    return Kernel(portable, upcasts=True)


def exact_kernel(portable: Callable[P, R]) -> Kernel[P, R]:
    """Decorator: enter a function that takes every dtype as it is, to copy or update it."""
    return Kernel(portable, upcasts=False)


def expects(
    *,
    where: Callable[..., bool] | None = None,
    writes: Sequence[str] = (),
    indices: Callable[..., None] | None = None,
    tuned_from: int = 0,
    **patterns: str,
) -> Callable[[K], K]:
    """Decorator: give a kernel its `Contract`, with a pattern for each array.

    A NumPy array of fewer than `tuned_from` elements goes straight to the definition of an
    `exact_kernel`, so it waits for no compiler and no check.
    """

    def declare(kernel: K) -> K:
        kernel.contract = Contract(kernel.portable, patterns, where, writes, indices)
        kernel.tuned_from = tuned_from
        return kernel

    return declare


@expects(x="any", tuned_from=WORTH_A_TASK)
@partial(Kernel, upcasts=False, family="casts")
def cast(x: Array, dtype: NumpyDType) -> Array:
    """A copy in another dtype. It is defined here because the table itself upcasts with it."""
    return (upcast_array(x) if dtype in LOW_PRECISION else x).astype(dtype)


def as_dtype(x: Array | None, dtype: NumpyDType) -> Array:
    """The array itself if it has this dtype or is None, else a copy that has."""
    return x if x is None or x.dtype == dtype else cast(x, dtype)
