"""The functions of `nove.compiler`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from nove.autograd.modes import mode
from nove.compiler.function import ALL, CompiledFunction
from nove.compiler.module import CompiledModule, function_of
from nove.errors import DTypeError
from nove.nn.module import Module
from nove.nn.wrapper import Wrapper, around, rewrap

F = TypeVar("F", bound=Callable[..., Any])


@overload
def compile(model: F, *, fullgraph: bool = False, **hints: Any) -> F: ...
@overload
def compile(model: None = None, *, fullgraph: bool = False, **hints: Any) -> Callable[[F], F]: ...
def compile(  # type: ignore[misc]
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
) -> Any:
    """A Module or a function that does the same, but traces its calls and replays them fused.

    The function may call `backward`, clip and step an optimizer. A call that cannot be replayed
    runs eagerly, and `explain` says why; with `fullgraph` it then raises `CompileError`.
    `disable` gives `model` back, and the other arguments are hints.

    >>> @nove.compile(fullgraph=True)
    ... def affine(x):
    ...     return 2 * x + 1
    >>> [affine(nove.tensor([n])).item() for n in (0.0, 1.0, 2.0)]  # the last is a replay
    [1.0, 3.0, 5.0]
    """
    if model is None:
        return partial(compile, fullgraph=fullgraph, name=name, disable=disable)
    if not callable(model):
        raise DTypeError(f"compile takes a Module or a function, not {type(model).__name__}.")
    if disable:
        return model
    if isinstance(model, CompiledModule):
        return compile(model.module, fullgraph=fullgraph)
    if isinstance(model, Wrapper):  # its own work, such as talking to other ranks, stays outside
        return around(model, compile(model.module, fullgraph=fullgraph))
    if isinstance(model, Module):
        return rewrap(CompiledModule, model, fullgraph)
    return CompiledFunction(model, fullgraph, name or "")


def explain(compiled: Callable[..., Any]) -> str:
    """What a result of `compile` has captured and fused so far, and which lines stopped it."""
    if (function := function_of(compiled)) is None:
        raise DTypeError(f"explain takes what nove.compile has returned, not {compiled!r:.80}.")
    return function.explain()


def is_compiling() -> bool:
    """Whether this code is running within a call of a compiled function."""
    return mode.tracer is not None


def disable(fn: F | None = None, recursive: bool = True, *, reason: str | None = None) -> F:
    """Decorator: a compiled function that calls this one runs eagerly.

    A Module or a class is changed in place, and given back.
    """
    if fn is None:
        return cast(F, partial(disable, reason=reason))
    if isinstance(fn, Module):
        fn.register_forward_pre_hook(partial(_stop, reason))
        return fn
    if isinstance(fn, type):
        cast(Any, fn).__call__ = disable(fn.__call__, reason=reason)
        return fn

    @wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        _stop(reason)
        return fn(*args, **kwargs)

    return cast(F, call)


def _stop(reason: str | None, *_: Any) -> None:
    if mode.tracer is not None:
        mode.tracer.stop(reason or "it calls a function under nove.compiler.disable")


def reset() -> None:
    """Make all compiled functions forget their traces."""
    for function in [*ALL]:
        function.reset()
