"""The gamma distribution's CDF, and the derivative of a draw by its shape, for float64.

Both are integrals over the tail on one side of `x`. With `t = x * exp(s)` and `s` from 0 outwards,
the density there is `exp(a * s - x * expm1(s))` times that at `x`. A double-exponential rule
integrates it in a fixed number of steps, whatever `a` is.
"""

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.kernels.gamma import lgamma, polygamma

_STEP, _BLOCK = 0.125, 1 << 12
_GRID = np.arange(-3.25, 4, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))


def _tail(a: Array, x: Array) -> tuple[Array, Array]:
    """The integrals of that ratio, and of `s` times it. The first is negative for a lower tail."""
    xp = namespace(a)
    nodes, weights = xp.asarray(_NODES), xp.asarray(_WEIGHTS)
    below = -xp.maximum(a - x, xp.minimum(a, xp.sqrt(a)))
    unit = 1 / xp.where(x < xp.maximum(a, 1), below, xp.maximum(x - a, xp.sqrt(x)))
    mass, moment = xp.empty_like(a), xp.empty_like(a)
    for start in range(0, len(a), _BLOCK):
        part = slice(start, start + _BLOCK)
        s = unit[part, None] * nodes
        ratio = xp.exp(a[part, None] * s - x[part, None] * xp.expm1(s))
        mass[part], moment[part] = ratio @ weights, (ratio * s) @ weights
    return mass * unit, moment * unit


@np.errstate(all="ignore")
def gamma_cdf(a: Array, x: Array) -> Array:
    """The regularised lower incomplete gamma function, for arrays of one shape."""
    xp, shape, a, x = namespace(a), a.shape, a.reshape(-1), x.reshape(-1)
    mass = _tail(a, x)[0]
    tail = mass * xp.exp(a * xp.log(x) - x - lgamma(a))
    return xp.where(x == np.inf, 1, xp.where(mass < 0, -tail, 1 - tail)).reshape(shape)


@np.errstate(all="ignore")
def log_gamma_slope(a: Array, log_x: Array) -> Array:
    """The derivative of `log(x)` by `a`, if `gamma_cdf(a, x)` is to stay the same."""
    xp, shape, a, log_x = namespace(a), a.shape, a.reshape(-1), log_x.reshape(-1)
    mass, moment = _tail(a, xp.exp(log_x))
    return ((log_x - polygamma(a, 0)) * mass + moment).reshape(shape)
