"""The error function, from the portable kernel's polynomials."""

from nove.cpu.jit.functions import exp
from nove.cpu.jit.language import inline
from nove.cpu.jit.tasks import stand_in
from nove.cpu.jit.vector import Vector, absolute, minimum, splat, where
from nove.cpu.vectorize import unary
from nove.kernels import special as portable
from nove.kernels.special import FAR

_TAIL = tuple(portable.coefficients(portable.tail, 8))
_NEAR_ZERO = tuple(portable.coefficients(portable.near_zero, 6))


@inline
def _polynomial(coefficients: tuple[float, ...], u: Vector) -> Vector:
    total = splat(coefficients[0])
    for index in range(1, len(coefficients)):
        total = total * u + coefficients[index]
    return total


@inline
def scaled_erfc(x: Vector) -> Vector:
    """erfc(|x|) * exp(x**2)."""
    return _polynomial(_TAIL, (16 / 3) / (2 + minimum(absolute(x), FAR)) - 5 / 3)


@inline
def _erf(x: Vector) -> Vector:
    magnitude = 1 - scaled_erfc(x) * exp(0 - x * x)
    far = where(x < 0, 0 - magnitude, magnitude)
    return where(absolute(x) < 1, x * _polynomial(_NEAR_ZERO, 2 * x * x - 1), far)


stand_in(portable.erf)(unary(_erf, cost=4))
