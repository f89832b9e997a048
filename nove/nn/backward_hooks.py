"""Showing a Module's backward hooks the gradients of its outputs and of its inputs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from nove.autograd.function import Function
from nove.autograd.tensor import Tensor
from nove.errors import AutogradError

Grads: TypeAlias = tuple[Tensor | None, ...]
Hook: TypeAlias = Callable[..., Any]


class BackwardHook(Function):
    """Copies of tensors, whose gradients all pass through one function together."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Grads], Grads], zeros: bool, *tensors: Tensor) -> Any:
        ctx.function = function
        ctx.set_materialize_grads(zeros)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Grads:
        return None, None, *ctx.function(grads)


def _watched(
    values: tuple[Any, ...], function: Callable[[Grads], Grads], zeros: bool
) -> tuple[Any, ...]:
    """`values`, whose gradients go through `function`.

    One without a gradient has None there, or with `zeros`, if it is a tensor, zeros.
    """
    places = [at for at, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    constants = [
        x if zeros and isinstance(x, Tensor) and not x.requires_grad else None for x in values
    ]

    def spread(items: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        by_place = dict(zip(places, items, strict=True))
        return [by_place.get(at, other) for at, other in enumerate(others)]

    def passed(grads: Grads) -> Grads:
        others = [None if x is None else x.new_zeros(x.shape) for x in constants]
        found = function(tuple(spread(grads, others)))
        return tuple(found[at] for at in places)

    if not places:
        return values
    copies = BackwardHook.apply(passed, zeros, *(values[at] for at in places))
    return getattr(values, "_make", type(values))(spread(copies, values))


class BackwardCall:
    """The backward hooks of one call of a module, as they were when it was called."""

    def __init__(self, module: object, before: Iterable[Hook], after: Iterable[Hook]) -> None:
        self._module, self._before, self._after = module, list(before), list(after)
        self._grad_output: Grads | None = None
        self._no_grad_input: Grads | None = None  # set if no input needs a gradient

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments to give `forward`."""
        watched = _watched(args, self._at_inputs, zeros=True)
        self._no_grad_input = (None,) * len(args) if watched is args else None
        return watched

    def watch_output(self, output: Any) -> Any:
        """The output to return."""
        if isinstance(output, tuple):
            return _watched(output, self._at_outputs, zeros=False)
        if not isinstance(output, Tensor):
            kind = type(output).__name__
            message = f"Backward hooks need a Tensor or a tuple as the output, not {kind}."
            warnings.warn(f"{message} They will not be called.", stacklevel=4)
        return _watched((output,), self._at_outputs, zeros=False)[0]

    def _at_outputs(self, grads: Grads) -> Grads:
        self._grad_output = grads = self._run(self._before, grads)
        if self._no_grad_input is not None:
            self._at_inputs(self._no_grad_input)
        return grads

    def _at_inputs(self, grads: Grads) -> Grads:
        grad_output, self._grad_output = self._grad_output, None
        return grads if grad_output is None else self._run(self._after, grads, grad_output)

    def _run(self, hooks: list[Hook], grads: Grads, *others: Grads) -> Grads:
        for hook in hooks:
            if (result := hook(self._module, grads, *others)) is None:
                continue
            if not isinstance(result, tuple | list) or len(result) != len(grads):
                raise AutogradError(
                    f"A backward hook must return None or a tuple of {len(grads)} gradients."
                )
            grads = tuple(result)
        return grads
