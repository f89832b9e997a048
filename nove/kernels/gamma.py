"""The logarithm of the gamma function and its derivatives, for float64.

Each moves its argument up by `_SHIFT`, where Stirling's series has converged, and reflects a
negative one.
"""

import math
from functools import cache

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import Array

_SHIFT = 10
_BERNOULLI = {
    2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6,
    16: -3617 / 510,
}  # fmt: skip


def _series(z: Array, order: int) -> Array:
    """The Bernoulli numbers' part of Stirling's series for a derivative, times `z ** order`."""
    total, step = 0, 1 / (z * z)
    for k, number in reversed(_BERNOULLI.items()):
        total = (total + number * (math.factorial(k + order - 2) / math.factorial(k))) * step
    return total * z


def lgamma(x: Array) -> Array:
    """`log(abs(gamma(x)))`."""
    xp, size = namespace(x), abs(x)
    small = xp.minimum(size, _SHIFT)
    rising = math.prod(small + k for k in range(_SHIFT))
    z = xp.where(size < _SHIFT, size + _SHIFT, size)
    y = (z - 0.5) * xp.log(z) - z + math.log(2 * math.pi) / 2 + _series(z, 0)
    y = y - xp.log(xp.where(size < _SHIFT, rising, 1))
    sine = xp.sin(math.pi * abs(x - xp.rint(x)))
    y = xp.where(x < 0, math.log(math.pi) - xp.log(size) - xp.log(sine) - y, y)
    return xp.where(xp.isinf(x), math.inf, xp.where((x == 1) | (x == 2), 0, y))


@cache
def _cotangent_derivative(n: int) -> list[float]:
    """Derivative `n` of the cotangent as a polynomial in it, highest power first."""
    polynomial = np.poly1d([1.0, 0])
    for _ in range(n):
        polynomial = polynomial.deriv() * np.poly1d([-1.0, 0, -1])
    return [float(coefficient) for coefficient in polynomial.coefficients]


def polygamma(x: Array, n: int) -> Array:
    """Derivative `n + 1` of `lgamma`."""
    xp, sign, factorial = namespace(x), (-1) ** (n + 1), float(math.factorial(n))
    low = xp.where(x < 0, 1 - x, x)
    z = low + (_SHIFT + n)
    steps = sum(math.prod([1 / (low + k)] * (n + 1)) for k in range(_SHIFT + n))
    rest = (factorial / 2 + _series(z, n + 1)) / z ** (n + 1)
    leading = factorial / n / z**n if n else -xp.log(z)
    y = sign * (factorial * steps + leading + (rest if n > 1 else xp.where(xp.isinf(z), 0, rest)))
    # As in PyTorch, the first derivative is huge and not infinite at a negative integer.
    turns = x if n == 1 else x - xp.rint(x)
    cotangent, reflection = 1 / xp.tan(math.pi * turns), 0
    for coefficient in _cotangent_derivative(n):
        reflection = reflection * cotangent + coefficient
    y = xp.where(x < 0, -sign * y - math.pi ** (n + 1) * reflection, y)
    at_pole = sign * math.inf if n else xp.where(x == 0, -1 / x, math.nan)
    return xp.where((x <= 0) & ((turns == 0) | (xp.isinf(x) & (n > 1))), at_pole, y)
