"""Less common distributions over the unit interval, the simplex and the circle."""

from __future__ import annotations

import math

from numpy import euler_gamma

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import finfo
from nove.distributions import constraints
from nove.distributions.counts import OfTrials
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.location_scale import Normal
from nove.distributions.parameters import Param, broadcast_all
from nove.distributions.transformed_distribution import TransformedDistribution
from nove.distributions.transforms import StickBreakingTransform
from nove.ops.sampling import open_uniform, von_mises_draws
from nove.ops.selection import where
from nove.special import i0e, i1e

_SERIES_BELOW = 0.01


class ContinuousBernoulli(OfTrials):
    """Numbers from 0 to 1, with a density in proportion to `exp(logits * value)`.

    It computes in float64, with a series where `probs` is near 0.5, so `lims` changes nothing.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Param | None = None,
        logits: Param | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)

    def _half(self) -> tuple[Tensor, Tensor, Tensor]:
        """Half the logits; where they are small; and the half again, with 1 in those places."""
        half = self.logits.double() / 2
        small = half.abs() < _SERIES_BELOW
        return half, small, half.masked_fill(small, 1)

    def _log_normalizer(self) -> Tensor:
        """`log(expm1(logits) / logits)`, which is `h + log(sinh(h) / h)` for half the logits."""
        h, small, large = self._half()
        size = large.abs()
        return h + where(
            small, h**2 / 6 - h**4 / 180, size + ((-2 * size).expm1() / -size / 2).log()
        )

    def _mean(self) -> Tensor:
        h, small, large = self._half()
        return (1 + where(small, h / 3 - h**3 / 45, 1 / large.tanh() - 1 / large)) / 2

    @property
    def mean(self) -> Tensor:
        return self._mean().to(self._param.dtype)

    @property
    def variance(self) -> Tensor:
        h, small, large = self._half()
        exact = large**-2 + 1 - large.tanh() ** -2
        return (where(small, 1 / 3 - h**2 / 15 + h**4 * 2 / 189, exact) / 4).to(self._param.dtype)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        spots = open_uniform(self._extended_shape(sample_shape), self._param)
        return self.icdf(spots).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value) * self.logits - self._log_normalizer().to(self._param.dtype)

    def _falling(self) -> tuple[Tensor, Tensor]:
        """Where the density rises, and the logits of its mirror image there. All are below 0."""
        logits = self.logits.double()
        rises = logits > 0
        slope = where(rises, -logits, logits)
        return rises, where(slope > -1e-8, slope - 1e-8, slope)

    def cdf(self, value: Tensor) -> Tensor:
        (rises, slope), x = self._falling(), self._checked(value).double()
        share = (slope * where(rises, 1 - x, x)).expm1() / slope.expm1()
        return where(rises, 1 - share, share).to(self._param.dtype).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        (rises, slope), share = self._falling(), value.double()
        x = (where(rises, 1 - share, share) * slope.expm1()).log1p() / slope
        return where(rises, 1 - x, x).to(self._param.dtype).clamp(0, 1)

    def entropy(self) -> Tensor:
        return (self._log_normalizer() - self.logits * self._mean()).to(self._param.dtype)


class Kumaraswamy(Distribution):
    """Like `Beta`, but with the CDF `1 - (1 - value ** concentration1) ** concentration0`."""

    arg_constraints: Constraints = dict.fromkeys(
        ["concentration1", "concentration0"], constraints.positive
    )
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Param, concentration0: Param, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration0.shape, (), validate_args)

    def _moment(self, order: int) -> Tensor:
        a, b = 1 + order / self.concentration1, self.concentration0
        return (a.lgamma() + (b + 1).lgamma() - (a + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        a = self.concentration1
        limits, spots = finfo(a.dtype), open_uniform(self._extended_shape(sample_shape), a)
        return self.icdf(spots).to(a.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def _rest(self, value: Tensor) -> Tensor:
        """`1 - value ** concentration1`."""
        return -(self.concentration1 * self._checked(value).log()).expm1()

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (b - 1).xlogy(self._rest(value)) + (a - 1).xlogy(value) + (a * b).log()

    def cdf(self, value: Tensor) -> Tensor:
        return 1 - self._rest(value) ** self.concentration0

    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_gamma
        return 1 - 1 / b + (1 - 1 / a) * harmonic - (a * b).log()


class LogisticNormal(TransformedDistribution):
    """Vectors that sum to 1: `StickBreakingTransform` of a draw from `Normal(loc, scale)`."""

    arg_constraints: Constraints = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, loc: Param, scale: Param, validate_args: bool | None = None) -> None:
        self.loc, self.scale = (x if x.ndim else x[None] for x in broadcast_all(loc, scale))
        base = Normal(self.loc, self.scale, False)
        super().__init__(base, StickBreakingTransform(), validate_args)


class VonMises(Distribution):
    """Angles, with a density in proportion to `exp(concentration * cos(value - loc))`."""

    arg_constraints: Constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Param, concentration: Param, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance: 1 less the mean of `cos(value - loc)`."""
        return 1 - i1e(self.concentration) / i0e(self.concentration)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        offsets = von_mises_draws(self.concentration.expand(self._extended_shape(sample_shape)))
        return ((self.loc.detach() + offsets + math.pi) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        fall = 2 * ((self._checked(value) - self.loc) / 2).sin().square()  # 1 - cos
        return -self.concentration * fall - (math.tau * i0e(self.concentration)).log()
