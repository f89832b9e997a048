"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend import dtypes
from nove.backend.dtypes import Array
from nove.backend.table import Kernel
from nove.kernels import softmax as kernels
from nove.ops.arguments import axis_of, check_floating
from nove.ops.op import op
from nove.ops.reduction import as_asked

__all__ = ["log_softmax", "softmax"]


def _declare(
    last: Kernel[..., Any], last_backward: Kernel[..., Any], composed: Callable[..., Tensor]
) -> Primitive:
    """From the kernels for the last dimension. `composed` is the gradient in tensor ops."""
    logarithm = last is kernels.log_softmax

    def forward(x: Array, axis: int) -> Array:
        return last(x) if axis == x.ndim - 1 else kernels.softmax_along(x, axis, logarithm)

    def backward(grad: Array, y: Array, axis: int) -> Array:
        if axis == y.ndim - 1:
            return last_backward(grad, y)
        return kernels.softmax_along_backward(grad, y, axis, logarithm)

    first_order = Primitive(last_backward.name, backward)
    gradient = {"x": lambda g, y, axis: (composed if mode.grad else first_order)(g, y, axis)}
    return Primitive(last.name, forward, gradient=gradient, autocast=Cast.FLOAT32_ON_GPU)


_softmax = _declare(
    kernels.softmax,
    kernels.softmax_backward,
    lambda g, y, axis: y * (g - (g * y).sum(axis, True)),
)
_log_softmax = _declare(
    kernels.log_softmax,
    kernels.log_softmax_backward,
    lambda g, y, axis: g - y.exp() * g.sum(axis, True),
)


def _along(primitive: Primitive, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    x = as_asked(x, dtype)
    check_floating(primitive.name, x)
    shape = shape_of(x)
    axis = axis_of(dim, len(shape))
    if 0 in shape:
        return x.clone()
    return as_asked(primitive(x, axis) if shape else primitive(x[None], 0)[0], dtype)


@op
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _along(_softmax, input, dim, dtype)


@op
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _along(_log_softmax, input, dim, dtype)


@methods
class SoftmaxMethods:
    """Softmax as methods."""

    softmax = softmax
    log_softmax = log_softmax
