"""Ops that give another view of a tensor's memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nove.autograd.primitive import Gradient, Primitive, Spec, allow_complex
from nove.autograd.tensor import Size, Tensor, array_of, methods, shape_of
from nove.autograd.views import View, as_view_copy, base_of
from nove.backend import dtypes
from nove.backend.devices import backend_of
from nove.backend.dtypes import Array, NumpyDType
from nove.errors import ArgumentError, ShapeError
from nove.kernels.elementwise import contiguous
from nove.kernels.windows import channels_last
from nove.ops.arguments import Dims, axes_of, axis_of, integers
from nove.ops.creation import arange, checked_shape
from nove.ops.op import op

__all__ = [
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "diagonal", "flatten",
    "movedim", "permute", "reshape", "squeeze", "t", "transpose", "unflatten", "unsqueeze",
]  # fmt: skip

Sizes = int | Sequence[int]


def _shaped(x: Any, shape: tuple[int, ...]) -> Spec:
    return Spec(shape, x.dtype)


_RESHAPED: dict[str, Gradient] = {"x": lambda g, x_shape: _reshaped(g, x_shape)}
_reshape = View("reshape", lambda x, shape: x.reshape(shape), _shaped, _RESHAPED)
reshaped_copy = Primitive(
    "reshape_copy",
    lambda x, shape: contiguous(x).reshape(shape),
    _shaped,
    _RESHAPED,
    launch_only=True,
)
_permute: View = View(
    "permute",
    lambda x, axes: x.transpose(axes),
    lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
    {"x": lambda g, axes: _permute(g, tuple(sorted(range(len(axes)), key=axes.__getitem__)))},
)
allow_complex(reshaped_copy)


def _reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return _reshape(x, shape) if array_of(x).flags.c_contiguous else reshape(x, shape)


def _resolved(name: str, x: Array, shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` with its -1 worked out."""
    if shape and min(shape) >= 0 and math.prod(shape) == x.size:
        return shape
    known = math.prod(size for size in shape if size != -1)
    full = tuple(x.size // known if size == -1 and known else size for size in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != x.size:
        raise ShapeError(
            f"{name}: shape {x.shape} has {x.size} elements and cannot become {shape}."
        )
    return full


def _viewable(x: Array, shape: tuple[int, ...]) -> bool:
    """Whether `shape` only splits and merges dimensions within runs of evenly spaced memory."""
    if x.flags.c_contiguous:
        return True
    dims = [(size, stride) for size, stride in zip(x.shape, x.strides, strict=True) if size != 1]
    boundaries = set(itertools.accumulate(shape, int.__mul__))
    elements = 1
    for (size, stride), (next_size, next_stride) in itertools.pairwise(dims):
        elements *= size
        if stride != next_size * next_stride and elements not in boundaries:
            return False
    return True


@op
def reshape(input: Tensor, *sizes: Sizes, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape, in which one size may be -1; a view if it can be."""
    x = array_of(input)
    after = _resolved("reshape", x, integers(sizes if shape is None else shape))
    if _viewable(x, after):
        return _reshape(input, after)
    copy = reshaped_copy(input, after)
    return as_view_copy(copy, input) if is_relaid(input) else copy


def is_relaid(x: Tensor) -> bool:
    """Whether the memory is channels-last, as a convolution's is where PyTorch's is row-major."""
    base = array_of(base_of(x))
    return base.ndim > 2 and channels_last(base).flags.c_contiguous and not base.flags.c_contiguous


def _bits_of(x: Any, dtype: NumpyDType) -> Spec:
    last = [size * x.dtype.itemsize // dtype.itemsize for size in x.shape[-1:]]
    return Spec((*x.shape[:-1], *last), dtype)


_as_bits = View("view_dtype", lambda x, dtype: x.view(dtype), _bits_of)


@op
def view(
    input: Tensor,
    *sizes: Sizes | dtypes.dtype,
    size: Sequence[int] | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`reshape`, where the result must stay in step with the original.

    Given a dtype, it is the same bits as that dtype, with no gradient.
    """
    if dtype is not None or (len(sizes) == 1 and type(sizes[0]) is dtypes.dtype):
        return _as_bits(input.detach(), dtypes.to_numpy_dtype(dtype or sizes[0]))
    x = array_of(input)
    shape = _resolved("view", x, integers(sizes if size is None else size))
    if _viewable(x, shape):
        return _reshape(input, shape)
    if base_of(input).is_contiguous():
        raise ShapeError(f"view: the strides of this {x.shape} do not allow {shape}; use reshape.")
    # A kernel chose this layout, where PyTorch's would be row-major and the view would work.
    return as_view_copy(reshaped_copy(input, shape), input)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with another tensor's shape."""
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to another tensor's shape."""
    return reshape(input, other.shape)


@op
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = shape_of(input)
    start, end = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    if start >= end:
        raise ArgumentError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}.")
    if end - start == 1 and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


@op
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    shape, axis = shape_of(input), axis_of(dim, input.ndim)
    known = math.prod(size for size in sizes if size != -1) or 1
    full = [shape[axis] // known if size == -1 else size for size in sizes]
    if math.prod(full) != shape[axis]:
        raise ShapeError(f"unflatten: dimension {dim} of {shape} cannot become {tuple(sizes)}.")
    return reshape(input, (*shape[:axis], *full, *shape[axis + 1 :]))


@op
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`."""
    axes = () if dim in ((), []) else axes_of(dim, input.ndim)
    return reshape(input, [n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])


@op
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    shape, axis = shape_of(input), axis_of(dim, input.ndim + 1)
    return _reshape(input, (*shape[:axis], 1, *shape[axis:]))


@op
def permute(input: Tensor, *order: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """The dimensions in another order."""
    x, given = array_of(input), integers(order if dims is None else dims)
    axes = [axis_of(dim, x.ndim) for dim in given]
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"permute: {given} is not an order of the dimensions of {x.shape}.")
    return _permute(input, tuple(axes))


@op
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Two dimensions swapped."""
    axes = list(range(len(shape_of(input))))
    a, b = axis_of(dim0, len(axes)), axis_of(dim1, len(axes))
    if axes:
        axes[a], axes[b] = b, a
    return _permute(input, tuple(axes))


@op
def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Dimensions moved to new places, with the others kept in order."""
    sources, places = axes_of(source, input.ndim), axes_of(destination, input.ndim)
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute(input, order)


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
    if input.ndim > 2:
        raise ShapeError(f"t needs at most two dimensions, not {shape_of(input)}; use transpose.")
    return transpose(input, 0, -1)


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    extra = len(shape) - x.ndim
    strides = [
        s if n == m else 0 for s, n, m in zip(x.strides, x.shape, shape[extra:], strict=True)
    ]
    return backend_of(x).as_strided(x, shape, (0,) * extra + tuple(strides))


_expand = View("expand", _broadcast, _shaped, {"x": lambda g: g})


@op
def expand(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None) -> Tensor:
    """Broadcast to a larger shape without copying. A size of -1 keeps that dimension."""
    own, wanted = shape_of(input), integers(sizes if size is None else size)
    extra = len(wanted) - len(own)
    kept = [n if m == -1 else m for n, m in zip(own, wanted[max(extra, 0) :], strict=False)]
    shape = (*wanted[:extra], *kept)
    stretches = all(n in (1, m) for n, m in zip(own, kept, strict=False))
    if extra < 0 or not stretches or min(shape, default=0) < 0:
        raise ShapeError(f"expand: shape {own} does not broadcast to {wanted}.")
    return _expand(input, shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to another tensor's shape."""
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`expand` to `size`."""
    return expand(input, size)


def broadcast_shapes(*shapes: Sizes) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    given = [checked_shape([shape]) for shape in shapes]
    try:
        return Size(np.broadcast_shapes(*given))
    except ValueError:
        raise ShapeError(f"Shapes {' and '.join(map(str, given))} do not broadcast.") from None


@op
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor expanded to the shape that they broadcast to."""
    shape = broadcast_shapes(*map(shape_of, tensors))
    return tuple(x if shape_of(x) == shape else expand(x, shape) for x in tensors)


def _scattered(g: Tensor, shape: tuple[int, ...], view: View, *options: int) -> Tensor:
    """The gradient of any view. It adds where elements repeat."""
    positions = view(arange(math.prod(shape), device=g.device).reshape(shape), *options)
    return g.new_zeros(math.prod(shape)).index_put((positions,), g, accumulate=True).reshape(shape)


def _windows_of(x: Any, axis: int, size: int, step: int) -> Spec:
    shape = [*x.shape, size]
    shape[axis] = (x.shape[axis] - size) // step + 1
    return Spec(tuple(shape), x.dtype)


def _windows(x: Array, axis: int, size: int, step: int) -> Array:
    strides = [*x.strides, x.strides[axis]]
    strides[axis] *= step
    shape: Any = _windows_of(x, axis, size, step).shape
    return backend_of(x).as_strided(x, shape, tuple(strides))


def _line(x: Array) -> Array:
    shape, strides = (*x.shape[:-2], min(x.shape[-2:])), (*x.strides[:-2], sum(x.strides[-2:]))
    return backend_of(x).as_strided(x, shape, strides)


_unfold: View = View(
    "unfold",
    _windows,
    _windows_of,
    {"x": lambda g, x_shape, axis, size, step: _scattered(g, x_shape, _unfold, axis, size, step)},
)
_diagonal: View = View(
    "diagonal",
    _line,
    lambda x: Spec((*x.shape[:-2], min(x.shape[-2:])), x.dtype),
    {"x": lambda g, x_shape: _scattered(g, x_shape, _diagonal)},
)


@op
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size`, `step` apart along `dimension`, laid out in a new last dimension."""
    if not input.ndim:
        return unfold(input[None], dimension, size, step)[0]
    axis, total = axis_of(dimension, input.ndim), input.size(dimension)
    if not 0 <= size <= total or step < 1:
        raise ShapeError(f"unfold: windows of {size}, {step} apart, do not fit a size of {total}.")
    return _unfold(input, axis, size, step)


@op
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, as a new last dimension."""
    matrices = movedim(input, (dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    return _diagonal(matrices)


@methods
class ViewMethods:
    """Views as methods."""

    reshape = reshape
    reshape_as = reshape_as
    view = view
    view_as = view_as
    flatten = flatten
    unflatten = unflatten
    squeeze = squeeze
    unsqueeze = unsqueeze
    permute = permute
    transpose = transpose
    movedim = movedim
    t = t
    expand = expand
    expand_as = expand_as
    broadcast_to = broadcast_to
    unfold = unfold
    diagonal = diagonal

    @property
    def T(self: Any) -> Tensor:
        """The dimensions in reverse order."""
        return permute(self, list(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """The last two dimensions swapped."""
        return transpose(self, -2, -1)
