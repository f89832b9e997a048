"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, methods
from nove.backend import dtypes
from nove.backend.table import Kernel
from nove.kernels import softmax as kernels
from nove.ops.arguments import axis_of, check_floating
from nove.ops.op import op
from nove.ops.reduction import as_asked

__all__ = ["log_softmax", "softmax"]


def _declare(
    forward: Kernel[..., Any], backward: Kernel[..., Any], composed: Callable[..., Tensor]
) -> Primitive:
    """A primitive over the last dimension. `composed` is its `backward` kernel in tensor ops."""
    first_order = Primitive(backward.name, backward)
    gradient = {"x": lambda g, y: composed(g, y) if mode.grad else first_order(g, y)}
    return Primitive(forward.name, forward, gradient=gradient, autocast=Cast.FLOAT32_ON_GPU)


_softmax = _declare(
    kernels.softmax, kernels.softmax_backward, lambda g, y: y * (g - (g * y).sum(-1, True))
)
_log_softmax = _declare(
    kernels.log_softmax, kernels.log_softmax_backward, lambda g, y: g - y.exp() * g.sum(-1, True)
)


def _along(last: Primitive, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    """Apply to any dimension a primitive that works on the last."""
    x = as_asked(x, dtype)
    check_floating(last.name, x)
    axis = axis_of(dim, x.ndim)
    if x.numel() == 0:
        return x.clone()
    if x.ndim == 0:
        return as_asked(last(x[None])[0], dtype)
    y = last(x) if axis == x.ndim - 1 else last(x.movedim(axis, -1)).movedim(-1, axis)
    return as_asked(y, dtype)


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
