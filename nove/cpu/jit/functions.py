"""Elementary functions of vectors, to within a few units in the last place."""

from math import log

from nove.cpu.jit.language import inline
from nove.cpu.jit.vector import Vector, as_exponent, maximum, minimum

_LOG2_E = 1 / log(2)
_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 126  # adding it leaves round(x) + 126 in a float's lowest bits


@inline
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """`(s, p)` with exp(x) = 2 * s * (1 + p), where s is a power of two and |p| < 0.42."""
    shifted = x * _LOG2_E + _ROUNDER
    n = shifted - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return as_exponent(shifted), r + r * r * (1 / 2 + r * (1 / 6 + r * series))


@inline
def exp(x: Vector) -> Vector:
    """e**x. Results below 2e-38 are 0, which keeps slow subnormal numbers out of later work."""
    scale, rest = _split_exp(minimum(maximum(x, -87.3), 89.0))
    return scale * (2 * rest + 2)


@inline
def logistic(x: Vector) -> Vector:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + exp(0 - x))


@inline
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent, through exp(2x) - 1 so that it stays accurate near 0."""
    scale, rest = _split_exp(minimum(maximum(x + x, -20.0), 20.0))
    half = scale * rest + (scale - 0.5)
    return half / (half + 1)
