"""Elementwise activations and their gradients."""

from math import pi, sqrt

from nove.backend.dtypes import Array
from nove.cpu.jit.functions import exp, logistic, tanh
from nove.cpu.jit.language import inline
from nove.cpu.jit.tasks import stand_in
from nove.cpu.jit.vector import Vector, maximum, where
from nove.cpu.special import scaled_erfc
from nove.cpu.vectorize import binary, unary
from nove.kernels import activation as portable
from nove.kernels.activation import TANH_CUBIC, TANH_SCALE

_ROOT_HALF, _NORMAL_PEAK = sqrt(0.5), 1 / sqrt(2 * pi)


@inline
def _relu(x: Vector) -> Vector:
    return maximum(x, 0)


@inline
def _relu_backward(grad: Vector, y: Vector) -> Vector:
    return where(y <= 0, 0, grad)


@inline
def _sigmoid_backward(grad: Vector, y: Vector) -> Vector:
    return grad * (1 - y) * y


@inline
def _tanh_backward(grad: Vector, y: Vector) -> Vector:
    return grad * (1 - y * y)


@inline
def _silu(x: Vector) -> Vector:
    return x * logistic(x)


@inline
def _silu_backward(grad: Vector, x: Vector) -> Vector:
    gate = logistic(x)
    return grad * gate * (1 + x * (1 - gate))


@inline
def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The standard normal distribution function and density."""
    bell = exp(-0.5 * x * x)
    tail = 0.5 * scaled_erfc(x * _ROOT_HALF) * bell
    return where(x < 0, tail, 1 - tail), bell * _NORMAL_PEAK


@inline
def _nearly_normal(x: Vector) -> tuple[Vector, Vector]:
    cdf = logistic(2 * TANH_SCALE * (x + TANH_CUBIC * x * x * x))
    return cdf, cdf * (1 - cdf) * (2 * TANH_SCALE) * (1 + 3 * TANH_CUBIC * x * x)


@inline
def _exact_gelu(x: Vector) -> Vector:
    return x * _normal(x)[0]


@inline
def _exact_gelu_backward(grad: Vector, x: Vector) -> Vector:
    cdf, density = _normal(x)
    return grad * (cdf + x * density)


@inline
def _tanh_gelu(x: Vector) -> Vector:
    return x * _nearly_normal(x)[0]


@inline
def _tanh_gelu_backward(grad: Vector, x: Vector) -> Vector:
    cdf, density = _nearly_normal(x)
    return grad * (cdf + x * density)


stand_in(portable.relu)(unary(_relu))
stand_in(portable.relu_backward)(binary(_relu_backward))
stand_in(portable.sigmoid)(unary(logistic, cost=2))
stand_in(portable.sigmoid_backward)(binary(_sigmoid_backward))
stand_in(portable.tanh)(unary(tanh, cost=2))
stand_in(portable.tanh_backward)(binary(_tanh_backward))
stand_in(portable.silu)(unary(_silu, cost=2))
stand_in(portable.silu_backward)(binary(_silu_backward, cost=2))
_GELU = unary(_exact_gelu, cost=4), unary(_tanh_gelu, cost=4)
_GELU_BACKWARD = binary(_exact_gelu_backward, cost=4), binary(_tanh_gelu_backward, cost=4)


@stand_in(portable.gelu)
def _gelu(x: Array, approximate: bool) -> Array:
    return _GELU[approximate](x)


@stand_in(portable.gelu_backward)
def _gelu_backward(grad: Array, x: Array, approximate: bool) -> Array:
    return _GELU_BACKWARD[approximate](grad, x)
