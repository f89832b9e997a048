"""Formulas for the transcendental functions that a formula's `m` lacks."""

import math
from typing import Any

_HUGE = 1e9  # from here on, 1 is lost beside the square


def asinh(m: Any, x: Any) -> Any:
    """The inverse hyperbolic sine."""
    size = m.abs(x)
    near = m.log1p(size + size * size / (1 + m.sqrt(1 + size * size)))
    return m.sign(x) * m.where(size > _HUGE, m.log(size) + math.log(2), near)


def acosh(m: Any, x: Any) -> Any:
    """The inverse hyperbolic cosine."""
    near = m.log1p(x - 1 + m.sqrt(x - 1) * m.sqrt(x + 1))
    return m.where(x > _HUGE, m.log(x) + math.log(2), near)


def erfinv(m: Any, x: Any) -> Any:
    """The inverse error function: Winitzki's approximation, and two steps of Halley's method."""
    size = m.abs(x)
    logarithm = m.log((1 - size) * (1 + size))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    y = m.sqrt(m.abs(m.sqrt(middle * middle - logarithm / 0.147) - middle))
    for _ in range(2):
        excess = m.where(y < 1, m.erf(y) - size, 1 - size - 2 * m.normal_cdf(-math.sqrt(2) * y))
        step = excess * (math.sqrt(math.pi) / 2) * m.exp(y * y)
        y = y - step / (1 + y * step)
    return m.sign(x) * m.where(size == 1, math.inf, y)


def sinc(m: Any, x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`."""
    return m.where(x == 0, 1, m.sin(math.pi * x) / (math.pi * x))


def sinc_backward(m: Any, g: Any, x: Any, y: Any) -> Any:
    """Near 0, where the terms of the derivative cancel, it is a series."""
    square = (math.pi * x) ** 2
    series = -(math.pi**2) / 3 * x * (1 - square / 10 * (1 - square / 28))
    return g * m.where(square < 1e-3, series, (m.cos(math.pi * x) - y) / x)
