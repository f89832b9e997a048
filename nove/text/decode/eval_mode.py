"""Evaluation mode for a model that its owner, or another thread, may be training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from nove.errors import ArgumentError
from nove.nn.module import Module, forward_hooks_of

M = TypeVar("M", bound=Module)


def for_evaluation(model: M, modules: Sequence[Module]) -> M:
    """The model, or if any of its `modules` is training, a twin that shares all but the mode."""
    return _twin(model) if any(module.training for module in modules) else model


def _twin(module: M) -> M:
    if _is_bound_to_itself(module):
        raise ArgumentError(
            f"The model is in training mode, and a {type(module).__name__} of it has a hook or a "
            "replaced forward. Call model.eval() before generating."
        )
    twin = object.__new__(type(module))
    object.__setattr__(twin, "store", module.store)
    for name, value in vars(module).items():
        vars(twin)[name] = _twin(value) if isinstance(value, Module) else value
    vars(twin)["training"] = False
    return twin


def _is_bound_to_itself(module: Module) -> bool:
    """Whether a user's code may count on being given this very object, or on calling it."""
    held = forward_hooks_of(module)
    hooks = (*held.before, *held.after) if held else ()
    owners = (getattr(hook.function, "__module__", None) or "" for hook in hooks)
    return "forward" in vars(module) or not all(owner.startswith("nove.") for owner in owners)
