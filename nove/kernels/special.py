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


def erfcx(x: Array) -> Array:
    """`exp(x ** 2) * erfc(x)`, for float64. From `FAR` on, it is Laplace's continued fraction."""
    xp, size = namespace(x), abs(x)
    fraction = size
    for k in range(14, 0, -1):
        fraction = size + (k / 2) / fraction
    near = _evaluate(tail, (16 / 3) / (2 + size) - 5 / 3, 18)
    y = xp.where(size < FAR, near, 1 / (math.sqrt(math.pi) * fraction))
    return xp.where(x < 0, 2 * xp.exp(x * x) - y, y)


def erfc(x: Array) -> Array:
    """`1 - erf(x)`, for float64."""
    xp = namespace(x)
    y = erfcx(abs(x)) * xp.exp(-x * x)
    return xp.where(abs(x) < 0.5, 1 - erf(x), xp.where(x < 0, 2 - y, y))


def log_ndtr(x: Array) -> Array:
    """The logarithm of the standard normal distribution function, for float64."""
    xp, t = namespace(x), x * math.sqrt(0.5)
    return xp.where(x < 0, xp.log(erfcx(-t) / 2) - t * t, xp.log1p(-erfc(t) / 2))


def ndtri(p: Array) -> Array:
    """The standard normal quantile, for float64, by Newton's method on the logarithm of `p`."""
    xp = namespace(p)
    lower = xp.minimum(p, 1 - p)
    goal = xp.log(lower)
    start = xp.sqrt(-2 * goal)
    x = xp.log(math.sqrt(2 * math.pi) * start) / start - start
    for _ in range(4):
        half = erfcx(-x * math.sqrt(0.5)) / 2
        x = x - (xp.log(half) - x * x / 2 - goal) * half * math.sqrt(2 * math.pi)
    # Near 0 the logarithms cancel, so a last step there is on `erf`.
    x = xp.where(x > -1, x - (erf(x * math.sqrt(0.5)) / 2 - (lower - 0.5)) / normal_pdf(x), x)
    return xp.where(xp.isinf(goal), math.inf, abs(x)) * xp.sign(p - 0.5)


def bessel_i(x: Array, order: int, scaled: bool) -> Array:
    """The modified Bessel function of order 0 or 1, for float64; over `exp(|x|)` if `scaled`."""
    xp, size = namespace(x), abs(x)
    near, far, square, reciprocal = xp.ones_like(x), xp.ones_like(x), x * x, 1 / size
    for k in range(34, 0, -1):  # the power series, and the asymptotic one
        _horner_step(near, square, 1 / (4 * k * (k + order)))
        _horner_step(far, reciprocal, ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    near *= (size / 2) ** order * xp.exp(-size)
    y = xp.where(size < 19, near, far / xp.sqrt(2 * math.pi * size)) * xp.sign(x) ** order
    return y if scaled else y * xp.exp(size)


def _horner_step(total: Array, x: Array, ratio: float) -> None:
    total *= x
    total *= ratio
    total += 1
