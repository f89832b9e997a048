"""Distributions that shift and scale a standard one."""

from __future__ import annotations

import math
from typing import Any

from numpy import euler_gamma

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor
from nove.distributions import constraints
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.parameters import Param, broadcast_all
from nove.ops.arguments import operands
from nove.ops.pointwise import Pointwise
from nove.ops.random import rand, randn
from nove.ops.sampling import open_uniform
from nove.ops.selection import where

LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class _LocationScale(Distribution):
    """A subclass describes the distribution of `z = (value - loc) / scale`."""

    arg_constraints: Constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _z_mean: float
    _z_stddev: float
    _z_entropy: float

    def __init__(self, loc: Param, scale: Param, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _z_icdf(self, p: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._z_mean if self._z_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale if self._z_stddev == 1 else self.scale * self._z_stddev

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        z = self._z_icdf(open_uniform(self._extended_shape(sample_shape), self.loc))
        return self.loc + self.scale * z.to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._z_log_prob((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._z_cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._z_icdf(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._z_entropy


def _normal_log_density(m: Any, x: Any, loc: Any, scale: Any) -> Any:
    z = (x - loc) / scale
    return -0.5 * z * z - m.log(scale) - LOG_ROOT_2PI


def _normal_scale_gradient(m: Any, g: Any, x: Any, loc: Any, scale: Any) -> Any:
    z = (x - loc) / scale
    return g * (z * z - 1) / scale


_normal_log_prob = Pointwise(
    "normal_log_prob",
    _normal_log_density,
    {
        "x": lambda m, g, x, loc, scale: g * ((loc - x) / scale) / scale,
        "loc": lambda m, g, x, loc, scale: g * ((x - loc) / scale) / scale,
        "scale": _normal_scale_gradient,
    },
    floating=True,
    autocast=Cast.FLOAT32_ON_GPU,
    copy_on_write=True,  # scripts clip an action in place after taking its density
)


class Normal(_LocationScale):
    """The Gaussian distribution with mean `loc` and standard deviation `scale`."""

    _z_mean, _z_stddev, _z_entropy = 0, 1, 0.5 + LOG_ROOT_2PI

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        z = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + self.scale * z

    def log_prob(self, value: Tensor) -> Tensor:
        return _normal_log_prob(*operands(self._checked(value), self.loc, self.scale))

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (z * -math.sqrt(0.5)).erfc() / 2

    def _z_icdf(self, p: Tensor) -> Tensor:
        return (2 * p - 1).erfinv() * math.sqrt(2)


class Laplace(_LocationScale):
    """The density `exp(-abs(value - loc) / scale) / (2 * scale)`."""

    _z_mean, _z_stddev, _z_entropy = 0, math.sqrt(2), 1 + math.log(2)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _z_cdf(self, z: Tensor) -> Tensor:
        tail = where(z < 0, z, -z).exp() / 2
        return where(z < 0, tail, 1 - tail)

    def _z_icdf(self, p: Tensor) -> Tensor:
        tail = (2 * where(p < 0.5, p, 1 - p)).log()
        return where(p < 0.5, tail, -tail)


class Cauchy(_LocationScale):
    """Half of its draws are within `scale` of `loc`, and its tails are too heavy for a mean."""

    _z_mean, _z_stddev, _z_entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _z_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _z_icdf(self, p: Tensor) -> Tensor:
        return ((p - 0.5) * math.pi).tan()


class Gumbel(_LocationScale):
    """The distribution of a maximum, with the CDF `exp(-exp((loc - value) / scale))`."""

    _z_mean, _z_stddev, _z_entropy = euler_gamma, math.pi / math.sqrt(6), 1 + euler_gamma

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _z_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class Uniform(Distribution):
    """Every value in `[low, high)` is equally likely."""

    has_rsample = True

    def __init__(self, low: Param, high: Param, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)

    @property
    def arg_constraints(self) -> Constraints:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return self.icdf(rand(shape, dtype=self.low.dtype, device=self.low.device))

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self.low <= self._checked(value)) & (self.high > value)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
