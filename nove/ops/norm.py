"""Normalisation over the last dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.fused import fused
from nove.autograd.primitive import Spec
from nove.autograd.tensor import Tensor, array_of, dtype_of, shape_of
from nove.backend.dtypes import BY_NUMPY, Array, compute_type, finfo
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.kernels import norm as kernels
from nove.kernels.norm import affine
from nove.ops.arguments import check_floating, integers
from nove.ops.conversion import upcast
from nove.ops.op import op
from nove.ops.windows import Ints, Sizes


def check_companions(name: str, x: Tensor, shape: Ints, **companions: Tensor | None) -> None:
    """Refuse weights or statistics that lack `shape`, or the dtype of `x` or of its arithmetic."""
    check_floating(name, x)
    dtype = dtype_of(x)
    for what, tensor in companions.items():
        if tensor is None:
            continue
        array = array_of(tensor)
        if array.shape != shape:
            raise ShapeError(
                f"{name}: an input of shape {shape_of(x)} needs a {what} of shape {shape}, "
                f"not {array.shape}."
            )
        if array.dtype != dtype and array.dtype != compute_type(dtype):
            raise DTypeError(
                f"{name}: a {dtype} input does not go with a {array.dtype} {what}; "
                "convert with to()."
            )


def checked_eps(name: str, eps: float) -> float:
    """`eps` as a float."""
    if not (value := float(eps)) >= 0:
        raise ArgumentError(f"{name}: eps must be a number of at least 0, not {eps!r}.")
    return value


def standardised(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps)` over `axes`, from simple ops."""
    x = upcast(x)
    centred = x - x.mean(axes, True)
    return centred * ((centred * centred).mean(axes, True) + eps).rsqrt()


def _trailing(name: str, x: Tensor, normalized_shape: Sizes) -> Ints:
    shape = integers([normalized_shape])
    if not shape or shape_of(x)[-len(shape) :] != shape:
        raise ShapeError(
            f"{name}: an input of shape {shape_of(x)} does not end in normalized_shape {shape}."
        )
    return shape


def _flat(vector: Array | None) -> Array | None:
    return vector if vector is None or vector.ndim == 1 else vector.reshape(-1)


def _rows(x: Array, shape: Ints) -> Array:
    return x.reshape(-1, math.prod(shape))


def _statistic(x: Any, shape: Ints) -> Spec:
    return Spec((math.prod(x.shape[: -len(shape)]),), compute_type(x.dtype))


def _layer_norm_kernel(
    x: Array, weight: Array | None, bias: Array | None, shape: Ints, eps: float
) -> tuple[Array, ...]:
    y, mean, rstd = kernels.layer_norm(_rows(x, shape), _flat(weight), _flat(bias), eps)
    return y.reshape(x.shape), mean, rstd


def _layer_norm_gradients(grad: Array, x: Array, weight: Array | None, *rest: Any) -> list[Array]:
    _, shape, _, mean, rstd = rest
    x_grad, weight_grad, bias_grad = kernels.layer_norm_backward(
        _rows(grad, shape), _rows(x, shape), mean, rstd, _flat(weight)
    )
    return [x_grad.reshape(x.shape), weight_grad.reshape(shape), bias_grad.reshape(shape)]


def _layer_norm_composed(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Ints, eps: float
) -> Tensor:
    return affine(standardised(x, tuple(range(-len(shape), 0)), eps), weight, bias).to(x.dtype)


_layer_norm = fused(
    "layer_norm",
    _layer_norm_kernel,
    lambda x, weight, bias, shape, eps: [x, *[_statistic(x, shape)] * 2],
    _layer_norm_gradients,
    _layer_norm_composed,
    inputs=3,
    outputs=("y", "mean", "rstd"),
    saves=("mean", "rstd"),
    autocast=Cast.FLOAT32_ON_GPU,
)


@op
def layer_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, over the last dimensions."""
    shape = _trailing("layer_norm", input, normalized_shape)
    check_companions("layer_norm", input, shape, weight=weight, bias=bias)
    arguments = input, weight, bias, shape, checked_eps("layer_norm", eps)
    return _layer_norm_composed(*arguments) if 0 in shape_of(input) else _layer_norm(*arguments)[0]


def _rms_norm_kernel(
    x: Array, weight: Array | None, shape: Ints, eps: float
) -> tuple[Array, Array]:
    y, rstd = kernels.rms_norm(_rows(x, shape), _flat(weight), eps)
    return y.reshape(x.shape), rstd


def _rms_norm_gradients(
    grad: Array, x: Array, weight: Array | None, shape: Ints, eps: float, rstd: Array
) -> list[Array]:
    found = kernels.rms_norm_backward(_rows(grad, shape), _rows(x, shape), rstd, _flat(weight))
    return [found[0].reshape(x.shape), found[1].reshape(shape)]


def _rms_norm_composed(x: Tensor, weight: Tensor | None, shape: Ints, eps: float) -> Tensor:
    wide = upcast(x)
    power = (wide * wide).mean(tuple(range(-len(shape), 0)), True)
    return affine(wide * (power + eps).rsqrt(), weight, None).to(x.dtype)


_rms_norm = fused(
    "rms_norm",
    _rms_norm_kernel,
    lambda x, weight, shape, eps: [x, _statistic(x, shape)],
    _rms_norm_gradients,
    _rms_norm_composed,
    inputs=2,
    outputs=("y", "rstd"),
    saves=("rstd",),
)


@op
def rms_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, over the last dimensions.

    `eps` defaults to that of the dtype in which the mean is computed.
    """
    shape = _trailing("rms_norm", input, normalized_shape)
    check_companions("rms_norm", input, shape, weight=weight)
    floor = finfo(BY_NUMPY[compute_type(dtype_of(input))]).eps if eps is None else eps
    arguments = input, weight, shape, checked_eps("rms_norm", floor)
    return _rms_norm_composed(*arguments) if 0 in shape_of(input) else _rms_norm(*arguments)[0]
