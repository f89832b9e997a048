"""Primitives whose value and gradients each come from one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nove.autograd import engine
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, parameters_of
from nove.autograd.tensor import Tensor
from nove.autograd.views import View
from nove.backend.dtypes import Array
from nove.backend.table import as_dtype

_alias = View("alias", lambda x: x[...], gradient={"x": lambda g: g})


def fused(
    name: str,
    kernel: Callable[..., Any],
    result: Callable[..., Any],
    backward: Callable[..., Sequence[Array | None]],
    composed: Callable[..., Tensor | Sequence[Tensor]],
    inputs: int,
    saves: tuple[str, ...] = (),
    **options: Any,
) -> Primitive:
    """Declare a primitive, and another for its gradients.

    `backward(*grads, *arguments, *saves)` works on arrays, and gives the gradients of the first
    `inputs` arguments. `composed(*arguments)` computes the differentiable results from simpler ops.
    Under `create_graph` it is differentiated instead, so that the gradients have a history too.
    """
    parameters, count = parameters_of(kernel), options.get("differentiable", 1)
    names = tuple(f"grad_{slot}" for slot in range(count))

    def gradients(*arrays: Any) -> list[Array | None]:
        pairs = zip(backward(*arrays), arrays[count : count + inputs], strict=True)
        return [None if x is None else as_dtype(grad, x.dtype) for grad, x in pairs]

    first_order = Primitive(
        f"{name}_backward",
        gradients,
        lambda *arguments: list(arguments[count : count + inputs]),
        parameters=(*names, *parameters, *saves),
        launch_only=options.get("launch_only", False),
    )

    def gradient(*items: Any) -> Sequence[Tensor | None]:
        if not mode.grad:
            return first_order(*items[:-1])
        return _through(composed, items[count : count + len(parameters)], items[:count], items[-1])

    gradient.parameters = (*first_order.parameters, "needs")  # type: ignore[attr-defined]
    return Primitive(name, kernel, result, gradient, **options)


def _through(
    composed: Callable[..., Tensor | Sequence[Tensor]],
    arguments: Sequence[Any],
    grads: Sequence[Tensor],
    needs: list[bool],
) -> list[Tensor | None]:
    # A node of its own for each input keeps their gradients apart when one depends on another.
    arguments = [_alias(x) if need else x for x, need in zip(arguments, needs, strict=True)]
    results = composed(*arguments)
    pairs = zip([results] if isinstance(results, Tensor) else results, grads, strict=True)
    outputs, seeds = zip(*((out, seed) for out, seed in pairs if out.requires_grad), strict=True)
    chosen = [x for x, need in zip(arguments, needs, strict=True) if need]
    found = iter(engine.grad(outputs, chosen, seeds, create_graph=True, allow_unused=True))
    return [next(found) if need else None for need in needs]
