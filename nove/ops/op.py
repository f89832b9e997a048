"""`op`: what makes a composition of primitives a public function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import intercept
from nove.autograd.tensor import Tensor, shape_of, tensors_in
from nove.autograd.views import apply_in_place
from nove.backend.trees import like
from nove.errors import ArgumentError, AutogradError, DeviceError, DTypeError, NoveError, ShapeError

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

Method: TypeAlias = "Callable[..., Tensor]"
"""A method that a call makes needs this annotation, or type checkers meet it too early."""

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def op(function: F, autocast: Cast | None = None) -> F:
    """Decorator for a public op.

    Observers see it as one call. It takes `axis`, `keepdims` and `out` as PyTorch does, and
    restates an array library's complaint in terms of the op and its tensors.
    """
    name = function.__name__

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and ("axis" in kwargs or "keepdims" in kwargs or "out" in kwargs):
            kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
            if (out := kwargs.pop("out", None)) is not None:
                return _written_to(name, out, call(*args, **kwargs))
        try:
            if mode.observers or (autocast is not None and mode.autocast):
                return intercept(name, autocast, function, *args, **kwargs)
            return function(*args, **kwargs)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            clearer = _restate(name, error, [*args, *kwargs.values()])
            if clearer is None:
                raise
            raise clearer from error

    return cast(F, call)


def _written_to(name: str, out: Any, result: Any) -> Any:
    """`out=`: store each result in its tensor. One with no elements takes the result's shape."""
    targets, values = list(tensors_in([out])), list(tensors_in([result]))
    if not values or len(targets) != len(values):
        raise ArgumentError(f"{name}: out needs a tensor for each of its {len(values)} results.")
    if mode.grad and any(tensor.requires_grad for tensor in (*targets, *values)):
        raise AutogradError(f"{name}: out= records no gradient. Leave it out, or use no_grad().")
    for target, value in zip(targets, values, strict=True):
        if target.device != value.device:
            raise DeviceError(f"{name}: out is on {target.device}, and not on {value.device}.")
        if not target.numel():
            target.resize_(value.shape)
        apply_in_place(name, lambda _, stored: stored, target, value)
    return out if isinstance(result, Tensor) else like(result, targets)


def op_in(autocast: Cast) -> Callable[[F], F]:
    """`op` for a composition that autocast treats as a whole, by one rule."""
    return partial(op, autocast=autocast)


def in_dims(
    function: Callable[Concatenate[int, P], R], name: str, doc: str
) -> tuple[Callable[P, R], ...]:
    """The ops `<name>1d`, `2d` and `3d`: `function` with that number as its first argument.

    In `doc`, `{size}` stands for the names of that many spatial dimensions.
    """
    ops = []
    for dims, size in enumerate(["L", "H, W", "D, H, W"], 1):
        fixed: Any = partial(function, dims)
        fixed.__name__ = fixed.__qualname__ = f"{name}{dims}d"
        fixed.__module__, fixed.__doc__ = function.__module__, doc.format(size=size)
        ops.append(op(fixed))
    return tuple(ops)


def _restate(name: str, error: Exception, arguments: Sequence[object]) -> NoveError | None:
    if isinstance(error, NoveError):
        return None
    if isinstance(error, AttributeError) and error.name == "_array":
        kind = type(error.obj)
        found = f"{kind.__module__}.Tensor" if kind.__name__ == "Tensor" else kind.__name__
        return DTypeError(f"{name} needs a Tensor, not {found}.")
    tensors = list(tensors_in(arguments))
    places = sorted({str(tensor.device) for tensor in tensors})
    if len(places) > 1:
        return DeviceError(f"{name}: tensors are on {' and '.join(places)}; move them with to().")
    if isinstance(error, OverflowError) or str(error).startswith("Unsupported dtype"):  # CuPy's
        return DTypeError(f"{name}: {error}.")
    if isinstance(error, ValueError) and str(error).endswith("read-only"):
        return ArgumentError(f"{name}: the tensor's memory is read-only. Write to a clone.")
    if isinstance(error, ValueError) and tensors:
        shapes = " and ".join(str(shape_of(tensor)) for tensor in tensors[:8])
        return ShapeError(f"{name} cannot be done on {shapes}: {str(error).strip()}")
    return None


def in_place(function: Callable[..., Tensor], name: str = "") -> Callable[..., Tensor]:
    """The method that stores `function(self, ...)` in `self`."""
    name = name or function.__name__

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return apply_in_place(f"{name}_", function, self, *args, **kwargs)

    method.__name__, method.__qualname__ = f"{name}_", f"Tensor.{name}_"
    method.__doc__ = f"`{name}`, in place."
    return op(method)


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    """The method for an operator that has the tensor on its right."""
    return lambda self, other: function(other, self)
