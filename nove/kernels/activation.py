"""Elementwise activations. A backward kernel takes the input `x` or the result `y`."""

from math import pi, sqrt
from typing import Any

from nove.backend.dtypes import Array
from nove.kernels.formulas import formula_kernel

TANH_SCALE, TANH_CUBIC = sqrt(2 / pi), 0.044715
"""GELU's approximation takes the normal distribution as (1 + tanh(a * (x + b * x**3))) / 2."""


def _normal_cdf(m: Any, x: Array, approximate: bool) -> Array:
    if approximate:
        return m.logistic(2 * TANH_SCALE * (x + TANH_CUBIC * x * x * x))
    return m.normal_cdf(x)


@formula_kernel
def relu(m: Any, x: Array) -> Array:
    """max(x, 0), which keeps NaN."""
    return m.maximum(x, 0)


@formula_kernel
def relu_backward(m: Any, grad: Array, y: Array) -> Array:
    """The gradient of `relu`."""
    return m.where(y <= 0, 0, grad)


@formula_kernel
def sigmoid(m: Any, x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return m.logistic(x)


@formula_kernel
def sigmoid_backward(m: Any, grad: Array, y: Array) -> Array:
    """The gradient of `sigmoid`."""
    return grad * (1 - y) * y


@formula_kernel
def tanh(m: Any, x: Array) -> Array:
    """The hyperbolic tangent."""
    return m.tanh(x)


@formula_kernel
def tanh_backward(m: Any, grad: Array, y: Array) -> Array:
    """The gradient of `tanh`."""
    return grad * (1 - y * y)


@formula_kernel
def silu(m: Any, x: Array) -> Array:
    """x * sigmoid(x)."""
    return x * m.logistic(x)


@formula_kernel
def silu_backward(m: Any, grad: Array, x: Array) -> Array:
    """The gradient of `silu`."""
    gate = m.logistic(x)
    return grad * gate * (1 + x * (1 - gate))


@formula_kernel
def gelu(m: Any, x: Array, approximate: bool) -> Array:
    """x times the standard normal distribution function, or its tanh approximation."""
    return x * _normal_cdf(m, x, approximate)


@formula_kernel
def gelu_backward(m: Any, grad: Array, x: Array, approximate: bool) -> Array:
    """The gradient of `gelu`."""
    cdf = _normal_cdf(m, x, approximate)
    if approximate:
        density = cdf * (1 - cdf) * 2 * TANH_SCALE * (1 + 3 * TANH_CUBIC * x * x)
    else:
        density = m.normal_pdf(x)
    return grad * (cdf + x * density)
