"""How ops behave in this thread: above all, whether they record history."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack
from functools import wraps
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

if TYPE_CHECKING:
    from nove.autograd.graph import Saved
    from nove.autograd.node import Endings
    from nove.autograd.observers import Observer
    from nove.autograd.primitive import Tracer
    from nove.autograd.tensor import Tensor
    from nove.backend.dtypes import dtype

F = TypeVar("F", bound=Callable[..., Any])


class _Mode(threading.local):
    grad = True
    autocast: Mapping[str, dtype] = MappingProxyType({})
    observers: tuple[Observer, ...] = ()
    tracer: Tracer | None = None
    on_save: Callable[[Saved], None] | None = None
    on_write: tuple[Callable[[Tensor], None], ...] = ()  # called before each in-place write
    undo: ExitStack | None = None  # in a recomputation: how to put replaced buffers back
    substitutes: Mapping[int, dict[str, Any]] = MappingProxyType({})  # by the id of their store
    endings: Endings | None = None  # of the outermost `backward` under way

    def __init__(self) -> None:
        self.outer: list[bool] = []


mode = _Mode()


def is_grad_enabled() -> bool:
    """Whether ops in this thread record history."""
    return mode.grad


class GradMode:
    """A setting for a `with` block, or for each call of a decorated function or generator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        mode.outer.append(mode.grad)
        mode.grad = self._enabled

    def __exit__(self, *exception: object) -> None:
        mode.grad = mode.outer.pop()

    def __call__(self, function: F) -> F:
        setting = GradMode(self._enabled)

        def call(*args: Any, **kwargs: Any) -> Any:
            with setting:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The setting holds only while the generator runs, not while its caller does.
            generator = function(*args, **kwargs)
            resume, argument = generator.send, None
            while True:
                try:
                    with setting:
                        item = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, argument = generator.send, (yield item)
                except BaseException as error:
                    resume, argument = generator.throw, error

        return cast(F, wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: F | None = None, /) -> GradMode | F:
    """Record no history in a `with` block or a decorated function."""
    return GradMode(False) if function is None else GradMode(False)(function)


@overload
def enable_grad() -> GradMode: ...
@overload
def enable_grad(function: F, /) -> F: ...
def enable_grad(function: F | None = None, /) -> GradMode | F:
    """Record history again, inside `no_grad`."""
    return GradMode(True) if function is None else GradMode(True)(function)


@overload
def inference_mode(mode: bool = True) -> GradMode: ...
@overload
def inference_mode(mode: F) -> F: ...
def inference_mode(mode: bool | F = True) -> GradMode | F:
    """The same as `no_grad`."""
    return GradMode(False)(mode) if callable(mode) else GradMode(not mode)


class set_grad_enabled(GradMode):
    """Switch recording on or off now; in a `with` block or as a decorator, only there."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._before = is_grad_enabled()
        _switch(self._enabled)

    def __enter__(self) -> None:
        _switch(self._before)
        super().__enter__()

    def __call__(self, function: F) -> F:
        _switch(self._before)
        return super().__call__(function)


def _switch(enabled: bool) -> None:
    mode.grad = enabled
