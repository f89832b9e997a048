"""Evaluation mode for a model that its owner, or another thread, may be training."""

from __future__ import annotations

from typing import TypeVar

from nove.errors import ArgumentError
from nove.nn.module import Module
from nove.nn.parametrize import is_plain

M = TypeVar("M", bound=Module)


def for_evaluation(model: M) -> M:
    """The model, or if any of its modules is training, a copy that shares all but the mode."""
    return _eval_copy(model) if any(module.training for module in model.modules()) else model


def _eval_copy(module: M) -> M:
    # A user's code may count on being given this very object, or on calling it.
    if not is_plain(module):
        raise ArgumentError(
            f"The model is in training mode, and a {type(module).__name__} of it has a hook or a "
            "replaced forward. Call model.eval() before generating."
        )
    copy = object.__new__(type(module))
    object.__setattr__(copy, "store", module.store)
    for name, value in vars(module).items():
        vars(copy)[name] = _eval_copy(value) if isinstance(value, Module) else value
    vars(copy)["training"] = False
    return copy
