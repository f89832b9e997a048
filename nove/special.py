"""Special functions, under SciPy's names, with gradients of any order."""

import math

from nove.autograd.tensor import Tensor
from nove.kernels import special as kernels
from nove.ops.arguments import Operand
from nove.ops.arithmetic import round
from nove.ops.conversion import as_floating
from nove.ops.op import Method, op
from nove.ops.pointwise import Pointwise
from nove.ops.reduction import logsumexp
from nove.ops.softmax import log_softmax, softmax
from nove.ops.special import (
    bessel_i,
    digamma,
    erfc,
    i0,
    in_float64,
    lgamma,
    logit,
    mvlgamma,
    polygamma,
    times_log,
    xlogy,
)
from nove.ops.unary import erf, erfinv, exp2, expm1, log1p, sigmoid, sinc

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0",
    "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp", "multigammaln",
    "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

expit, gammaln, multigammaln, psi = sigmoid, lgamma, mvlgamma, digamma

_erfcx: Method = in_float64(
    kernels.erfcx, lambda g, x: g * 2 * (x * _erfcx(x.double()) - 1 / math.sqrt(math.pi))
)
_log_ndtr: Method = in_float64(
    kernels.log_ndtr,
    lambda g, x: g * (-_log_ndtr(x.double()) - x.double() ** 2 / 2).exp() / math.sqrt(math.tau),
)
_ndtri = in_float64(kernels.ndtri, lambda g, y: g * math.sqrt(math.tau) * (y * y / 2).exp())
_xlog1py = times_log("xlog1py", "log1p", -1)
_entr = Pointwise(
    "entr",
    lambda m, x: m.where(x < 0, -math.inf, m.where(x == 0, 0, -x * m.log(x))),
    {"x": lambda m, g, x: -g * (1 + m.log(x))},
    floating=True,
)


@op
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`: 0 at 0, and minus infinity below it."""
    return _entr(input)


@op
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without overflow."""
    return _erfcx(input)


@op
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
    x = as_floating(input)
    return (erfc(x.double() * -math.sqrt(0.5)) / 2).to(x.dtype)


@op
def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(input))`, accurate in both tails."""
    return _log_ndtr(input)


@op
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    return _ndtri(input)


@op
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, and 0 where `input` is 0."""
    return _xlog1py(input, other)


@op
def i0e(input: Tensor) -> Tensor:
    """`i0(input) / exp(abs(input))`, without overflow."""
    return bessel_i(input, 0, True)


@op
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return bessel_i(input, 1, False)


@op
def i1e(input: Tensor) -> Tensor:
    """`i1(input) / exp(abs(input))`, without overflow."""
    return bessel_i(input, 1, True)
