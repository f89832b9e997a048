"""Distributions over positive numbers, each a function of a simpler one."""

from __future__ import annotations

import math

from numpy import euler_gamma

from nove.autograd.tensor import Tensor
from nove.distributions import constraints
from nove.distributions.distribution import Constraints
from nove.distributions.gamma import Exponential, Gamma
from nove.distributions.location_scale import Cauchy, Normal
from nove.distributions.parameters import Param, broadcast_all
from nove.distributions.transformed_distribution import TransformedDistribution
from nove.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
)
from nove.ops.creation import ones_like, zeros_like
from nove.ops.selection import where


class LogNormal(TransformedDistribution):
    """The exponential of a draw from `Normal(loc, scale)`."""

    arg_constraints: Constraints = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, loc: Param, scale: Param, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(Normal(self.loc, self.scale, False), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Half(TransformedDistribution):
    arg_constraints: Constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    _whole: type[Normal | Cauchy]
    _z_mean: float
    _z_variance: float

    def __init__(self, scale: Param, validate_args: bool | None = None) -> None:
        (self.scale,) = broadcast_all(scale)
        super().__init__(self._whole(0, self.scale, False), AbsTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * self._z_mean

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    def log_prob(self, value: Tensor) -> Tensor:
        doubled = self.base_dist.log_prob(self._checked(value)) + math.log(2)
        return where(value >= 0, doubled, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The absolute value of a draw from `Normal(0, scale)`."""

    _whole, _z_mean, _z_variance = Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi


class HalfCauchy(_Half):
    """The absolute value of a draw from `Cauchy(0, scale)`."""

    _whole, _z_mean, _z_variance = Cauchy, math.inf, math.inf


class InverseGamma(TransformedDistribution):
    """The reciprocal of a draw from `Gamma(concentration, rate)`."""

    arg_constraints: Constraints = dict.fromkeys(["concentration", "rate"], constraints.positive)

    def __init__(
        self, concentration: Param, rate: Param, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        reciprocal = PowerTransform(self.rate.new_full((), -1))
        super().__init__(Gamma(self.concentration, self.rate, False), reciprocal, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.concentration - 2).clamp(min=0)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() - (1 + a) * a.digamma() + self.rate.log()


class Pareto(TransformedDistribution):
    """A power law from `scale` up: a draw exceeds `x` with probability `(scale / x) ** alpha`."""

    arg_constraints: Constraints = dict.fromkeys(["scale", "alpha"], constraints.positive)

    def __init__(self, scale: Param, alpha: Param, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, False), steps, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1


class Weibull(TransformedDistribution):
    """A lifetime that exceeds `x` with probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints: Constraints = dict.fromkeys(["scale", "concentration"], constraints.positive)
    support = constraints.positive

    def __init__(
        self, scale: Param, concentration: Param, validate_args: bool | None = None
    ) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ones_like(self.scale), False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def entropy(self) -> Tensor:
        k = self.concentration
        return (1 - 1 / k) * euler_gamma + (self.scale / k).log() + 1
