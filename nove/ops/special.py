"""Special functions. `nove.special` has more of them, and their other names."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nove.autograd.primitive import Gradient, Primitive, parameters_of
from nove.autograd.tensor import Tensor, methods
from nove.backend.arguments import whole_number
from nove.backend.dtypes import FLOAT64, Array
from nove.backend.table import as_dtype
from nove.kernels import gamma, special
from nove.ops.arguments import Operand, operands, tensor_operands
from nove.ops.conversion import as_floating, upcast
from nove.ops.op import Method, op
from nove.ops.pointwise import Pointwise

__all__ = [
    "digamma", "erfc", "i0", "lgamma", "logaddexp", "logaddexp2", "logit", "mvlgamma", "polygamma",
    "xlogy",
]  # fmt: skip

_MOST_DERIVATIVES = 100


def in_float64(function: Callable[..., Array], gradient: Gradient) -> Callable[..., Tensor]:
    """Declare an elementwise primitive of `(x, *options)` that float32 is too coarse to compute."""

    @np.errstate(all="ignore")
    def kernel(x: Array, *options: Any) -> Array:
        return as_dtype(function(x.astype(FLOAT64).reshape(-1), *options), x.dtype).reshape(x.shape)

    names = "x", *parameters_of(function)[1:]
    primitive = Primitive(function.__name__, kernel, gradient={"x": gradient}, parameters=names)
    return lambda x, *options: primitive(as_floating(x), *options)


def _bessel_gradient(g: Tensor, x: Tensor, y: Tensor, order: int, scaled: bool) -> Tensor:
    x, y = upcast(x), upcast(y)
    slope = bessel_i(x, 1 - order, scaled)
    slope = slope - x.sign() * y if scaled else slope
    if order:
        ordinary = x.abs() > 1e-20
        slope = (slope - y / x.where(ordinary, 1)).where(ordinary, 0.5)
    return g * slope


_polygamma: Method = in_float64(gamma.polygamma, lambda g, x, n: g * _polygamma(x, n + 1))
_lgamma = in_float64(gamma.lgamma, lambda g, x: g * _polygamma(x, 0))
_erfc = in_float64(special.erfc, lambda g, x: g * (-2 / math.sqrt(math.pi)) * (-x * x).exp())
bessel_i: Method = in_float64(special.bessel_i, _bessel_gradient)


@op
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the gamma function's absolute value."""
    return _lgamma(input)


@op
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(input, 0)


@op
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return _polygamma(input, whole_number("polygamma: n", n, 0, _MOST_DERIVATIVES))


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, self)


@op
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions."""
    x, halves = as_floating(input), [k / 2 for k in range(whole_number("mvlgamma: p", p, 1))]
    terms = _lgamma(upcast(x)[..., None] - upcast(x).new_tensor(halves))
    return (terms.sum(-1) + p * (p - 1) / 4 * math.log(math.pi)).to(x.dtype)


@op
def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, accurate for large inputs."""
    return _erfc(input)


@op
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return bessel_i(input, 0, False)


_logit = Pointwise(
    "logit",
    lambda m, x: m.log(x / (1 - x)),
    {"x": lambda m, g, x: m.where((x < 0) | (x > 1), math.nan, g / (x * (1 - x)))},
    floating=True,
)


@op
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first clamped to [eps, 1 - eps]."""
    x = as_floating(input)
    if eps is None or eps < 0:
        return _logit(x)
    return _logit(upcast(x).clamp(eps, 1 - eps).masked_fill(upcast(x) < eps, eps)).to(x.dtype)


def _log_of_sum(name: str, scale: float) -> Pointwise:
    """In the base whose natural logarithm is `scale`."""

    def formula(m: Any, a: Any, b: Any) -> Any:
        gap = m.where(a == b, 0, m.abs(a - b))  # infinities may be equal
        return m.maximum(a, b) + m.log1p(m.exp(-scale * gap)) / scale

    gradient = {
        "a": lambda m, g, a, b: g * m.logistic(scale * (a - b)),
        "b": lambda m, g, a, b: g * m.logistic(scale * (b - a)),
    }
    return Pointwise(name, formula, gradient, floating=True)


_logaddexp, _logaddexp2 = _log_of_sum("logaddexp", 1), _log_of_sum("logaddexp2", math.log(2))


@op
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    return _logaddexp(*operands(input, other))


@op
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return _logaddexp2(*operands(input, other))


def times_log(name: str, log: str, pole: int) -> Callable[[Operand, Operand], Tensor]:
    """`a * log(b)` that is 0 where `a` is, for a logarithm that is infinite at `pole`."""

    def formula(m: Any, a: Any, b: Any) -> Any:
        return m.where((a == 0) & (b == b), 0, a * getattr(m, log)(b))

    gradient = {
        "a": lambda m, g, a, b: m.where((a == 0) & (b <= pole), 0, formula(m, g, b)),
        "b": lambda m, g, a, b: g * a / (b - pole),
    }
    primitive = Pointwise(name, formula, gradient, floating=True)
    return lambda a, b: primitive(*tensor_operands(a, b, floating=True))


_xlogy = times_log("xlogy", "log", 0)


@op
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and 0 where `input` is 0."""
    return _xlogy(input, other)


@methods
class SpecialMethods:
    """Special functions as methods."""

    digamma = digamma
    erfc = erfc
    i0 = i0
    lgamma = lgamma
    logaddexp = logaddexp
    logaddexp2 = logaddexp2
    logit = logit
    mvlgamma = mvlgamma
    polygamma = _polygamma_method
    xlogy = xlogy
