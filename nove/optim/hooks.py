"""Hooks around an optimizer's `step`, `state_dict` and `load_state_dict`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeAlias

from nove.autograd.hooks import Hooks, RemovableHandle, global_hooks
from nove.errors import ArgumentError

Hook: TypeAlias = Callable[..., Any]

_BEFORE_ANY_STEP: Hooks[Hook] = global_hooks()
_AFTER_ANY_STEP: Hooks[Hook] = global_hooks()
_stepping: ContextVar[tuple[int, ...]] = ContextVar("stepping", default=())
"""The optimizers whose hooks have begun, so that `super().step()` does not run them again."""


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_step_pre_hook` for all optimizers. It runs before an optimizer's own."""
    return _BEFORE_ANY_STEP.add(hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`register_step_post_hook` for all optimizers. It runs after an optimizer's own."""
    return _AFTER_ANY_STEP.add(hook)


class OptimizerHooks:
    """The hooks of one optimizer, which has none of these until it registers one."""

    def __init__(self) -> None:
        self.before_step: Hooks[Hook] = Hooks()
        self.after_step: Hooks[Hook] = Hooks()
        self.before_save: Hooks[Hook] = Hooks()
        self.after_save: Hooks[Hook] = Hooks()
        self.before_load: Hooks[Hook] = Hooks()
        self.after_load: Hooks[Hook] = Hooks()


NO_HOOKS = OptimizerHooks()


def hooked_step(step: Callable[..., Any]) -> Callable[..., Any]:
    """A class's `step`, between the hooks."""
    before_any, after_any = _BEFORE_ANY_STEP.entries, _AFTER_ANY_STEP.entries

    @wraps(step)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        own = self._optimizer_hooks
        if (own is NO_HOOKS and not before_any and not after_any) or id(self) in _stepping.get():
            return step(self, *args, **kwargs)
        args, token = (self, *args), _stepping.set((*_stepping.get(), id(self)))
        try:
            for hook in *_BEFORE_ANY_STEP, *own.before_step:
                if (given := hook(self, args, kwargs)) is not None:
                    if not (isinstance(given, tuple) and len(given) == 2):
                        raise ArgumentError("A step pre-hook must return None or (args, kwargs).")
                    args, kwargs = given
            result = step(*args, **kwargs)
            for hook in *own.after_step, *_AFTER_ANY_STEP:
                hook(self, args, kwargs)
            return result
        finally:
            _stepping.reset(token)

    return call


def edited(hooks: Hooks[Hook], optimizer: object, state_dict: Any) -> Any:
    """A state_dict after hooks that may each change it or return another."""
    for hook in hooks:
        if (result := hook(optimizer, state_dict)) is not None:
            state_dict = result
    return state_dict
