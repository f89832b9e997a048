"""Elementwise activations. A backward kernel takes the input `x` or the result `y`."""

from math import pi, sqrt

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel
from nove.kernels.special import erfc_of_magnitude

TANH_SCALE, TANH_CUBIC = sqrt(2 / pi), 0.044715
"""GELU's approximation takes the normal distribution as (1 + tanh(a * (x + b * x**3))) / 2."""


def logistic(x: Array) -> Array:
    """1 / (1 + exp(-x)), for use inside portable kernels."""
    return 1 / (1 + namespace(x).exp(-x))


def _normal_cdf(x: Array, approximate: bool) -> Array:
    if approximate:
        return logistic(2 * TANH_SCALE * (x + TANH_CUBIC * x * x * x))
    tail = 0.5 * erfc_of_magnitude(x * sqrt(0.5))
    return namespace(x).where(x < 0, tail, 1 - tail)


@expects(x="*S")
@kernel
def relu(x: Array) -> Array:
    """max(x, 0), which keeps NaN."""
    return namespace(x).maximum(x, 0)


@expects(grad="*S", y="*S")
@kernel
def relu_backward(grad: Array, y: Array) -> Array:
    """The gradient of `relu`."""
    return namespace(y).where(y <= 0, 0, grad)


@expects(x="*S")
@kernel
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return logistic(x)


@expects(grad="*S", y="*S")
@kernel
def sigmoid_backward(grad: Array, y: Array) -> Array:
    """The gradient of `sigmoid`."""
    return grad * (1 - y) * y


@expects(x="*S")
@kernel
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return namespace(x).tanh(x)


@expects(grad="*S", y="*S")
@kernel
def tanh_backward(grad: Array, y: Array) -> Array:
    """The gradient of `tanh`."""
    return grad * (1 - y * y)


@expects(x="*S")
@kernel
def silu(x: Array) -> Array:
    """x * sigmoid(x)."""
    return x * logistic(x)


@expects(grad="*S", x="*S")
@kernel
def silu_backward(grad: Array, x: Array) -> Array:
    """The gradient of `silu`."""
    gate = logistic(x)
    return grad * gate * (1 + x * (1 - gate))


@expects(x="*S")
@kernel
def gelu(x: Array, approximate: bool) -> Array:
    """x times the standard normal distribution function, or its tanh approximation."""
    return x * _normal_cdf(x, approximate)


@expects(grad="*S", x="*S")
@kernel
def gelu_backward(grad: Array, x: Array, approximate: bool) -> Array:
    """The gradient of `gelu`."""
    cdf = _normal_cdf(x, approximate)
    if approximate:
        density = cdf * (1 - cdf) * 2 * TANH_SCALE * (1 + 3 * TANH_CUBIC * x * x)
    else:
        density = namespace(x).exp(-0.5 * x * x) / sqrt(2 * pi)
    return grad * (cdf + x * density)
