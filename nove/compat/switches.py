"""The small calls of a script's preamble. `SPELLINGS` in `paths.py` gives them PyTorch's names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import nove.cuda
from nove.backend.devices import DeviceLike, device
from nove.ops.random import get_rng_state, set_rng_state

Device = DeviceLike | int
Number = bool | int | float
nothing = None


def hint(*args: Any, **kwargs: Any) -> None:
    """Do nothing: this tunes a part of PyTorch that nove does not have, and changes no result."""


@contextmanager
def block(*args: Any, **kwargs: Any) -> Iterator[None]:
    """A `with` block or a decorator that only labels or tunes the code in it."""
    yield


def never(*args: Any, **kwargs: Any) -> bool:
    """False: nove has no such device or mode."""
    return False


def no_devices() -> int:
    """0: nove has no such device."""
    return 0


def unchanged(fn: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Give the function, class or module back. As a decorator it may also take options."""
    return unchanged if fn is None else fn


def check(condition: object, message: str | Callable[[], str] = "") -> None:
    """Raise an `AssertionError` unless `condition` holds."""
    if not condition:
        raise AssertionError(message() if callable(message) else message)


def current_accelerator(check_available: bool = False) -> device | None:
    """`device("cuda")` if there is a GPU, and else None."""
    return device("cuda") if nove.cuda.is_available() else None


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True, **hints: Any) -> Iterator[None]:
    """Put the random stream back where it was after a block."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


def set_default_tensor_type(t: Any) -> None:
    """Set the default dtype and device from a type such as `DoubleTensor`, or from its name."""
    sample = nove.zeros(0, device="cpu").type(t)
    nove.set_default_dtype(sample.dtype)
    nove.set_default_device(None if sample.is_cpu else sample.device)


def _settings(name: str, **defaults: object) -> ModuleType:
    vars(module := ModuleType(f"nove.{name}")).update(defaults)
    return module


dynamo_config = _settings("_dynamo.config", suppress_errors=False, cache_size_limit=8)
inductor_config = _settings("_inductor.config", triton=SimpleNamespace(), cpp=SimpleNamespace())
