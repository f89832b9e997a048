"""Copies of a tensor in another dtype, device or layout, and questions about those."""

from __future__ import annotations

import builtins
import enum
import sys
import warnings
from typing import Any, overload

from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import (
    Size,
    Tensor,
    array_of,
    array_to_share,
    dtype_of,
    methods,
    shape_of,
)
from nove.backend import devices, dtypes
from nove.backend.devices import DeviceLike, as_device, backend_of, move
from nove.backend.dtypes import Array
from nove.backend.table import cast
from nove.errors import ArgumentError, DTypeError
from nove.kernels import elementwise, windows
from nove.ops.arguments import Operand, axis_of, common_type
from nove.ops.op import Method, op

__all__ = [
    "channels_last", "channels_last_3d", "clone", "contiguous_format", "is_floating_point",
    "is_tensor", "numel", "preserve_format", "promote_types", "result_type", "strided",
]  # fmt: skip


class Layout(enum.Enum):
    """The order of a tensor's dimensions in memory. It never changes a value."""

    preserve_format = enum.auto()
    contiguous_format = enum.auto()
    channels_last = enum.auto()


KEEP = preserve_format = Layout.preserve_format
ROW_MAJOR = contiguous_format = Layout.contiguous_format
channels_last = channels_last_3d = Layout.channels_last


class TensorLayout(enum.Enum):
    """PyTorch's layouts, of which nove has the dense one."""

    strided = enum.auto()


strided = TensorLayout.strided

LEGACY_NAMES = {
    "BoolTensor": dtypes.bool_,
    "ByteTensor": dtypes.uint8,
    "CharTensor": dtypes.int8,
    "ShortTensor": dtypes.int16,
    "IntTensor": dtypes.int32,
    "LongTensor": dtypes.int64,
    "HalfTensor": dtypes.float16,
    "BFloat16Tensor": dtypes.bfloat16,
    "FloatTensor": dtypes.float32,
    "DoubleTensor": dtypes.float64,
}


def _copied(x: Array, layout: Layout) -> Array:
    if layout is channels_last and x.ndim > 2:
        return windows.channels_first(elementwise.contiguous(windows.channels_last(x)))
    row_major = layout is ROW_MAJOR or 0 in x.strides
    return elementwise.contiguous(x) if row_major else elementwise.duplicate(x)


_copy = Primitive("copy", _copied, gradient={"x": lambda g: g})
_cast_to = Primitive(
    "cast", cast, lambda x, dtype: Spec(x.shape, dtype), {"x": lambda g: g}, launch_only=True
)
_move: Primitive = Primitive(
    "move",
    lambda x, source, target, ahead: move(x, target, ahead),
    gradient={"x": lambda g, source, target: _move(g, target, source, False)},
)
allow_complex(_copy, _cast_to, _move)


@op
def clone(input: Tensor, *, memory_format: Layout = KEEP) -> Tensor:
    """A copy that gradients flow back through."""
    return _copy(input, memory_format)


def is_contiguous(input: Tensor, memory_format: Layout = ROW_MAJOR) -> bool:
    """Whether the elements lie in memory without gaps, in row-major or the given order."""
    x = array_of(input)
    last = memory_format is channels_last and x.ndim > 2
    return (windows.channels_last(x) if last else x).flags.c_contiguous


def contiguous(input: Tensor, memory_format: Layout = ROW_MAJOR) -> Tensor:
    """The tensor itself if `is_contiguous`, else a copy that is."""
    ready = is_contiguous(input, memory_format)
    return input if ready else clone(input, memory_format=memory_format)


def parse_target(
    args: tuple[Any, ...], device: DeviceLike, dtype: dtypes.dtype | None
) -> tuple[devices.device | None, dtypes.dtype | None]:
    """The device and dtype that the arguments of a `to` call ask for."""
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, (str, devices.device)):
            device = arg
        elif isinstance(arg, (dtypes.dtype, type)):
            dtype = arg  # type: ignore[assignment]
        elif arg is not None and not (isinstance(arg, bool) and arg is not args[0]):
            raise ArgumentError(f"to takes a device, a dtype or a tensor, not {arg!r}.")
    return (
        None if device is None else as_device(device),
        None if dtype is None else dtypes.BY_NUMPY[dtypes.to_numpy_dtype(dtype)],
    )


_CASTING = "nove.autograd.", "nove.ops.conversion", "nove.ops.indexing", "nove.ops.op"


def _without_imaginary_part(z: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A user's cast gets PyTorch's warning. One that an op makes would give a wrong result."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_CASTING):
        frame, level = frame.f_back, level + 1
    problem = f"A cast from {z.dtype} to {dtype} discards the imaginary part"
    if frame.f_globals.get("__name__", "").startswith("nove."):
        raise DTypeError(f"{problem}, so this op cannot take it. Pass abs() or real of it.")
    warnings.warn(f"{problem}. If that is meant, take `real` first.", stacklevel=level)
    return z.real


@op
def to(
    input: Tensor,
    *args: Any,
    device: DeviceLike = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Layout = KEEP,
) -> Tensor:
    """The tensor on a device, in a dtype, or like another tensor; itself if it already is.

    With `non_blocking`, a copy to the GPU runs beside the work that is queued there already.
    """
    if len(args) == 1 and not (device or dtype or copy) and memory_format is KEEP:
        if args[0] is (present := input.dtype):
            return input
        if type(args[0]) is dtypes.dtype and args[0].is_floating_point and not present.is_complex:
            return _cast_to(input, args[0].numpy_dtype)
    where, kind = parse_target(args, device, dtype)
    if len(args) > 2 and isinstance(args[-2], bool):  # `non_blocking`, and then `copy`
        non_blocking, copy = args[-2:]
    elif len(args) > 1 and isinstance(args[-1], bool):
        non_blocking = args[-1]
    result, own = input, dtype_of(input)
    if kind is not None and (wanted := dtypes.to_numpy_dtype(kind)) != own:
        if own.kind == "c" and wanted.kind not in "cb":
            result = _without_imaginary_part(input, kind)
        result = _cast_to(result if dtypes.is_inexact(wanted) else result.detach(), wanted)
    if where is not None and where != (home := input.device):
        result = _move(result, home, where, bool(non_blocking))
    result = clone(input) if copy and result is input else result
    return result if memory_format is KEEP else contiguous(result, memory_format)


def _cast(dtype: dtypes.dtype) -> Method:
    def method(self: Tensor, memory_format: Layout = KEEP) -> Tensor:
        ready = self.dtype is dtype and memory_format is KEEP
        return self if ready else to(self, dtype, memory_format=memory_format)

    method.__doc__ = f"The tensor as {dtype}."
    return method


def type_(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor in a dtype, which may be given as `FloatTensor`; alone, that type's name."""
    if dtype is None:
        names = {kind: name for name, kind in LEGACY_NAMES.items()}
        return f"nove.{names.get(self.dtype, dtype_of(self).name)}"
    if isinstance(dtype, str):
        kind: Any = LEGACY_NAMES.get(dtype.rpartition(".")[2], dtype)
        return to(self, "cuda" if ".cuda." in dtype else None, dtype=kind)
    return to(self, getattr(dtype, "device", None), dtype=getattr(dtype, "dtype", dtype))


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor with another's dtype and device."""
    return to(self, other)


def cpu(self: Tensor) -> Tensor:
    """The tensor in main memory."""
    return to(self, "cpu")


def cuda(self: Tensor, device: DeviceLike | int = None, non_blocking: bool = False) -> Tensor:
    """The tensor on an NVIDIA GPU."""
    where = f"cuda:{device}" if isinstance(device, int) else device or "cuda"
    return to(self, where, non_blocking=non_blocking)


def pin_memory(self: Tensor) -> Tensor:
    """The tensor itself: pinning is a hint that changes no result."""
    return self


@overload
def size(self: Tensor, dim: None = None) -> Size: ...
@overload
def size(self: Tensor, dim: int) -> int: ...
def size(self: Tensor, dim: int | None = None) -> Size | int:
    """The shape, or the size of one dimension."""
    shape = shape_of(self)
    if dim is not None and not shape:
        raise IndexError(f"A 0-d tensor has no dimension {dim}.")
    return Size(shape) if dim is None else shape[axis_of(dim, len(shape))]


def stride(self: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours are in memory, in each dimension or in one."""
    strides = tuple(step // dtype_of(self).itemsize for step in array_of(self).strides)
    return strides if dim is None else strides[dim]


def dim(self: Tensor) -> int:
    """The number of dimensions."""
    return self.ndim


def numel(input: Tensor) -> int:
    """The number of elements."""
    return array_of(input).size


def element_size(self: Tensor) -> int:
    """The bytes in one element."""
    return dtype_of(self).itemsize


def data_ptr(self: Tensor) -> int:
    """The address of the first element."""
    array = array_to_share(self)
    return backend_of(array).address(array)


def upcast(x: Tensor) -> Tensor:
    """`x` in float32 if it is a low-precision float, else itself."""
    return x.float() if dtype_of(x) in dtypes.LOW_PRECISION else x


def as_floating(x: Tensor) -> Tensor:
    """`x` in the default dtype if it holds booleans or integers, else itself."""
    return x.to(dtypes.get_default_dtype()) if dtype_of(x).kind in "biu" else x


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a float."""
    return dtypes.is_floating(dtype_of(input))


def promote_types(type1: dtypes.dtype, type2: dtypes.dtype) -> dtypes.dtype:
    """The dtype that tensors of these two are promoted to."""
    return dtypes.BY_NUMPY[dtypes.promote(*map(dtypes.to_numpy_dtype, (type1, type2)))]


def result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    """The dtype that two operands of an elementwise op are promoted to."""
    return dtypes.BY_NUMPY[common_type(tensor, other)]


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)


@methods
class ConversionMethods:
    """Conversions and questions as methods."""

    clone = clone
    contiguous = contiguous
    is_contiguous = is_contiguous
    to = to
    type = type_
    type_as = type_as
    cpu = cpu
    cuda = cuda
    pin_memory = pin_memory
    size = size
    stride = stride
    dim = ndimension = dim
    numel = nelement = numel
    element_size = element_size
    data_ptr = data_ptr
    is_floating_point = is_floating_point
    bool: Method = _cast(dtypes.bool_)
    byte: Method = _cast(dtypes.uint8)
    char: Method = _cast(dtypes.int8)
    short: Method = _cast(dtypes.int16)
    int: Method = _cast(dtypes.int32)
    long: Method = _cast(dtypes.int64)
    half: Method = _cast(dtypes.float16)
    bfloat16: Method = _cast(dtypes.bfloat16)
    float: Method = _cast(dtypes.float32)
    double: Method = _cast(dtypes.float64)
    cfloat: Method = _cast(dtypes.complex64)
    cdouble: Method = _cast(dtypes.complex128)

    itemsize = property(element_size)
    layout = property(lambda self: strided, doc="`strided`, since all tensors are dense.")

    @property
    def nbytes(self: Any) -> builtins.int:
        """The bytes in all the elements."""
        return numel(self) * element_size(self)

    @property
    def is_cuda(self: Any) -> builtins.bool:
        """Whether the memory is on an NVIDIA GPU."""
        return self.device.type == "cuda"

    @property
    def is_cpu(self: Any) -> builtins.bool:
        """Whether it is in main memory."""
        return self.device.type == "cpu"

    def is_pinned(self: Any) -> builtins.bool:
        """False: `pin_memory` is only a hint."""
        return False

    @property
    def is_meta(self: Any) -> builtins.bool:
        """Whether it is on the meta device, and so has no values."""
        return self.device.type == "meta"

    def get_device(self: Any) -> builtins.int:
        """The index of the GPU that holds it, or -1."""
        return -1 if self.device.index is None else self.device.index

    is_sparse = is_nested = is_quantized = is_xpu = is_mps = property(
        lambda self: False, doc="False: nove has no such tensors."
    )
