"""Draws from distributions other than the uniform and the normal."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, methods
from nove.backend.arguments import real_number
from nove.backend.devices import backend_of, device_of, move, to_host
from nove.backend.dtypes import FLOAT64, INT64, Array, float64, upcast_array
from nove.errors import ArgumentError, AutogradError
from nove.kernels.incomplete_gamma import log_gamma_slope
from nove.ops.arguments import check_floating
from nove.ops.op import op
from nove.ops.random import Generator, rand, randn, stream_of
from nove.ops.views import broadcast_tensors

__all__ = ["binomial", "poisson"]

_MOST_EVENTS = 2.0**62


def _on_host(name: str, draw: Callable[..., Array], **settings: Any) -> Primitive:
    """Declare a primitive that is `draw(NumPy's generator, *arrays)`, in float64 on any device."""

    @np.errstate(all="ignore")
    def kernel(x: Array, generator: Generator | None, *others: Array) -> Array:
        values = (upcast_array(to_host(each)).astype(FLOAT64) for each in (x, *others))
        drawn = np.asarray(draw(stream_of(generator).numpy, *values), FLOAT64)
        return move(drawn, device_of(x))

    return Primitive(name, kernel, lambda x, *_: Spec(x.shape, FLOAT64), draws=True, **settings)


def _check_between(what: str, values: Array, most: float) -> None:
    if (outside := values[~((values >= 0) & (values <= most))]).size:
        raise ArgumentError(f"{what} must be from 0 to {most:g}, not {outside[0]}.")


def _events(source: np.random.Generator, rate: Array) -> Array:
    _check_between("poisson: a rate", rate, _MOST_EVENTS)
    return source.poisson(rate)


def _successes(source: np.random.Generator, count: Array, prob: Array) -> Array:
    _check_between("binomial: a count", count, _MOST_EVENTS)
    _check_between("binomial: a probability", prob, 1)
    return source.binomial(count.astype(INT64), prob)


def _log_of_gamma(source: np.random.Generator, a: Array) -> Array:
    _check_between("A gamma distribution's concentration", a, math.inf)
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a), whose logarithm does not underflow for a small `a`.
    return np.log(source.standard_gamma(a + 1)) - source.standard_exponential(a.shape) / a


def _angles(source: np.random.Generator, concentration: Array) -> Array:
    _check_between("A von Mises distribution's concentration", concentration, math.inf)
    return source.vonmises(0, concentration)


def _refuse_second_order(g: Tensor) -> Tensor:
    raise AutogradError("A draw from a gamma distribution can be differentiated only once.")


gamma_slope = Primitive(
    "log_gamma_slope",
    log_gamma_slope,
    gradient={"a": _refuse_second_order, "log_x": _refuse_second_order},
)
"""`gamma_slope(a, log_x)`, for float64: the implicit derivative of a draw's logarithm by `a`."""

_poisson = _on_host("poisson", _events)
_binomial = _on_host("binomial", _successes)
_von_mises = _on_host("von_mises", _angles)
_log_gamma = _on_host(
    "log_gamma", _log_of_gamma, gradient={"x": lambda g, x, y: g * gamma_slope(x, y)}
)


def log_gamma_draws(concentration: Tensor) -> Tensor:
    """The logarithms of draws from `Gamma(concentration, 1)` in float64, with gradients."""
    return _log_gamma(concentration.double(), None)


def von_mises_draws(concentration: Tensor) -> Tensor:
    """Draws from `VonMises(0, concentration)` in float64."""
    return _von_mises(concentration, None)


@op
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Counts of events that occur at each element's rate."""
    check_floating("poisson", input)
    return _poisson(input, generator).to(input.dtype)


@op
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials that each succeed with probability `prob`."""
    check_floating("binomial", count, prob)
    counts, probs = broadcast_tensors(count, prob)
    return _binomial(counts, generator, probs).to(count.dtype)


def _choose(weights: Array) -> Array:
    totals = upcast_array(weights).astype(FLOAT64).cumsum(-1)
    if not (totals[..., -1] > 0).all():
        raise ArgumentError("Cannot draw a category: the probabilities are all zero, or NaN.")
    spots = backend_of(weights).generator(stream_of(None).numpy).random((*weights.shape[:-1], 1))
    return (totals <= spots * totals[..., -1:]).sum(-1, dtype=INT64)


choose = Primitive("choose", _choose, lambda weights: Spec(weights.shape[:-1], INT64), draws=True)
"""One index for each row of weights, in proportion to them."""


def open_uniform(
    shape: tuple[int, ...], like: Tensor, generator: Generator | None = None
) -> Tensor:
    """Draws from (0, 1) on the device of `like`, in float64 so that their tails are long."""
    return rand(shape, generator=generator, dtype=float64, device=like.device).clamp(min=2.0**-54)


def _positive(name: str, value: float) -> float:
    if not real_number(name, value) > 0:
        raise ArgumentError(f"{name} must be above 0, not {value}.")
    return value


@op
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with exponential draws at the rate `lambd`."""
    check_floating("exponential_", input)
    rate = _positive("exponential_: lambd", lambd)
    return input.copy_(open_uniform(input.shape, input, generator).log() / -rate)


@op
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with the number of trials up to the first success, which has probability `p`."""
    if not 0 < real_number("geometric_: p", p) < 1:
        raise ArgumentError(f"geometric_: p must be between 0 and 1, not {p}.")
    return input.copy_((open_uniform(input.shape, input, generator).log() / math.log1p(-p)).ceil())


@op
def cauchy_(
    input: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite with draws from a Cauchy distribution, half of them within `sigma` of `median`."""
    check_floating("cauchy_", input)
    scale = _positive("cauchy_: sigma", sigma)
    angles = (open_uniform(input.shape, input, generator) - 0.5) * math.pi
    return input.copy_(angles.tan() * scale + median)


@op
def log_normal_(
    input: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Overwrite with draws whose logarithm is normal, with this `mean` and `std`."""
    check_floating("log_normal_", input)
    scale = _positive("log_normal_: std", std)
    normal = randn(input.shape, generator=generator, dtype=float64, device=input.device)
    return input.copy_((normal * scale + mean).exp())


@methods
class SamplingMethods:
    """These draws as methods."""

    cauchy_ = cauchy_
    exponential_ = exponential_
    geometric_ = geometric_
    log_normal_ = log_normal_
