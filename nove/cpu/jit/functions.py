"""Elementary functions of vectors, to within a few units in the last place.

`FUNCTIONS` has what a formula's steps name, for generated kernels. Compiled code can call three.
"""

import operator
from collections.abc import Callable
from math import factorial, inf, log, nan, pi, sqrt
from typing import Any

import numpy as np
from llvmlite import ir

from nove.cpu.jit.lanes import F64, Lanes, clamp, fma, polynomial, select
from nove.cpu.jit.language import F32, I32, Builder, primitive
from nove.cpu.jit.target import LANES
from nove.cpu.jit.vector import Vector
from nove.kernels import special

_LOG2_E = 1 / log(2)
_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 126  # adding it leaves round(x) + 126 in a float's lowest bits
_HALF_PI_HIGH = round(pi / 2 * 2**27) / 2**27
_HALF_PI_LOW = pi / 2 - _HALF_PI_HIGH + 6.123233995736766e-17  # what float64's pi / 2 lacks
_LARGE_ANGLE = 2.0**24


def _exp_series(first: int, last: int) -> list[float]:
    return [1 / factorial(power) for power in range(last, first - 1, -1)]


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """`(s, p)` with exp(x) = 2 * _scale(s) * (1 + p), a power of two times about 1."""
    shifted = fma(x, _LOG2_E, _ROUNDER)
    n = shifted - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return shifted, fma(r * r, polynomial(r, _exp_series(2, 7)), r)


def _scale(shifted: Lanes) -> Lanes:
    return (shifted.bits() << 23).floats()


def _flushed_exp(x: Lanes) -> Lanes:
    shifted, rest = _split_exp(clamp(x, -87.3, 89.0))
    return _scale(shifted) * fma(rest, 2, 2)


def _exp(x: Lanes) -> Lanes:
    """Results below 2e-38 are scaled in two steps. Those that round to 0 skip the slow second."""
    shifted, rest = _split_exp(clamp(x, -104.0, 89.0))
    tiny = x < -80
    factor = select(tiny, select(x < -103.98, 0, x.like(2.0**-39)), 2)
    return _scale(select(tiny, shifted + 40, shifted)) * fma(rest, factor, factor)


def _half_expm1(x: Lanes, limit: float) -> Lanes:
    shifted, rest = _split_exp(clamp(x, -20.0, limit))
    scale = _scale(shifted)
    return fma(scale, rest, scale - 0.5)


def _logistic(x: Lanes) -> Lanes:
    return 1 / (1 + _flushed_exp(-x))


def _tanh(x: Lanes) -> Lanes:
    """Through exp(2x) - 1, so that it stays accurate near 0."""
    half = _half_expm1(x + x, 20.0)
    return (half / (half + 1)).intrinsic("copysign", x)


def _half_exp(x: Lanes) -> Lanes:
    """exp(|x|) / 2, which is finite a little further than exp is."""
    shifted, rest = _split_exp(clamp(abs(x), 0.0, 90.0))
    return _scale(shifted - 2) * fma(rest, 4, 4)


def _sinh(x: Lanes) -> Lanes:
    half = _half_expm1(abs(x), 20.0)
    return select(abs(x) > 19, _half_exp(x), half + half / fma(half, 2, 1)).intrinsic("copysign", x)


def _cosh(x: Lanes) -> Lanes:
    half = _half_exp(x)
    return half + 0.25 / half


def _logarithm(x: Lanes, base: float, in_float64: bool = False) -> Lanes:
    """With x = m * 2**e and m near 1, log(m) is the series of 2 * atanh((m - 1) / (m + 1))."""
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**24, x).bits()
    shift = (bits - 0x3F3504F3) >> 23  # the bits of sqrt(1 / 2)
    m, e = (bits - (shift << 23)).floats(), shift.to("sitofp", F32)
    ordinary = select(tiny, e - 24, e)
    e = select(
        (x > 0) & (x < inf), ordinary, select(x.compare("==", 0), -inf, select(x < 0, nan, x))
    )
    if in_float64:
        m, e = m.to("fpext", F64), e.to("fpext", F64)
    s = (m - 1) / (m + 1)
    series = [2 / (power * log(base)) for power in range(13 if in_float64 else 9, 0, -2)]
    return fma(e, log(2) / log(base), s * polynomial(s * s, series))


def _log1p(x: Lanes) -> Lanes:
    u = x + 1
    lost = select((u > 0) & (u < 2.0**24), (x - (u - 1)) / u, 0)
    return (_logarithm(u, np.e) + lost).intrinsic("copysign", x)


def _pow(a: Lanes, b: Lanes) -> Lanes:
    """In float64, so that a power which float32 can hold comes out exactly."""
    t = clamp(_logarithm(abs(a), 2, in_float64=True) * b.to("fpext", F64), -200.0, 200.0)
    shifted = t + (1.5 * 2**52 + 1023)
    r = (t - (shifted - (1.5 * 2**52 + 1023))) * log(2)
    magnitude = (polynomial(r, _exp_series(0, 9)) * (shifted.bits() << 52).floats()).to(
        "fptrunc", F32
    )
    magnitude = select(b.compare("==", 0) | abs(a).compare("==", 1), 1, magnitude)
    fraction, half = b.compare("!=", b.intrinsic("trunc")), b * 0.5
    odd = half.compare("!=", half.intrinsic("trunc")) & fraction.emit("not_")
    signed = select(odd, magnitude.intrinsic("copysign", a), magnitude)
    return select((a < 0) & (a > -inf) & fraction, nan, signed)


def _circular(name: str) -> Callable[[Lanes], Lanes]:
    """Whole quarter turns are taken off in float64. Huge angles go to the C library."""

    def function(x: Lanes) -> Lanes:
        angle = x.to("fpext", F64)
        shifted = fma(angle, 2 / pi, 1.5 * 2**52)
        turns, quarter = shifted - 1.5 * 2**52, shifted.bits().to("trunc", I32)
        r = fma(turns, -_HALF_PI_LOW, fma(turns, -_HALF_PI_HIGH, angle)).to("fptrunc", F32)
        square = r * r
        sine = fma(r * square, polynomial(square, _alternating(3, 9)), r).intrinsic("copysign", r)
        cosine = polynomial(square, _alternating(0, 10))
        quarter = quarter + 1 if name == "cos" else quarter
        odd = (quarter & 1).mask()
        if name == "tan":
            result = select(odd, -cosine, sine) / select(odd, sine, cosine)
        else:
            result = select(odd, cosine, sine)
            result = select((quarter & 2).mask(), -result, result)
        return _except_where(abs(x) > _LARGE_ANGLE, result, lambda: _from_library(name, x))

    return function


def _alternating(first: int, last: int) -> list[float]:
    return [(-1) ** (power // 2) / factorial(power) for power in range(last, first - 1, -2)]


def _from_library(name: str, x: Lanes) -> Lanes:
    return x.intrinsic("sin") / x.intrinsic("cos") if name == "tan" else x.intrinsic(name)


def _except_where(rare: Lanes, usual: Lanes, other: Callable[[], Lanes]) -> Lanes:
    """`select`, for which `other` is computed only if some lane needs it."""
    builder, flags = rare.builder, ir.IntType(LANES)
    before = builder.block
    with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(rare.value, flags), flags(0))):
        mixed, after = select(rare, other(), usual), builder.block
    result = builder.phi(usual.value.type)
    result.add_incoming(usual.value, before)
    result.add_incoming(mixed.value, after)
    return Lanes(builder, result)


def _arctan_ratio(u: float) -> float:
    """arctan(x) / x, with x**2 in [0, 1] mapped to u in [-1, 1]."""
    x = sqrt((u + 1) / 2)
    return float(np.arctan(x)) / x


def _arctan2(y: Lanes, x: Lanes) -> Lanes:
    a, b = abs(y), abs(x)
    steep = a > b
    ratio = select(steep, b, a) / select(steep, a, b)
    ratio = select(a.compare("==", b), select(a > 0, 1, a), ratio)  # both 0, or both infinite
    angle = ratio * polynomial(fma(ratio * ratio, 2, -1), special.coefficients(_arctan_ratio, 9))
    angle = select(steep, pi / 2 - angle, angle)
    return select(x.bits() < 0, pi - angle, angle).intrinsic("copysign", y)


def _other_leg(x: Lanes) -> Lanes:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


def _scaled_erfc(x: Lanes) -> Lanes:
    """erfc(|x|) * exp(x**2), from the portable kernel's polynomial."""
    u = (16 / 3) / (2 + select(abs(x) > special.FAR, special.FAR, abs(x))) - 5 / 3
    return polynomial(u, special.coefficients(special.tail, 8))


def _erf(x: Lanes) -> Lanes:
    far = (1 - _scaled_erfc(x) * _flushed_exp(-x * x)).intrinsic("copysign", x)
    near = x * polynomial(fma(x * x, 2, -1), special.coefficients(special.near_zero, 6))
    return select(abs(x) < 1, near, far)


def _normal_cdf(x: Lanes) -> Lanes:
    tail = 0.5 * _scaled_erfc(x * sqrt(0.5)) * _flushed_exp(-0.5 * x * x)
    return select(x < 0, tail, 1 - tail)


def _normal_pdf(x: Lanes) -> Lanes:
    return _flushed_exp(-0.5 * x * x) * (1 / sqrt(2 * pi))


def _is_nan(x: Lanes) -> Lanes:
    return x.compare("!=", x)


def _comparison(symbol: str) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: a.compare(symbol, b)


def _intrinsic(name: str) -> Callable[[Lanes], Lanes]:
    return lambda x: x.intrinsic(name)


def _of_numbers(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    return lambda *operands: function(*(x.number() for x in operands))


_ARITHMETIC: dict[str, Callable[..., Lanes]] = {
    **{name: getattr(operator, name) for name in ("abs", "add", "mul", "neg", "sub", "truediv")},
    **{name: _intrinsic(name) for name in ("ceil", "floor", "rint", "sqrt", "trunc")},
    **{name: _circular(name) for name in ("cos", "sin", "tan")},
    "eq": _comparison("=="),
    "ne": _comparison("!="),
    "lt": _comparison("<"),
    "le": _comparison("<="),
    "gt": _comparison(">"),
    "ge": _comparison(">="),
    "isnan": _is_nan,
    "isinf": lambda x: abs(x).compare("==", inf),
    "isfinite": lambda x: abs(x) < inf,
    "maximum": lambda a, b: select((a > b) | _is_nan(a), a, b),
    "minimum": lambda a, b: select((a < b) | _is_nan(a), a, b),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, abs(x))),
    "pow": _pow,
    "exp": _exp,
    "expm1": lambda x: (2 * _half_expm1(x, 89.0)).intrinsic("copysign", x),
    "log": lambda x: _logarithm(x, np.e),
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10, in_float64=True).to("fptrunc", F32),
    "log1p": _log1p,
    "logistic": _logistic,
    "tanh": _tanh,
    "sinh": _sinh,
    "cosh": _cosh,
    "arctan2": _arctan2,
    "arctan": lambda x: _arctan2(x, x.like(1)),
    "arcsin": lambda x: _arctan2(x, _other_leg(x)),
    "arccos": lambda x: _arctan2(_other_leg(x), x),
    "arctanh": lambda x: (0.5 * _log1p(2 * abs(x) / (1 - abs(x)))).intrinsic("copysign", x),
    "erf": _erf,
    "normal_cdf": _normal_cdf,
    "normal_pdf": _normal_pdf,
}
FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    **{name: _of_numbers(function) for name, function in _ARITHMETIC.items()},
    "and": lambda a, b: a.mask() & b.mask(),
    "or": lambda a, b: a.mask() | b.mask(),
    "xor": lambda a, b: a.mask().emit("xor", b.mask()),
    "invert": lambda x: x.mask().emit("not_"),
    "where": lambda mask, a, b: select(mask.mask(), a.number(), b.number()),
}


def _for_compiled_code(function: Callable[[Lanes], Lanes]) -> Callable[[Vector], Vector]:
    def emit(builder: Builder, x: Vector) -> Vector:
        result: Any = function(Lanes(builder, x)).value
        return result

    return primitive(emit)


exp = _for_compiled_code(_flushed_exp)
"""e**x. Results below 2e-38 are 0, which keeps slow subnormal numbers out of later work."""
logistic = _for_compiled_code(_logistic)
tanh = _for_compiled_code(_tanh)
