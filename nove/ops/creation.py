"""New tensors, from data or from a shape."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Size, Tensor, adopt, methods
from nove.backend import dtypes
from nove.backend.devices import DeviceLike, as_device, backend_on, chosen_device, create
from nove.backend.dtypes import (
    DEFAULTS,
    INT64,
    Array,
    NumpyDType,
    scalar_category,
)
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.arguments import Operand, Scalar, as_operand, integers
from nove.ops.conversion import KEEP, LEGACY_NAMES, ROW_MAJOR, Layout, TensorLayout
from nove.ops.protocols import constant, from_foreign, from_numpy, host_values

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "arange",
    "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "logspace", "ones",
    "ones_like", "scalar_tensor", "tensor", "zeros", "zeros_like",
]  # fmt: skip

_MAX_DEPTH = 64


class Options(TypedDict, total=False):
    """The keywords that every creation function takes."""

    dtype: dtypes.dtype | None
    device: DeviceLike
    requires_grad: bool
    pin_memory: bool
    layout: TensorLayout | None


def _creator(name: str, make: Callable[..., Array]) -> Primitive:
    """Declare a primitive of `(shape, ..., dtype, device)`, from `make(xp, shape, ..., dtype)`."""

    @np.errstate(all="ignore")
    def kernel(*arguments: Any) -> Array:
        return create(arguments[-1], lambda xp: make(xp, *arguments[:-1]))

    return Primitive(name, kernel, lambda shape, *others: Spec(shape, others[-2]))


_empty = _creator("empty", lambda xp, shape, dtype: xp.empty(shape, dtype))
_zeros = _creator("zeros", lambda xp, shape, dtype: xp.zeros(shape, dtype))
_full = Primitive(
    "full",
    np.errstate(all="ignore")(
        lambda shape, x, dtype, where: backend_on(where).full(where, shape, _fitted(x, dtype))
    ),
    lambda shape, x, dtype, where: Spec(shape, dtype),
)
_eye = _creator("eye", lambda xp, shape, dtype: xp.eye(*shape, dtype=dtype))
_arange = _creator(
    "arange", lambda xp, shape, first, gap, dtype: (xp.arange(*shape) * gap + first).astype(dtype)
)
_linspace = _creator(
    "linspace", lambda xp, shape, ends, dtype: xp.linspace(*ends, *shape).astype(dtype)
)


def build(
    primitive: Primitive,
    /,
    *arguments: Any,
    default: NumpyDType | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    layout: TensorLayout | None = None,
) -> Tensor:
    """A leaf from `primitive(*arguments, dtype, device)`, as `Options` ask."""
    where = as_device(device or chosen_device())
    result = primitive(*arguments, dtypes.to_numpy_dtype(dtype, default), where)
    return result.requires_grad_() if requires_grad else result


def checked_shape(sizes: Sequence[Any], size: Sequence[int] | None = None) -> tuple[int, ...]:
    """A shape that was given size by size, as one sequence, or as `size=`."""
    shape = integers(sizes if size is None else size)
    if min(shape, default=0) < 0:
        raise ShapeError(f"A shape cannot have a negative size: {shape}.")
    return shape


def like(input: Tensor, options: Options) -> Options:
    """`options`, with the dtype and device of `input` where they name none."""
    dtype, device = options.get("dtype") or input.dtype, options.get("device") or input.device
    return {**options, "dtype": dtype, "device": device}


def _plain(data: Any, kinds: set[NumpyDType], depth: int = 0) -> Any:
    """`data` with arrays in place of tensors. `kinds` gains the dtype of everything in it."""
    if isinstance(data, (list, tuple, range)):
        if depth == _MAX_DEPTH:
            raise ShapeError(f"A tensor has at most {_MAX_DEPTH} dimensions.")
        types = set(map(type, data))
        if not types <= {bool, int, float, complex}:
            return [_plain(item, kinds, depth + 1) for item in data]
        kinds.update(DEFAULTS[scalar_category(kind())] for kind in types)
        return data
    if isinstance(data, (int, float, complex)) and not isinstance(data, np.generic):
        kinds.add(DEFAULTS[scalar_category(data)])
        return data
    data = from_foreign(data)
    array = host_values(data) if isinstance(data, Tensor) else np.asarray(data)
    if isinstance(data, Tensor) and array.size == 1:
        array = array.reshape(())  # in a list, PyTorch takes it as a number
    if array.dtype.kind in "OUS":
        raise DTypeError(f"A tensor holds numbers, and this {type(data).__name__} is not numeric.")
    kinds.add(dtypes.to_numpy_dtype(dtypes.from_numpy_dtype(array.dtype.newbyteorder("="))))
    return array


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Floats take the default dtype."""
    if isinstance(data := from_foreign(data), Tensor):
        moved = data.detach().to(options.get("device") or chosen_device(), options.get("dtype"))
        return moved.clone(memory_format=ROW_MAJOR).requires_grad_(
            options.get("requires_grad", False)
        )
    kinds: set[NumpyDType] = set()
    plain = _plain(data, kinds)
    default = functools.reduce(dtypes.promote, kinds) if kinds else None
    dtype = dtypes.to_numpy_dtype(options.get("dtype"), default)
    if default is not None and default.kind == "c" != dtype.kind:
        raise DTypeError(f"tensor: {dtype} cannot hold complex numbers.")
    try:
        with np.errstate(all="ignore"):
            values = plain if isinstance(plain, np.ndarray) else np.array(plain, dtype)
    except OverflowError as error:
        raise DTypeError(f"tensor: {error}.") from None
    except ValueError as error:
        raise ShapeError(f"tensor: the data is not a block of {dtype}: {error}") from None
    return build(constant, values, default=default, **options)


def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history if it can."""
    if isinstance(data, np.ndarray) and data.dtype.isnative and min(data.strides, default=0) >= 0:
        data = from_numpy(data)
    if isinstance(data := from_foreign(data), Tensor):
        return data.to(device or chosen_device(), dtype)
    return tensor(data, dtype=dtype, device=device)


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor whose values are not set."""
    return build(_empty, checked_shape(sizes, size), **options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return build(_zeros, checked_shape(sizes, size), **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return build(_full, checked_shape(sizes, size), 1, **options)


def _number(value: Operand) -> Scalar:
    operand = as_operand(value)
    return operand.item() if isinstance(operand, Tensor) else operand


def _fitted(value: Any, dtype: NumpyDType) -> Any:
    """`value` in `dtype`, which must be able to hold it."""
    if isinstance(value, complex) and not value.imag:
        value = value.real
    try:
        fitted = dtype.type(float(value) if dtypes.is_floating(dtype) else value)
    except (OverflowError, TypeError, ValueError):
        fitted = None
    if fitted is None or (cmath.isfinite(value) and not cmath.isfinite(fitted)):
        raise DTypeError(f"{dtype} cannot hold the value {value}.")
    return fitted


def full(size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor full of one value, whose type sets the default dtype."""
    shape, value = checked_shape([size]), _number(fill_value)
    return build(_full, shape, value, default=DEFAULTS[scalar_category(value)], **options)


def scalar_tensor(s: Operand, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor, which by default is a float."""
    return build(_full, (), _number(s), **options)


def empty_like(
    input: Tensor, *, memory_format: Layout = KEEP, **options: Unpack[Options]
) -> Tensor:
    """`empty` with another tensor's shape, dtype and device."""
    return empty(input.shape, **like(input, options))


def zeros_like(
    input: Tensor, *, memory_format: Layout = KEEP, **options: Unpack[Options]
) -> Tensor:
    """`zeros` with another tensor's shape, dtype and device."""
    return zeros(input.shape, **like(input, options))


def ones_like(input: Tensor, *, memory_format: Layout = KEEP, **options: Unpack[Options]) -> Tensor:
    """`ones` with another tensor's shape, dtype and device."""
    return ones(input.shape, **like(input, options))


def full_like(
    input: Tensor, fill_value: Operand, *, memory_format: Layout = KEEP, **options: Unpack[Options]
) -> Tensor:
    """`full` with another tensor's shape, dtype and device."""
    return full(input.shape, fill_value, **like(input, options))


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """An `(n, m)` matrix with ones on its diagonal."""
    return build(_eye, checked_shape([n, n if m is None else m]), **options)


def arange(
    start: Operand = 0, end: Operand | None = None, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """The numbers from `start` up to but not including `end`. `arange(n)` counts from 0."""
    first, last, gap = map(_number, (0, start, step) if end is None else (start, end, step))
    if not math.isfinite(last - first) or math.isnan(gap):
        raise ArgumentError(f"arange cannot get from {first} to {last} in steps of {gap}.")
    if options.get("dtype") in (dtypes.int64, int):  # as in PyTorch, which drops fractions first
        first, last, gap = int(first), int(last), int(gap)
    if not gap or (last - first) * gap < 0:
        raise ArgumentError(f"arange cannot get from {first} to {last} in steps of {gap}.")
    whole = all(isinstance(number, int) for number in (first, last, gap))
    count = -((first - last) // gap) if whole else math.ceil((last - first) / gap)
    return build(_arange, (count,), first, gap, default=INT64 if whole else None, **options)


def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    ends = _number(start), _number(end)
    if complex in map(type, ends):
        options["dtype"] = kind = options.get("dtype") or dtypes.complex64
        if dtypes.to_numpy_dtype(kind).kind != "c":
            raise DTypeError(f"linspace: {kind} cannot hold the complex numbers {ends}.")
    elif not dtypes.is_inexact(dtypes.to_numpy_dtype(options.get("dtype"))):
        ends = int(ends[0]), int(ends[1])  # as in PyTorch
    return build(_linspace, checked_shape([steps]), ends, **options)


def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    options["dtype"] = options.get("dtype") or dtypes.get_default_dtype()
    if not dtypes.is_inexact(dtypes.to_numpy_dtype(options["dtype"])):
        start, end = int(_number(start)), int(_number(end))  # as in PyTorch
    exponents = linspace(start, end, steps, dtype=dtypes.float64, device=options.get("device"))
    return tensor(base**exponents, **options)


def _construct(data: Sequence[Any], dtype: dtypes.dtype, device: DeviceLike) -> Tensor:
    """What `Tensor(...)` and `LongTensor(...)` make: integers are sizes, anything else is data."""
    if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
        return tensor(data[0], dtype=dtype, device=device)
    return zeros(*data or (0,), dtype=dtype, device=device)


class _LegacyType:
    """A constructor for one dtype, such as `LongTensor([1, 2])`. It works with `isinstance`."""

    device: DeviceLike = None

    def __init__(self, name: str, device: DeviceLike = None) -> None:
        self.dtype, self.device = LEGACY_NAMES[name], device

    def __call__(self, *data: Any, device: DeviceLike = None) -> Tensor:
        return _construct(data, self.dtype, device or self.device)

    def __instancecheck__(self, value: object) -> bool:
        fits = isinstance(value, Tensor) and self.device in (None, value.device.type)
        return fits and value.dtype is self.dtype  # type: ignore[attr-defined]


def cuda_type(name: str) -> _LegacyType:
    """`cuda.FloatTensor` and the like."""
    return _LegacyType(name, "cuda")


BoolTensor = _LegacyType("BoolTensor")
ByteTensor = _LegacyType("ByteTensor")
IntTensor = _LegacyType("IntTensor")
LongTensor = _LegacyType("LongTensor")
FloatTensor = _LegacyType("FloatTensor")
DoubleTensor = _LegacyType("DoubleTensor")
CharTensor, ShortTensor, HalfTensor, BFloat16Tensor = (
    _LegacyType(f"{name}Tensor") for name in ("Char", "Short", "Half", "BFloat16")
)


@methods
class CreationMethods:
    """New tensors with this one's dtype and device."""

    def __init__(self: Any, *data: Any, device: DeviceLike = None) -> None:
        adopt(self, _construct(data, dtypes.get_default_dtype(), device), shared=False)

    def new(self: Any, *data: Any, device: DeviceLike = None) -> Tensor:
        """`Tensor(*data)` with this tensor's dtype and device."""
        return _construct(data, self.dtype, device or self.device)

    def new_tensor(self: Any, data: Any, **options: Unpack[Options]) -> Tensor:
        """`tensor` with this tensor's dtype and device."""
        return tensor(data, **like(self, options))

    def new_empty(self: Any, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`empty` with this tensor's dtype and device."""
        return empty(*sizes, size=size, **like(self, options))

    def new_zeros(self: Any, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`zeros` with this tensor's dtype and device."""
        return zeros(*sizes, size=size, **like(self, options))

    def new_ones(self: Any, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`ones` with this tensor's dtype and device."""
        return ones(*sizes, size=size, **like(self, options))

    def new_full(
        self: Any, size: Sequence[int], fill_value: Operand, **options: Unpack[Options]
    ) -> Tensor:
        """`full` with this tensor's dtype and device."""
        return full(size, fill_value, **like(self, options))
