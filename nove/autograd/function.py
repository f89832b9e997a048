"""`Function`: an op whose forward and backward the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from nove.autograd.graph import OpNode, Saved, edge_to, record, tracks
from nove.autograd.modes import GradMode
from nove.autograd.observers import observe_forward
from nove.autograd.tensor import Storage, Tensor
from nove.autograd.views import check_writable, rewrite_history
from nove.backend.dtypes import is_inexact
from nove.errors import AutogradError


class FunctionCtx:
    """What `forward` hands to `backward`. It takes any attribute; tensors go in by saving."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which raises if one has been changed meanwhile."""
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return tuple(self._saved)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changes in place and returns."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare results that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None and not zeros for a result that was not used."""
        self._materialize = value


class _FunctionNode(OpNode):
    __slots__ = ()
    returns_new_gradients = False


class _SparingFunctionNode(_FunctionNode):
    __slots__ = ()
    makes_zeros = False


class Function:
    """Subclass it with static `forward(ctx, *args)` and `backward(ctx, *grads)`; call `apply`.

    `backward` returns one gradient, or None, for each argument. If it is written with tensor ops
    it can be differentiated again. A subclass may instead define `forward(*args)` together with
    `setup_context(ctx, inputs, output)`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the results. No history is recorded in here."""
        raise NotImplementedError("A Function must define forward.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fill in `ctx`, for a `forward` that does not take it."""

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Compute the arguments' gradients from those of the results."""
        raise NotImplementedError("This Function defines no backward.")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward` and record it."""
        return observe_forward(cls.__name__, cls._apply, *args)

    @classmethod
    def _apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        with GradMode(False):
            if cls.setup_context is Function.setup_context:
                output = cls.forward(ctx, *args)
            else:
                output = cls.forward(*args)
                cls.setup_context(ctx, args, output)
        if not tracks(*args):
            return output
        results = _record(cls, ctx, args, output if isinstance(output, tuple) else (output,))
        return tuple(results) if isinstance(output, tuple) else results[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` that is not made of tensor ops. A second derivative then raises."""

    class Once(Function):
        @staticmethod
        def forward(_: Any, ctx: FunctionCtx, count: int, *tensors: Any) -> Any:
            return backward(ctx, *tensors[:count])

        @staticmethod
        def backward(ctx: Any, *grad_outputs: Any) -> Any:
            raise AutogradError("A once_differentiable backward cannot be differentiated.")

    return wraps(backward)(lambda ctx, *grads: Once.apply(ctx, len(grads), *grads, *ctx._saved))


def _position(tensor: object, among: Sequence[object]) -> int | None:
    return next((position for position, item in enumerate(among) if item is tensor), None)


def _record(
    function: type[Function], ctx: FunctionCtx, args: Sequence[Any], outputs: Sequence[Any]
) -> list[Any]:
    """Give the tensors among `outputs` a history."""
    name, count = function.__name__, len(outputs)
    places = [place for place, output in enumerate(outputs) if isinstance(output, Tensor)]
    shapes = [x.shape if isinstance(x, Tensor) else None for x in args]
    edges = {place: edge for place, x in enumerate(args) if (edge := edge_to(x))}
    tracked = list(edges)

    def backward(grads: Any, _: Sequence[bool], saved: list[Any]) -> list[Tensor | None]:
        by_place = dict(zip(places, grads, strict=True))
        ctx._saved = saved
        try:
            found = function.backward(ctx, *map(by_place.get, range(count)))
        finally:
            ctx._saved = ()
        found = _checked(name, found if isinstance(found, (tuple, list)) else (found,), shapes)
        return [found[place] for place in tracked]

    tensors = [outputs[place] for place in places]
    histories = [output.detach() for output in tensors]
    saved: list[Any] = []
    kind = _FunctionNode if ctx._materialize else _SparingFunctionNode
    record(name, list(edges.values()), backward, histories, saved, kind)
    results, slots = list(outputs), {}
    for slot, (place, output, history) in enumerate(zip(places, tensors, histories, strict=True)):
        if not is_inexact(output._array.dtype) or _position(output, ctx._constant) is not None:
            results[place] = output.detach()
            continue
        results[place], dirty = history, _position(output, ctx._dirty) is not None
        if dirty:
            check_writable(name, output, *args)
            rewrite_history(output, history)
            results[place] = output
        elif any(isinstance(x, Tensor) and x._storage is output._storage for x in args):
            # Were it an alias, a write to either would leave the other's history wrong.
            history._array, history._storage = output.detach().clone()._array, Storage()
        if dirty or _position(output, args) is None:
            slots[id(output)] = slot
    saved += [Saved(x, slots.get(id(x))) if isinstance(x, Tensor) else x for x in ctx._saved]
    ctx._saved = ctx._dirty = ctx._constant = ()
    return results


def _checked(
    name: str, grads: Sequence[Any], shapes: Sequence[tuple[int, ...] | None]
) -> Sequence[Tensor | None]:
    if len(grads) < len(shapes) or any(grad is not None for grad in grads[len(shapes) :]):
        raise AutogradError(
            f"{name}.backward returned {len(grads)} gradients for {len(shapes)} arguments."
        )
    for position, (grad, shape) in enumerate(zip(grads, shapes, strict=False)):
        if grad is None:
            continue
        if shape is None or not isinstance(grad, Tensor):
            raise AutogradError(
                f"{name}.backward must return {'None' if shape is None else 'a Tensor or None'} "
                f"for argument {position}, not {type(grad).__name__}."
            )
        pairs = zip(reversed(shape), reversed(grad.shape), strict=False)
        if grad.ndim < len(shape) or any(size not in (1, given) for size, given in pairs):
            raise AutogradError(
                f"{name}.backward returned shape {tuple(grad.shape)} for argument {position}, "
                f"which has shape {tuple(shape)}."
            )
    return grads
