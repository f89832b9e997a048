"""Hooks around a Module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from nove.autograd.hooks import Hooks
from nove.errors import ArgumentError


class ForwardHook(NamedTuple):
    """A hook, and how it asked to be called."""

    function: Callable[..., Any]
    with_kwargs: bool
    always_call: bool = False


class ForwardHooks:
    """The hooks of one Module, which has none of these until it registers one."""

    def __init__(self) -> None:
        self.before: Hooks[ForwardHook] = Hooks()
        self.after: Hooks[ForwardHook] = Hooks()

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward`, between the hooks."""
        pending, output = iter(self.after), None
        try:
            for hook in self.before:
                args, kwargs = _run_before(hook, module, args, kwargs)
            output = module.forward(*args, **kwargs)
            for hook in pending:
                output = _run_after(hook, module, args, kwargs, output)
        except Exception:
            for hook in pending:
                if hook.always_call:
                    with suppress(Exception):  # the first error is the one to report
                        _run_after(hook, module, args, kwargs, output)
            raise
        return output


def _run_before(
    hook: ForwardHook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []))
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not (isinstance(result, tuple) and len(result) == 2):
        raise ArgumentError("A forward pre-hook with_kwargs must return None or (args, kwargs).")
    return result


def _run_after(
    hook: ForwardHook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
) -> Any:
    result = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
    return output if result is None else result
