"""New tensors, from data or from a shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from nove.autograd.dispatch import Operand, Scalar, as_operand, integers
from nove.autograd.ops.conversion import KEEP, LEGACY_NAMES, Layout
from nove.autograd.ops.exchange import from_numpy
from nove.autograd.tensor import Size, Tensor, methods, wrap
from nove.backend import dtypes
from nove.backend.devices import DeviceLike, as_device, create, to_host
from nove.backend.dtypes import DEFAULTS, FLOAT32, FLOAT64, Array, NumpyDType, scalar_category
from nove.errors import ArgumentError, DTypeError, ShapeError

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "arange",
    "as_tensor", "empty", "empty_like", "eye", "full", "full_like", "linspace", "ones", "ones_like",
    "tensor", "zeros", "zeros_like",
]  # fmt: skip

_MAX_DEPTH = 64


class Options(TypedDict, total=False):
    """The keywords that every creation function takes."""

    dtype: dtypes.dtype | None
    device: DeviceLike
    requires_grad: bool
    pin_memory: bool


def build(
    make: Callable[[Any, NumpyDType], Array],
    default: NumpyDType = FLOAT32,
    /,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A leaf from `make(xp, dtype)`, as `Options` ask."""
    kind = dtypes.to_numpy_dtype(dtype, default)
    with np.errstate(all="ignore"):
        result = wrap(create(as_device(device), lambda xp: make(xp, kind)))
    return result.requires_grad_() if requires_grad else result


def shape_of(sizes: Sequence[Any], size: Sequence[int] | None = None) -> tuple[int, ...]:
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
        if not types <= {bool, int, float}:
            return [_plain(item, kinds, depth + 1) for item in data]
        kinds.update(DEFAULTS[scalar_category(kind())] for kind in types)
        return data
    if isinstance(data, (int, float)) and not isinstance(data, np.generic):
        kinds.add(DEFAULTS[scalar_category(data)])
        return data
    array = to_host(data._array) if isinstance(data, Tensor) else np.asarray(data)
    if array.dtype.kind in "OUS":
        raise DTypeError(f"A tensor holds numbers, and this {type(data).__name__} is not numeric.")
    kinds.add(dtypes.from_numpy_dtype(array.dtype.newbyteorder("="))._numpy)
    return array


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Python floats become float32."""
    if isinstance(data, Tensor):
        options = like(data, options)
    kinds: set[NumpyDType] = set()
    plain = _plain(data, kinds)

    def make(xp: Any, dtype: NumpyDType) -> Array:
        try:
            return xp.asarray(np.array(plain, dtype, order="C"))
        except OverflowError as error:
            raise DTypeError(f"tensor: {error}.") from None
        except ValueError as error:
            raise ShapeError(f"tensor: the data is not a block of {dtype}: {error}") from None

    return build(make, functools.reduce(dtypes.promote, kinds) if kinds else FLOAT32, **options)


def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: DeviceLike = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history if it can."""
    if isinstance(data, np.ndarray) and data.dtype.isnative and min(data.strides, default=0) >= 0:
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor whose values are not set."""
    return build(lambda xp, dtype: xp.empty(shape_of(sizes, size), dtype), **options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return build(lambda xp, dtype: xp.zeros(shape_of(sizes, size), dtype), **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return build(lambda xp, dtype: xp.ones(shape_of(sizes, size), dtype), **options)


def _number(value: Operand) -> Scalar:
    operand = as_operand(value)
    return operand.item() if isinstance(operand, Tensor) else operand


def _fitted(value: Scalar, dtype: NumpyDType) -> Any:
    """`value` in `dtype`, which must be able to hold it."""
    try:
        fitted = dtype.type(float(value) if dtypes.is_floating(dtype) else value)
    except (OverflowError, ValueError):
        fitted = None
    if fitted is None or (math.isfinite(value) and not math.isfinite(fitted)):
        raise DTypeError(f"{dtype} cannot hold the value {value}.")
    return fitted


def full(size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor full of one value, whose type sets the default dtype."""
    shape, value = shape_of([size]), _number(fill_value)
    default = DEFAULTS[scalar_category(value)]
    return build(lambda xp, dtype: xp.full(shape, _fitted(value, dtype), dtype), default, **options)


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
    shape = shape_of([n, n if m is None else m])
    return build(lambda xp, dtype: xp.eye(*shape, dtype=dtype), **options)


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
    default = dtypes.INT64 if whole else FLOAT32
    return build(
        lambda xp, dtype: (xp.arange(count) * gap + first).astype(dtype), default, **options
    )


def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    bounds = _number(start), _number(end), *shape_of([steps])
    return build(lambda xp, dtype: xp.linspace(*bounds, dtype=FLOAT64).astype(dtype), **options)


def _construct(data: Sequence[Any], dtype: dtypes.dtype, device: DeviceLike) -> Tensor:
    """What `Tensor(...)` and `LongTensor(...)` make: integers are sizes, anything else is data."""
    if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
        return tensor(data[0], dtype=dtype, device=device)
    return zeros(*data or (0,), dtype=dtype, device=device)


class _LegacyType:
    """A constructor for one dtype, such as `LongTensor([1, 2])`. It works with `isinstance`."""

    def __init__(self, name: str) -> None:
        self.dtype = LEGACY_NAMES[name]

    def __call__(self, *data: Any, device: DeviceLike = None) -> Tensor:
        return _construct(data, self.dtype, device)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is self.dtype


BoolTensor = _LegacyType("BoolTensor")
ByteTensor = _LegacyType("ByteTensor")
IntTensor = _LegacyType("IntTensor")
LongTensor = _LegacyType("LongTensor")
FloatTensor = _LegacyType("FloatTensor")
DoubleTensor = _LegacyType("DoubleTensor")


@methods
class CreationMethods:
    """New tensors with this one's dtype and device."""

    _construct = staticmethod(_construct)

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
