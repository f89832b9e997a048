"""The gamma distribution, its special cases, and Student's t, which is drawn through it."""

from __future__ import annotations

import math

from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor
from nove.backend.dtypes import finfo
from nove.distributions import constraints
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.parameters import Param, broadcast_all
from nove.kernels.incomplete_gamma import gamma_cdf
from nove.ops.random import randn_like
from nove.ops.sampling import gamma_slope, log_gamma_draws, open_uniform
from nove.ops.selection import where


def _standard_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1).xlogy(x) - x - a.lgamma()).exp()


def _cdf_by_concentration(g: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return where(x == 0, 0, -g * _standard_density(a, x) * x * gamma_slope(a, x.log()))


_cdf = Primitive(
    "gamma_cdf",
    gamma_cdf,
    gradient={"a": _cdf_by_concentration, "x": lambda g, a, x: g * _standard_density(a, x)},
)


class Gamma(Distribution):
    """A density in proportion to `value ** (concentration - 1) * exp(-rate * value)`."""

    arg_constraints: Constraints = dict.fromkeys(["concentration", "rate"], constraints.positive)
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Param, rate: Param, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        a = self.concentration.expand(self._extended_shape(sample_shape))
        value = log_gamma_draws(a).exp().to(a.dtype) / self.rate
        return value.clamp(min=finfo(value.dtype).tiny)

    def log_prob(self, value: Param) -> Tensor:
        x = self._checked(value if isinstance(value, Tensor) else self.rate.new_tensor(value))
        a, x = self.concentration, x.to(self.rate.dtype)
        return a * self.rate.log() + (a - 1).xlogy(x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        x = self.rate * self._checked(value)
        return _cdf(*broadcast_all(self.concentration.double(), x.double())).to(x.dtype)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() + (1 - a) * a.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws."""

    def __init__(self, df: Param, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


class Exponential(Distribution):
    """The wait for an event that occurs at a mean `rate`."""

    arg_constraints: Constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: Param, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.new_zeros(self._batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        waits = -open_uniform(self._extended_shape(sample_shape), self.rate).log()
        return waits.to(self.rate.dtype) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class StudentT(Distribution):
    """Student's t: the lower `df` is, the heavier its tails are than a normal distribution's."""

    arg_constraints: Constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self, df: Param, loc: Param = 0.0, scale: Param = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        df = self.df
        finite = self.scale.square() * df / (df - 2).masked_fill(df <= 2, 1)
        return finite.masked_fill(df <= 2, math.inf).masked_fill(df <= 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        spread = ((half.log() - log_gamma_draws(half)) / 2).exp().to(half.dtype)
        return self.loc + self.scale * spread * randn_like(spread)

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        gammas = half.lgamma() - (half + 0.5).lgamma()
        return self.scale.log() + (self.df * math.pi).log() / 2 + gammas

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_normalizer()
