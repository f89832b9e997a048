"""Hooks around a Module's `forward`, and around its part of the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from nove.autograd.hooks import Hooks
from nove.autograd.modes import mode
from nove.errors import ArgumentError
from nove.nn.backward_hooks import BackwardCall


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
        self.before_backward: Hooks[Callable[..., Any]] = Hooks()
        self.after_backward: Hooks[Callable[..., Any]] = Hooks()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(ForwardHooks()), **state)  # older pickles lack the backward hooks

    def __len__(self) -> int:
        return sum(map(len, vars(self).values()))

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward`, between the hooks."""
        pending, output, backward = iter(self.after), None, None
        try:
            for hook in self.before:
                args, kwargs = _run_before(hook, module, args, kwargs)
            if mode.grad and (self.before_backward.entries or self.after_backward.entries):
                backward = BackwardCall(module, self.before_backward, self.after_backward)
                args = backward.watch_inputs(args)
            output = module.forward(*args, **kwargs)
            for hook in pending:
                output = _run_after(hook, module, args, kwargs, output)
        except Exception:
            for hook in pending:
                if hook.always_call:
                    with suppress(Exception):  # the first error is the one to report
                        _run_after(hook, module, args, kwargs, output)
            raise
        return output if backward is None else backward.watch_output(output)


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
