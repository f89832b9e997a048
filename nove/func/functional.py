"""Derivatives of a function at given inputs. Their public path is `nove.autograd.functional`.

`inputs` is a tensor or a tuple of them, and so is the function's result. Results have a history
only with `create_graph`. `strict` raises where a result does not depend on an input.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from nove.autograd.tensor import Tensor
from nove.backend.trees import leaves, with_leaves
from nove.errors import ArgumentError, ShapeError
from nove.func.linearization import Linearization
from nove.ops.creation import ones_like

Function: TypeAlias = Callable[..., Any]


def _linearized(
    name: str, func: Function, inputs: Any, create_graph: bool, strict: bool, has_aux: bool = False
) -> Linearization:
    primals = inputs if isinstance(inputs, tuple) else (inputs,)
    return Linearization(name, func, primals, has_aux, create_graph, strict)


def _vectors(call: Linearization, v: Any, like: list[Tensor]) -> list[Tensor]:
    if v is not None:
        return call.vectors(leaves(v), like)
    if len(like) != 1 or like[0].numel() != 1:
        raise ArgumentError(f"{call.name} needs v, unless that would be a single number.")
    return [ones_like(like[0])]


def _with_gradient(name: str, func: Function, inputs: Any, strict: bool) -> Function:
    """A function that gives the gradient of `func`, in the form of `inputs`, and its value."""

    def both(*primals: Any) -> tuple[Any, Tensor]:
        call = Linearization(name, func, primals, strict=strict)
        if not isinstance(value := call.output, Tensor) or value.numel() != 1:
            raise ShapeError(f"{name} needs a function that returns one tensor of one element.")
        return with_leaves(inputs, call.pull([ones_like(value)])), value

    return both


def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's result, and `v` times its Jacobian."""
    call = _linearized("vjp", func, inputs, create_graph, strict)
    product = call.pull(_vectors(call, v, call.outputs))
    return call.released((call.output, with_leaves(inputs, product)))


def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's result, and its Jacobian times `v`."""
    call = _linearized("jvp", func, inputs, create_graph, strict)
    product = call.push(_vectors(call, v, call.inputs))
    return call.released((call.output, with_leaves(call.output, product)))


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian, of shape `output.shape + input.shape`. For tuples it is `[output][input]`.

    It takes a pass for each element of the result, or with "forward-mode" of the inputs.
    """
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ArgumentError(f'The strategy is "forward-mode" or "reverse-mode", not {strategy!r}.')
    call = _linearized("jacobian", func, inputs, create_graph, strict)
    rows = call.jacobian(forward=strategy == "forward-mode")
    return with_leaves(call.output, [row if isinstance(inputs, tuple) else row[0] for row in rows])


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a function that returns one number."""
    both = _with_gradient("hessian", func, inputs, strict)
    options = create_graph, strict, vectorize, outer_jacobian_strategy
    return jacobian(lambda *primals: both(*primals)[0], inputs, *options)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's value, and `v` times its Hessian."""
    both = _with_gradient("vhp", func, inputs, strict)
    call = _linearized("vhp", both, inputs, create_graph, strict, has_aux=True)
    product = call.pull(_vectors(call, v, call.outputs))
    return call.aux[0], call.released(with_leaves(inputs, product))


def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's value, and its Hessian times `v`. If that is symmetric, `vhp` is quicker."""
    both = _with_gradient("hvp", func, inputs, strict)
    call = _linearized("hvp", both, inputs, create_graph, strict, has_aux=True)
    product = call.push(_vectors(call, v, call.inputs))
    return call.aux[0], call.released(with_leaves(inputs, product))
