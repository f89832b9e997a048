"""Checking and converting the arguments of ops."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, no_results
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.backend.devices import CPU, IndexRange, backend_of
from nove.backend.dtypes import (
    FLOAT32,
    Array,
    NumpyDType,
    from_numpy_dtype,
    is_floating,
    is_inexact,
    result_type,
)
from nove.errors import ArgumentError, AutogradError, DTypeError, ShapeError
from nove.ops.protocols import constant, from_foreign

Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = Tensor | Scalar | complex
Dims: TypeAlias = int | Sequence[int] | None
_PLAIN = frozenset([float, int])


def as_operand(value: object) -> Any:
    """A tensor or a plain Python number. A NumPy scalar counts as a Python one."""
    if isinstance(value, Tensor) or type(value) in (float, int, bool):
        return value
    if isinstance(value, np.ndarray):
        from_numpy_dtype(value.dtype)
        return constant(value, value.dtype, CPU)
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(foreign := from_foreign(number), Tensor):
        return foreign
    if not isinstance(number, (int, float, complex)):
        raise DTypeError(f"Expected a Tensor or a number, not {type(number).__name__}.")
    return number if isinstance(number, bool) else number + 0


def as_number(name: str, value: object) -> Scalar:
    """An argument that is one number, which may come as a tensor that needs no gradient."""
    operand = as_operand(value)
    if not isinstance(operand, Tensor):
        return operand
    if mode.grad and operand.requires_grad:
        raise AutogradError(f"{name} has no gradient. Detach it, or multiply by it instead.")
    return operand.item()


def operands(*values: Any) -> Sequence[Any]:
    """The operands of an elementwise op. A 0-d tensor on the CPU joins the others' device."""
    if isinstance(values[0], Tensor):
        kind = type(array_of(values[0]))
        for value in values[1:]:
            if type(value) not in _PLAIN and not (
                isinstance(value, Tensor) and type(array_of(value)) is kind
            ):
                break
        else:
            return values
    items: list[Any] = [as_operand(value) for value in values]
    tensors = [item for item in items if isinstance(item, Tensor)]
    if not tensors or complex in map(type, items):  # formulas take only real numbers
        dtype = common_type(*items)
        for at, item in enumerate(items):
            if type(item) is complex or not tensors:
                tensors.append(constant(np.asarray(item), dtype, CPU))
                items[at] = tensors[-1]
    if len({type(array_of(tensor)) for tensor in tensors}) > 1:
        where = next(tensor.device for tensor in tensors if tensor.device != CPU)
        return [x.to(where) if isinstance(x, Tensor) and not x.ndim else x for x in items]
    return items


def tensor_operands(*values: Any, floating: bool = False) -> list[Tensor]:
    """`operands`, with each number as a 0-d tensor, for a formula that applies a function to it."""
    items = operands(*values)
    dtype = common_type(*items, 0.0) if floating else common_type(*items)
    where = next(item.device for item in items if isinstance(item, Tensor))
    return [x if isinstance(x, Tensor) else constant(np.asarray(x), dtype, where) for x in items]


def common_type(*items: Operand) -> NumpyDType:
    """The dtype that operands are promoted to."""
    return result_type(*(array_of(item) if isinstance(item, Tensor) else item for item in items))


def check_floating(name: str, tensor: Tensor, *others: Tensor | None) -> None:
    """Refuse tensors that are not floats, or not all of one dtype."""
    first = dtype_of(tensor) if not others else check_same_dtype(name, tensor, *others)
    if first is not FLOAT32 and not is_floating(first):
        advice = "abs(), real or view_as_real()" if first.kind == "c" else "float()"
        raise DTypeError(f"{name} needs floating-point tensors, not {first}; use {advice}.")


def check_inexact(name: str, tensor: Tensor) -> None:
    """Refuse a tensor of integers or booleans."""
    if (dtype := dtype_of(tensor)) is not FLOAT32 and not is_inexact(dtype):
        check_floating(name, tensor)


def check_same_dtype(name: str, *tensors: Tensor | None) -> NumpyDType:
    """The one dtype of `tensors`."""
    return one_dtype(name, *[array_of(tensor) for tensor in tensors if tensor is not None])


def one_dtype(name: str, first: Array, *others: Array | None) -> NumpyDType:
    """`check_same_dtype` for a kernel, which sees its arrays after autocast."""
    dtype = first.dtype
    for other in others:
        if other is not None and other.dtype is not dtype and other.dtype != dtype:
            raise DTypeError(
                f"{name} needs one dtype, not {dtype} and {other.dtype}; convert with to()."
            )
    return dtype


def check_range(indices: Array, allowed: IndexRange) -> None:
    """`check_indices` for a kernel."""
    if indices.size:
        backend_of(indices).check_indices(indices, allowed)


_check_range = Primitive("check_range", check_range, no_results)


def _refuse_unless(holds: Array, message: str) -> None:
    if not holds.all():
        raise ArgumentError(message)


require = Primitive("require", _refuse_unless, no_results)
"""`require(mask, message)` checks values without reading them, so a trace stays closed."""


def check_integers(name: str, what: str, indices: Tensor) -> None:
    """Refuse indices that are not integers. `what` is their name, as "label"."""
    if (dtype := dtype_of(indices)).kind not in "iu":
        raise DTypeError(f"{name}: each {what} must be an integer, not {dtype}; use long().")


def check_indices(name: str, what: str, indices: Tensor, limit: int, low: int = 0) -> None:
    """Refuse indices that are not integers in [low, limit).

    On an accelerator the range's error comes at the next read, so what follows must be safe.
    """
    check_integers(name, what, indices)
    _check_range(indices, IndexRange(f"{name}: {what}", low, limit))


def axis_of(dim: int, ndim: int) -> int:
    """A dimension, counted from the front. A 0-d tensor counts as having one."""
    count, dim = ndim or 1, operator.index(dim)
    if not -count <= dim < count:
        raise IndexError(f"Dimension {dim} is out of range; it must be in [{-count}, {count - 1}].")
    return dim % count


def axes_of(dim: Dims, ndim: int) -> tuple[int, ...]:
    """Distinct dimensions, counted from the front; all of them for None or an empty list."""
    if type(dim) is int and -ndim <= dim < ndim:
        return (dim % ndim,)
    if dim is None:
        return tuple(range(ndim))
    dims = dim if isinstance(dim, (tuple, list)) else (dim,)
    axes = tuple(axis_of(each, ndim) for each in dims) or tuple(range(ndim))
    if len(set(axes)) != len(axes):
        raise ShapeError(f"A dimension appears twice in {dim}.")
    return axes if ndim else ()


def integers(values: Sequence[Any]) -> tuple[int, ...]:
    """Sizes or dimensions, given either one by one or as a single sequence."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    return tuple(map(operator.index, values))


def warn(message: str) -> None:
    """Warn at the user's line, however many layers and wrappers lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("nove.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
