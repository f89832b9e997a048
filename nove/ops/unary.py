"""Elementwise functions of one tensor. Each declaration here is all that its op needs.

Whatever this module names without an underscore is a name of `nove`.
"""

import math as _math
from functools import partial as _partial

from nove.autograd.autocast import Cast as _Cast
from nove.backend.dtypes import BOOLEAN as _BOOLEAN
from nove.backend.dtypes import INTEGRAL as _INTEGRAL
from nove.kernels import activation as _kernels
from nove.kernels import transcendental as _formulas
from nove.ops import complex_numbers as _complex
from nove.ops.pointwise import unary as _unary
from nove.ops.pointwise import zero_gradient as _zero

_GPU32 = _Cast.FLOAT32_ON_GPU
_holomorphic = _partial(_unary, holomorphic=True)

abs = _unary(
    "abs",
    "The absolute value.",
    lambda m, x: m.abs(x),
    lambda m, g, x: g * m.where(m.isnan(x), 0, m.sign(x)),
    floating=False,
    of_complex=_complex.magnitude,
)
sign = _unary(
    "sign", "-1, 0 or 1. NaN gives 0.", lambda m, x: m.where(m.isnan(x), 0, m.sign(x)), _zero,
    floating=False, keeps=_BOOLEAN,
)  # fmt: skip
floor = _unary("floor", "Round down.", lambda m, x: m.floor(x), _zero, keeps=_INTEGRAL)
ceil = _unary("ceil", "Round up.", lambda m, x: m.ceil(x), _zero, keeps=_INTEGRAL)
trunc = _unary("trunc", "Round towards zero.", lambda m, x: m.trunc(x), _zero, keeps=_INTEGRAL)
reciprocal = _holomorphic(
    "reciprocal", "`1 / input`.", lambda m, x: 1 / x, lambda m, g, y: -g * y * y, autocast=_GPU32
)
sqrt = _holomorphic("sqrt", "The square root.", lambda m, x: m.sqrt(x), lambda m, g, y: g / (2 * y))
rsqrt = _holomorphic(
    "rsqrt", "`1 / sqrt(input)`.", lambda m, x: 1 / m.sqrt(x), lambda m, g, y: -0.5 * g * y * y * y,
    autocast=_GPU32,
)  # fmt: skip
exp = _holomorphic(
    "exp",
    "e to the power of `input`.",
    lambda m, x: m.exp(x),
    lambda m, g, y: g * y,
    autocast=_GPU32,
)
expm1 = _holomorphic(
    "expm1", "`exp(input) - 1`, accurate near 0.", lambda m, x: m.expm1(x),
    lambda m, g, y: g * (y + 1), autocast=_GPU32,
)  # fmt: skip
log = _holomorphic(
    "log", "The natural logarithm.", lambda m, x: m.log(x), lambda m, g, x: g / x, autocast=_GPU32
)
log1p = _holomorphic(
    "log1p", "`log(1 + input)`, accurate near 0.", lambda m, x: m.log1p(x),
    lambda m, g, x: g / (x + 1), autocast=_GPU32,
)  # fmt: skip
log2 = _holomorphic(
    "log2", "The logarithm to base 2.", lambda m, x: m.log2(x),
    lambda m, g, x: g / (x * _math.log(2)), autocast=_GPU32,
)  # fmt: skip
log10 = _holomorphic(
    "log10", "The logarithm to base 10.", lambda m, x: m.log10(x),
    lambda m, g, x: g / (x * _math.log(10)), autocast=_GPU32,
)  # fmt: skip
sin = _holomorphic("sin", "The sine.", lambda m, x: m.sin(x), lambda m, g, x: g * m.cos(x))
cos = _holomorphic("cos", "The cosine.", lambda m, x: m.cos(x), lambda m, g, x: -g * m.sin(x))
tan = _holomorphic(
    "tan", "The tangent.", lambda m, x: m.tan(x), lambda m, g, y: g * (1 + y * y), autocast=_GPU32
)
asin = _holomorphic(
    "asin", "The inverse sine.", lambda m, x: m.arcsin(x), lambda m, g, x: g / m.sqrt(1 - x * x),
    autocast=_GPU32,
)  # fmt: skip
acos = _holomorphic(
    "acos", "The inverse cosine.", lambda m, x: m.arccos(x), lambda m, g, x: -g / m.sqrt(1 - x * x),
    autocast=_GPU32,
)  # fmt: skip
atan = _holomorphic(
    "atan", "The inverse tangent.", lambda m, x: m.arctan(x), lambda m, g, x: g / (1 + x * x)
)
sinh = _holomorphic(
    "sinh", "The hyperbolic sine.", lambda m, x: m.sinh(x), lambda m, g, x: g * m.cosh(x),
    autocast=_GPU32,
)  # fmt: skip
cosh = _holomorphic(
    "cosh", "The hyperbolic cosine.", lambda m, x: m.cosh(x), lambda m, g, x: g * m.sinh(x),
    autocast=_GPU32,
)  # fmt: skip
atanh = _holomorphic(
    "atanh", "The inverse hyperbolic tangent.", lambda m, x: m.arctanh(x),
    lambda m, g, x: g / (1 - x * x),
)  # fmt: skip
erf = _unary(
    "erf", "The error function.", lambda m, x: m.erf(x),
    lambda m, g, x: g * (2 / _math.sqrt(_math.pi)) * m.exp(-x * x),
)  # fmt: skip
asinh = _unary(
    "asinh", "The inverse hyperbolic sine.", _formulas.asinh, lambda m, g, x: g / m.sqrt(x * x + 1),
    of_complex=_complex.asinh,
)  # fmt: skip
acosh = _unary(
    "acosh", "The inverse hyperbolic cosine.", _formulas.acosh,
    lambda m, g, x: g / m.sqrt(x * x - 1), of_complex=_complex.acosh,
)  # fmt: skip
erfinv = _unary(
    "erfinv", "The inverse of `erf`.", _formulas.erfinv,
    lambda m, g, y: g * (_math.sqrt(_math.pi) / 2) * m.exp(y * y), autocast=_GPU32,
)  # fmt: skip
exp2 = _holomorphic(
    "exp2", "2 to the power of `input`.", lambda m, x: 2**x, lambda m, g, y: g * y * _math.log(2)
)  # fmt: skip
frac = _unary("frac", "`input - trunc(input)`.", lambda m, x: x - m.trunc(x), lambda g: g)
deg2rad = _unary(
    "deg2rad", "Degrees as radians.", lambda m, x: x * _math.radians(1), lambda g: g.deg2rad()
)
rad2deg = _unary(
    "rad2deg", "Radians as degrees.", lambda m, x: x * _math.degrees(1), lambda g: g.rad2deg()
)
sinc = _unary(
    "sinc",
    "`sin(pi * input) / (pi * input)`, and 1 at 0.",
    _formulas.sinc,
    _formulas.sinc_backward,
)

# These formulas are in the kernel table, because the GPU has hand-written kernels for them.
relu = _unary("relu", "`max(input, 0)`.", _kernels.relu, _kernels.relu_backward, floating=False)
sigmoid = _unary(
    "sigmoid",
    "`1 / (1 + exp(-input))`.",
    _kernels.sigmoid,
    _kernels.sigmoid_backward,
    of_complex=_complex.sigmoid,
)
tanh = _holomorphic("tanh", "The hyperbolic tangent.", _kernels.tanh, _kernels.tanh_backward)
