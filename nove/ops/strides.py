"""Ops that set a tensor's shape and strides directly, most of them in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from nove.autograd.tensor import Tensor, array_of, methods, shape_of
from nove.autograd.views import base_of, offset_in_base, reshape_in_place, view_of_memory
from nove.errors import AutogradError, ShapeError
from nove.ops.conversion import ROW_MAJOR, Layout
from nove.ops.creation import checked_shape
from nove.ops.op import Method, op
from nove.ops.views import is_relaid, squeeze, t, transpose, unsqueeze

__all__ = ["as_strided"]


@op
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view with any shape and strides, from the first element or from `storage_offset` on."""
    shape, strides = checked_shape([size]), checked_shape([stride])
    if len(shape) != len(strides):
        raise ShapeError(f"as_strided needs a stride for each size, not {strides} for {shape}.")
    if is_relaid(input):
        raise ShapeError(
            "as_strided: this tensor is channels-last in memory, where PyTorch's may be row-major. "
            "Call contiguous() first."
        )
    own = offset_in_base(input)
    start = own if storage_offset is None else storage_offset
    end = start + _span(shape, strides)
    for holder, offset in (input, own), (base_of(input), 0):
        dense = holder is base_of(input) or holder.is_contiguous()
        if dense and offset <= start and end <= offset + _span(holder.shape, holder.stride()):
            return view_of_memory(holder, shape, strides, start - offset)
    raise ShapeError(f"as_strided: elements {start} to {end} are not all in the tensor's memory.")


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements of memory from a view's first to its last."""
    steps = ((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else 1 + sum(steps)


def storage_offset(self: Tensor) -> int:
    """How many elements after the start of the tensor that it is a view of this one starts."""
    return offset_in_base(self)


def _in_place(view: Callable[..., Tensor]) -> Method:
    name = f"{view.__name__}_"

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return reshape_in_place(name, self, lambda x: view(x, *args, **kwargs))

    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    method.__doc__ = f"`{view.__name__}`, in place."
    return op(method)


@op
def resize_(self: Tensor, *sizes: Any, memory_format: Layout = ROW_MAJOR) -> Tensor:
    """Take another shape, and keep the elements that fit in row-major order. New ones are 0."""
    shape = checked_shape(sizes)
    if shape == shape_of(self):
        return self
    if self.requires_grad:
        raise AutogradError("resize_ cannot change a tensor that requires a gradient; use reshape.")
    if not array_of(self).flags.c_contiguous:
        raise ShapeError("resize_ needs a row-major tensor. Call contiguous() first.")
    if (count := math.prod(shape)) <= self.numel():
        self.data = self.view(-1)[:count].view(shape)
    else:
        grown = self.new_zeros(shape)
        grown.view(-1)[: self.numel()] = self.view(-1)
        self.data = grown
    return self


def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: Layout = ROW_MAJOR) -> Tensor:
    """`resize_` to another tensor's shape."""
    return resize_(self, the_template.shape)


@methods
class StrideMethods:
    """Changes of shape and strides as methods."""

    as_strided = as_strided
    storage_offset = storage_offset
    resize_ = resize_
    resize_as_ = resize_as_
    squeeze_: Method = _in_place(squeeze)
    t_: Method = _in_place(t)
    transpose_: Method = _in_place(transpose)
    unsqueeze_: Method = _in_place(unsqueeze)
