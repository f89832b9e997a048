"""`Independent`: some of a batch's distributions, taken together as one."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.distributions import constraints
from nove.distributions.distribution import Distribution, Shape
from nove.distributions.parameters import sum_rightmost


class Independent(Distribution):
    """Makes the last dimensions of a batch part of the event, so `log_prob` sums over them.

    `Independent(Normal(loc, scale), 1)` is a normal distribution with a diagonal covariance.
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, batch = base_distribution, base_distribution.batch_shape
        count = whole_number("reinterpreted_batch_ndims", reinterpreted_batch_ndims, 0, len(batch))
        self.reinterpreted_batch_ndims, cut = count, len(batch) - count
        self.has_rsample = self.base_dist.has_rsample
        self.has_enumerate_support = self.base_dist.has_enumerate_support and not count
        super().__init__(batch[:cut], batch[cut:] + self.base_dist.event_shape, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)
