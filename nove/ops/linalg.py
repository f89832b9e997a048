"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, array_of, dtype_of, methods, shape_of
from nove.backend.devices import backend_of
from nove.backend.dtypes import FLOAT32, LOW_PRECISION, Array, compute_type, upcast_array
from nove.backend.table import as_dtype
from nove.errors import DTypeError, ShapeError
from nove.kernels import linalg as kernels
from nove.kernels.elementwise import contiguous
from nove.ops.arguments import check_floating, one_dtype, operands
from nove.ops.contraction import (
    CONTRACTION_GRADIENTS,
    Contraction,
    Shape,
    contract,
    contraction_spec,
    labelled,
)
from nove.ops.op import Method, op, reflected

__all__ = ["bmm", "dot", "matmul", "mm", "outer"]


def _mismatch(name: str, a: Shape, b: Shape, why: str) -> ShapeError:
    return ShapeError(f"{name} cannot multiply shapes {tuple(a)} and {tuple(b)}: {why}.")


def _multiplied(a: Array, b: Array, contraction: Contraction) -> Array:
    one_dtype("matmul", a, b)
    if b.ndim == 1:
        return _multiplied(a, b[:, None], contraction)[..., 0]
    if a.ndim != 2 == b.ndim:
        return kernels.matmul(as_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
    return kernels.matmul(a[None], b)[..., 0, :] if a.ndim == 1 else kernels.matmul(a, b)


# Unlike `contract`, it always gives a row-major result.
_product = Primitive(
    "matmul", _multiplied, contraction_spec, CONTRACTION_GRADIENTS, autocast=Cast.HALF
)
allow_complex(_product, contract, holomorphic=True)


@lru_cache(maxsize=1024)
def _as_contraction(a: Shape, a_strides: Shape, b: Shape, b_strides: Shape) -> Contraction:
    if not a or not b:
        raise _mismatch("matmul", a, b, "each needs at least one dimension")
    if a[-1] != b[-2:][0]:
        raise _mismatch("matmul", a, b, f"the inner sizes are {a[-1]} and {b[-2:][0]}")
    if any(m != n and 1 not in (m, n) for m, n in zip(a[-3::-1], b[-3::-1], strict=False)):
        raise _mismatch("matmul", a, b, "their leading dimensions do not broadcast")
    batch = np.broadcast_shapes(a[:-2], b[:-2])
    rows, columns = "m"[: len(a) - 1], "n"[: len(b) - 1]
    return (
        labelled([*range(2 - len(a), 0), *rows, "k"], a, a_strides),
        labelled([*range(2 - len(b), 0), "k", *columns], b, b_strides),
        labelled([*range(-len(batch), 0), *rows, *columns], (*batch, *a[-2:-1], *b[1:][-1:])),
    )


@op
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`. Vectors count as a row and a column, and leading dimensions broadcast."""
    a, b = operands(input, other)
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        raise DTypeError("matmul needs two tensors; to scale one, use *.")
    x, y = array_of(a), array_of(b)
    return _product(a, b, _as_contraction(x.shape, x.strides, y.shape, y.strides))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    if (input.ndim, mat2.ndim) != (2, 2):
        raise _mismatch("mm", input.shape, mat2.shape, "both must be matrices")
    return matmul(input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    a, b = shape_of(input), shape_of(mat2)
    if len(a) != 3 or len(b) != 3 or a[0] != b[0]:
        raise _mismatch("bmm", a, b, "both must be batches of as many matrices")
    return matmul(input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    if (input.ndim, tensor.ndim) != (1, 1):
        raise _mismatch("dot", input.shape, tensor.shape, "both must be vectors")
    return matmul(input, tensor)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of products of two vectors' elements."""
    if (input.ndim, vec2.ndim) != (1, 1):
        raise _mismatch("outer", input.shape, vec2.shape, "both must be vectors")
    return input[:, None] * vec2


def as_rows(x: Array) -> Array:
    """`(..., N)` as a matrix."""
    if x.ndim == 2:
        return x
    if x.ndim > 2 and not x.flags.c_contiguous and x.strides[0] < x.strides[1]:
        x = contiguous(x)  # the kernel is quicker than the copy that reshape would make
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def with_width(x: Any, width: int) -> Spec:
    """The rule of a result like `x` but for its last size."""
    return Spec((*x.shape[:-1], width), x.dtype)


def _is_wide(bias: Array, x: Array) -> bool:
    """Whether it is a float32 bias for half precision, as autocast leaves it on a GPU."""
    return bias.dtype == FLOAT32 and x.dtype in LOW_PRECISION and backend_of(bias).name == "cuda"


def _affine(x: Array, weight: Array, bias: Array | None) -> Array:
    has_other_bias = bias is not None and bias.dtype is not x.dtype and not _is_wide(bias, x)
    if x.dtype is not weight.dtype or has_other_bias:
        mixed = x.dtype == FLOAT32 and weight.dtype in LOW_PRECISION
        one_dtype(
            "linear",
            x,
            *(upcast_array(w) if mixed else w for w in (weight[:0], bias) if w is not None),
        )
    if x.ndim == 2:
        return kernels.linear(x, weight, bias)
    return kernels.linear(as_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))


def _affine_gradients(
    grad: Array, x: Array | None, weight: Array | None, with_bias: bool
) -> Sequence[Array | None]:
    rows = None if x is None else as_rows(x)
    # The others may be in float32. The engine rounds them, unless autocast would widen them again.
    x_grad, *others = kernels.linear_backward(
        as_rows(grad), rows, as_dtype(weight, grad.dtype), with_bias
    )
    x_grad = as_dtype(x_grad, grad.dtype)
    if x_grad is not None and grad.ndim != 2:
        x_grad = x_grad.reshape(*grad.shape[:-1], x_grad.shape[1])
    return x_grad, *others


_linear_backward = Primitive(
    "linear_backward",
    _affine_gradients,
    lambda grad, x, weight, with_bias: [
        None if weight is None else with_width(grad, weight.shape[1]),
        None if x is None else Spec((grad.shape[-1], x.shape[-1]), compute_type(grad.dtype)),
        Spec(grad.shape[-1:], compute_type(grad.dtype)) if with_bias else None,
    ],
)


@lru_cache(maxsize=256)
def _linear_axes(shape: Shape, inputs: int) -> Contraction:
    """Those of the input, the weight and a result of this shape."""
    leading = range(len(shape) - 1)
    x, y = labelled([*leading, "k"], (*shape[:-1], inputs)), labelled([*leading, "n"], shape)
    return x, labelled("nk", (shape[-1], inputs)), y


def _linear_gradients(
    g: Tensor, needs: list[bool], x: Tensor | None, weight: Tensor | None
) -> Sequence[Tensor | None]:
    x, weight = x if needs[1] else None, weight if needs[0] else None
    if not mode.grad:
        return _linear_backward(g, x, weight, needs[2])
    other = weight if x is None else x
    x_axes, weight_axes, axes = _linear_axes(shape_of(g), 1 if other is None else other.shape[-1])
    return (
        None if weight is None else contract(g, weight.to(g.dtype), (axes, weight_axes, x_axes)),
        None if x is None else contract(g, x, (axes, x_axes, weight_axes)),
        g,
    )


_linear = Primitive(
    "linear",
    _affine,
    lambda x, weight, bias: with_width(x, weight.shape[0]),
    _linear_gradients,
    autocast=Cast.HALF_BUT_BIAS,
    only_for={"x": "weight", "weight": "x"},
)


@op
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, from `(..., in)` to `(..., out)`. `weight` is `(out, in)`.

    A float32 input may meet a weight and a bias in half precision. The result is float32.
    """
    if dtype_of(input) is not FLOAT32 and not input.is_floating_point():
        if weight.is_floating_point() and not input.is_complex():
            check_floating("linear", input)
        return matmul(input, weight.t()) + (0 if bias is None else bias)
    shape, filters = shape_of(input), shape_of(weight)
    if not shape or len(filters) not in (1, 2) or shape[-1] != filters[-1]:
        raise ShapeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {filters}; "
            "their last sizes must be equal."
        )
    if len(filters) == 2 and (bias is None or shape_of(bias) == filters[:1]):
        return _linear(input, weight, bias)
    y = _linear(input, weight, None) if len(filters) == 2 else linear(input, weight[None])[..., 0]
    return y if bias is None else y + bias.to(y.dtype).expand(y.shape)


@methods
class LinalgMethods:
    """Matrix products as methods and operators."""

    matmul = __matmul__ = matmul
    mm = mm
    bmm = bmm
    dot = dot
    outer = outer
    __rmatmul__: Method = reflected(matmul)
