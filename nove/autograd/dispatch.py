"""What every op does at its door: clear errors, checked arguments and promoted operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from nove.autograd.mode import mode
from nove.autograd.observing import observe_forward
from nove.autograd.precision import with_autocast
from nove.autograd.tensor import Tensor, tensors_in, wrap
from nove.backend.devices import CPU, IndexRange, backend_of, namespace
from nove.backend.dtypes import (
    FLOAT32,
    Array,
    NumpyDType,
    compute_type,
    from_numpy_dtype,
    is_floating,
    result_type,
)
from nove.errors import AutogradError, DeviceError, DTypeError, NoveError, ShapeError

F = TypeVar("F", bound=Callable[..., Any])
Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = Tensor | Scalar
Dims: TypeAlias = int | Sequence[int] | None

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def op(function: F) -> F:
    """Decorator for a public op.

    It applies autocast, shows the call to observers, silences NumPy's floating-point warnings,
    takes `axis` and `keepdims` as PyTorch does, and restates an array library's complaint in terms
    of the op and its tensors.
    """
    name = function.__name__
    plain, casting = (np.errstate(all="ignore")(f) for f in (function, with_autocast(function)))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and ("axis" in kwargs or "keepdims" in kwargs):
            kwargs = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        quiet = casting if mode.autocast else plain
        try:
            if mode.observers:
                return observe_forward(name, quiet, *args, **kwargs)
            return quiet(*args, **kwargs)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            clearer = _restate(name, error, [*args, *kwargs.values()])
            if clearer is None:
                raise
            raise clearer from error

    return cast(F, call)


def _restate(name: str, error: Exception, arguments: Sequence[object]) -> NoveError | None:
    if isinstance(error, NoveError):
        return None
    if isinstance(error, AttributeError) and error.name == "_array":
        return DTypeError(f"{name} needs a Tensor, not {type(error.obj).__name__}.")
    tensors = list(tensors_in(arguments))
    places = sorted({str(tensor.device) for tensor in tensors})
    if len(places) > 1:
        return DeviceError(f"{name}: tensors are on {' and '.join(places)}; move them with to().")
    if isinstance(error, OverflowError) or str(error).startswith("Unsupported dtype"):  # CuPy's
        return DTypeError(f"{name}: {error}.")
    if isinstance(error, ValueError) and tensors:
        shapes = " and ".join(str(tensor._array.shape) for tensor in tensors[:8])
        return ShapeError(f"{name} cannot be done on {shapes}: {str(error).strip()}")
    return None


def as_operand(value: object) -> Operand:
    """A tensor or a Python scalar. A NumPy scalar counts as a Python one."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, np.ndarray):
        return wrap(np.array(value, from_numpy_dtype(value.dtype)._numpy))
    raise DTypeError(f"Expected a Tensor or a number, not {type(value).__name__}.")


def as_number(name: str, value: object) -> Scalar:
    """An argument that is one number, which may come as a tensor that needs no gradient."""
    operand = as_operand(value)
    if not isinstance(operand, Tensor):
        return operand
    if mode.grad and operand.requires_grad:
        raise AutogradError(f"{name} has no gradient. Detach it, or multiply by it instead.")
    return operand.item()


def operands(*values: object) -> Sequence[Any]:
    """The operands of an elementwise op. A 0-d tensor on the CPU joins the others' device."""
    items = [as_operand(value) for value in values]
    tensors = [item for item in items if isinstance(item, Tensor)]
    if len(tensors) > 1 and len({type(tensor._array) for tensor in tensors}) > 1:
        where = next(tensor.device for tensor in tensors if tensor.device != CPU)
        return [x.to(where) if isinstance(x, Tensor) and not x.ndim else x for x in items]
    return items


def common_type(*items: Operand) -> NumpyDType:
    """The dtype that operands are promoted to."""
    return result_type(*(item._array if isinstance(item, Tensor) else item for item in items))


def compute(function: str | Callable[..., Array], *items: Operand, floating: bool = False) -> Array:
    """An elementwise function's value in the operands' common dtype, or a float if `floating`.

    `function` is a name in the array library, or takes the library and then the operands.
    """
    dtype = common_type(*items)
    if floating and not is_floating(dtype):
        dtype = FLOAT32
    wide = compute_type(dtype)
    xp = None
    values: list[Any] = list(items)
    for position, item in enumerate(items):
        if isinstance(item, Tensor):
            xp = namespace(item._array)
            values[position] = item._array.astype(wide, copy=False)
    if xp is None:
        xp, values[0] = np, np.asarray(values[0], wide)
    value = getattr(xp, function)(*values) if isinstance(function, str) else function(xp, *values)
    return value if value.dtype == dtype else value.astype(dtype)


def check_floating(name: str, *tensors: Tensor | None) -> None:
    """Refuse tensors that are not floats, or not all of one dtype."""
    first = check_same_dtype(name, *tensors)
    if first is not FLOAT32 and not is_floating(first):
        raise DTypeError(f"{name} needs floating-point tensors, not {first}; use float().")


def check_same_dtype(name: str, *tensors: Tensor | None) -> NumpyDType:
    """The one dtype of `tensors`."""
    first: Any = None
    for tensor in tensors:
        if tensor is not None and (other := tensor._array.dtype) is not first:
            if first is not None and other != first:
                raise DTypeError(
                    f"{name} needs one dtype, not {first} and {other}; convert with to()."
                )
            first = other
    return first


def check_indices(name: str, what: str, indices: Array, limit: int, low: int = 0) -> None:
    """Refuse indices that are not integers in [low, limit). `what` is their name, as "label".

    On an accelerator the range's error comes at the next read, so what follows must be safe.
    """
    if indices.dtype.kind not in "iu":
        raise DTypeError(
            f"{name}: each {what} must be an integer, not {indices.dtype}; use long()."
        )
    if indices.size:
        backend_of(indices).check_indices(indices, IndexRange(f"{name}: {what}", low, limit))


def axis_of(dim: int, ndim: int) -> int:
    """A dimension, counted from the front. A 0-d tensor counts as having one."""
    count, dim = ndim or 1, operator.index(dim)
    if not -count <= dim < count:
        raise IndexError(f"Dimension {dim} is out of range; it must be in [{-count}, {count - 1}].")
    return dim % count


def axes_of(dim: Dims, ndim: int) -> tuple[int, ...]:
    """Distinct dimensions, counted from the front; all of them for None or an empty list."""
    dims = dim if isinstance(dim, (tuple, list)) else () if dim is None else (dim,)
    axes = tuple(axis_of(each, ndim) for each in dims) or tuple(range(ndim))
    if len(set(axes)) != len(axes):
        raise ShapeError(f"A dimension appears twice in {dim}.")
    return axes if ndim else ()


def integers(values: Sequence[Any]) -> tuple[int, ...]:
    """Sizes or dimensions, given either one by one or as a single sequence."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    return tuple(map(operator.index, values))
