"""Functions that NumPy lacks. erf comes from polynomials fitted to `math.erf` on first use."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel

FAR = 6.0  # erfc is below 3e-17 from here on


def near_zero(u: float) -> float:
    """erf(x) / x, with x**2 in [0, 1] mapped to u in [-1, 1]."""
    x = math.sqrt((u + 1) / 2)
    return math.erf(x) / x


def tail(u: float) -> float:
    """erfc(x) * exp(x**2), with 2 / (2 + x) for x in [0, FAR] mapped to u in [-1, 1]."""
    x = 16 / (3 * u + 5) - 2
    return math.erfc(x) * math.exp(x * x)


@cache
def coefficients(function: Callable[[float], float], degree: int) -> list[float]:
    """A polynomial that follows `function` on [-1, 1], highest power first."""
    chebyshev = np.polynomial.chebyshev
    series = chebyshev.chebinterpolate(np.vectorize(function), degree)
    return [float(c) for c in chebyshev.cheb2poly(series)[::-1]]


def _evaluate(function: Callable[[float], float], u: Array, degree: int) -> Array:
    first, second, *rest = coefficients(function, degree)
    total = u * first + second
    for coefficient in rest:
        total *= u
        total += coefficient
    return total


def _erfc_of_magnitude(x: Array) -> Array:
    """erfc(|x|)."""
    xp = namespace(x)
    u = (16 / 3) / (2 + xp.minimum(abs(x), FAR)) - 5 / 3
    return _evaluate(tail, u, 18 if x.itemsize == 8 else 8) * xp.exp(-x * x)


@expects(x="*S")
@kernel
def erf(x: Array) -> Array:
    """The error function."""
    xp = namespace(x)
    small = x * _evaluate(near_zero, 2 * x * x - 1, 11 if x.itemsize == 8 else 6)
    return xp.where(abs(x) < 1, small, xp.copysign(1 - _erfc_of_magnitude(x), x))


def normal_cdf(x: Array) -> Array:
    """The standard normal distribution function, accurate in its lower tail."""
    beyond = 0.5 * _erfc_of_magnitude(x * math.sqrt(0.5))
    return namespace(x).where(x < 0, beyond, 1 - beyond)


def normal_pdf(x: Array) -> Array:
    """The standard normal density."""
    return namespace(x).exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def logistic(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + namespace(x).exp(-x))
