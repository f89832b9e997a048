"""Making a user's own `step` a single moment for snapshots and saves."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

from nove.autograd.tensor import Tensor, array_to_write, stamp_of
from nove.backend.lock import updating


def guarded(step: Callable[..., Any]) -> Callable[..., Any]:
    """An optimizer's `step` method, run inside `updating` of the optimizer's parameters."""

    @wraps(step)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        params = [param for group in self.param_groups for param in group["params"]]
        with ExitStack() as held:
            held.enter_context(updating(params))
            if args and callable(args[0]):
                args = (_letting_go(args[0], held, params), *args[1:])
            elif callable(kwargs.get("closure")):
                kwargs["closure"] = _letting_go(kwargs["closure"], held, params)
            result = step(self, *args, **kwargs)
            # Writes through `.data` leave no trace. They cannot be counted beforehand, because a
            # second-order method differentiates through the parameters within its step.
            for param in params:
                if param.grad is not None:
                    array_to_write(param)
            return result

    return call


def _letting_go(
    closure: Callable[..., Any], held: ExitStack, params: list[Tensor]
) -> Callable[..., Any]:
    """The closure, run with the lock released unless the step may already have begun to write."""
    untouched = list(map(stamp_of, params))

    def call(*args: Any, **kwargs: Any) -> Any:
        if list(map(stamp_of, params)) != untouched:
            return closure(*args, **kwargs)
        held.close()
        try:
            return closure(*args, **kwargs)
        finally:
            held.enter_context(updating(params))

    return call
