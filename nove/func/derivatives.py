"""Transforms that give a function's derivatives. Arguments and results may be trees of tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.backend.trees import leaves, with_leaves
from nove.errors import ArgumentError, ShapeError
from nove.func.linearization import Linearization

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | tuple[int, ...]


def _linearized(
    name: str, func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> Linearization:
    """Its one primal is the argument that `argnums` chooses, or a tuple of those."""
    count, several = len(args), isinstance(argnums, tuple)
    places = [
        whole_number(f"{name}: argnums", n, -count, count - 1) % count for n in leaves(argnums)
    ]
    if not places or len(set(places)) < len(places):
        raise ArgumentError(f"{name}: argnums must name some arguments once each, not {argnums}.")

    def of_chosen(chosen: Any) -> Any:
        given = dict(zip(places, chosen if several else [chosen], strict=True))
        return func(*(given.get(place, arg) for place, arg in enumerate(args)), **kwargs)

    chosen = tuple(args[place] for place in places)
    return Linearization(name, of_chosen, (chosen if several else chosen[0],), has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, but the function gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = _linearized("grad", func, argnums, has_aux, args, kwargs)
        if not isinstance(value := call.output, Tensor) or value.ndim:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else "several"
            raise ShapeError(
                f"grad needs a function that returns one 0-d tensor, not {found}. Reduce it, or "
                "use jacrev or has_aux=True."
            )
        value = call.released(value)
        (grads,) = with_leaves(call.primals, call.pull([value.new_ones(())], retain=False))
        return call.released(grads), (value, *call.aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `func`, a 0-d tensor, for the arguments `argnums`.

    With `has_aux`, `func` returns `(value, aux)` and the result is `(gradient, aux)`. No `.grad`
    changes. For example, `grad(grad(nove.sin))(x)` is `-x.sin()`.
    """
    both = grad_and_value(func, argnums, has_aux)

    @wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        grads, value = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return differentiated


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, a function from a vector like it to each primal's gradient, and any aux."""
    call = Linearization("vjp", func, primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        grads = call.pull(call.vectors(cotangents, call.output), retain_graph)
        grads = [each.detach() for each in grads] if create_graph is False else call.released(grads)
        return with_leaves(primals, grads)

    return call.released(call.output), pull, *call.aux


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, its derivative along `tangents`, and any aux. Both arguments are tuples."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise ArgumentError("jvp needs primals and tangents in tuples, as in jvp(f, (x,), (v,)).")
    call = Linearization("jvp", func, primals, has_aux, strict=strict)
    derivative = with_leaves(call.output, call.push(call.vectors(tangents, primals)))
    return *call.released((call.output, derivative)), *call.aux


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and a function that gives its `jvp` for any tangents without calling it."""
    call = Linearization("linearize", func, primals)

    def push(*tangents: Any) -> Any:
        return with_leaves(call.output, call.released(call.push(call.vectors(tangents, primals))))

    return call.released(call.output), push


def _jacobian(name: str, func: Function, argnums: Argnums, has_aux: bool) -> Function:
    @wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = _linearized(name, func, argnums, has_aux, args, kwargs)
        rows = [row for (row,) in call.jacobian(forward=name == "jacfwd")]
        jacobian = with_leaves(call.output, rows)
        return (jacobian, *call.aux) if has_aux else jacobian

    return differentiated


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian, of shape `output.shape + input.shape`, row by row."""
    if chunk_size is not None:
        whole_number("jacrev: chunk_size", chunk_size, 1)
    return _jacobian("jacrev", func, argnums, has_aux)


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """`jacrev` column by column, which is quicker if there are fewer inputs than outputs."""
    if randomness not in ("error", "same"):
        raise ArgumentError('jacfwd calls its function once, so randomness is "error" or "same".')
    return _jacobian("jacfwd", func, argnums, has_aux)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the Jacobian of the Jacobian."""
    return jacrev(jacrev(func, argnums), argnums)
