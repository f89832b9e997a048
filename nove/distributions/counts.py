"""Distributions over counts of successes and of events."""

from __future__ import annotations

import math

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Size, Tensor
from nove.distributions import constraints
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.parameters import (
    Param,
    broadcast_all,
    lazy_property,
    probs_or_logits,
    probs_to_logits,
)
from nove.ops.activation import logsigmoid
from nove.ops.conversion import as_floating
from nove.ops.creation import arange
from nove.ops.loss import binary_cross_entropy_with_logits
from nove.ops.sampling import binomial, log_gamma_draws, open_uniform, poisson
from nove.ops.selection import where


def _log_loss(logits: Tensor, outcomes: Tensor) -> Tensor:
    logits, outcomes = broadcast_all(logits, outcomes)
    return binary_cross_entropy_with_logits(logits, outcomes, reduction="none")


class OfTrials(Distribution):
    """A distribution with the `probs` of a success, or `logits` that are the log-odds."""

    arg_constraints: Constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Param | None = None,
        logits: Param | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._given, given = probs_or_logits(probs, logits)
        setattr(self, self._given, as_floating(*broadcast_all(given)))
        super().__init__(self._param.shape, (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def _param(self) -> Tensor:
        return getattr(self, self._given)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape


class Bernoulli(OfTrials):
    """Draws 1 with probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return -_log_loss(self.logits, self._checked(value))

    def entropy(self) -> Tensor:
        return _log_loss(self.logits, self.probs)

    def _events(self) -> Tensor:
        return arange(2, dtype=self._param.dtype, device=self._param.device)


class Geometric(OfTrials):
    """The number of failures before the first success."""

    arg_constraints: Constraints = {
        "probs": constraints.above_zero_to_one,
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self.probs.new_zeros(self._batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        spots = open_uniform(self._extended_shape(sample_shape), self.probs)
        return (spots.log() / (-self.probs.detach()).log1p()).floor().to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        failures, probs = broadcast_all(self._checked(value), self.probs)
        return failures * (-probs.masked_fill(failures == 0, 0)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return _log_loss(self.logits, self.probs) / self.probs


class _WithTotal(OfTrials):
    def __init__(
        self,
        total_count: Param = 1,
        probs: Param | None = None,
        logits: Param | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = probs_or_logits(probs, logits)
        total, param = broadcast_all(total_count, given)
        self.total_count = total.to(as_floating(param).dtype)
        super().__init__(validate_args=validate_args, **{name: param})

    def _log_prob_of(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Of one sequence of trials."""
        return successes * logsigmoid(self.logits) + failures * logsigmoid(-self.logits)


class Binomial(_WithTotal):
    """The number of successes in `total_count` trials."""

    arg_constraints: Constraints = {
        "total_count": constraints.nonnegative_integer,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    has_enumerate_support = True

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_prob_of(value, failures)

    def entropy(self) -> Tensor:
        each = self.log_prob(self.enumerate_support(False))
        return -(each.exp() * each).sum(0)

    def _events(self) -> Tensor:
        if (total := self.total_count.max().item()) != self.total_count.min().item():
            raise self._lacks("entropy or enumerate_support if total_count varies")
        return arange(total + 1, dtype=self._param.dtype, device=self._param.device)


class NegativeBinomial(_WithTotal):
    """The number of successes before `total_count` failures, which need not be an integer."""

    arg_constraints: Constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0, 1),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        total = self.total_count.expand(self._extended_shape(sample_shape))
        return poisson((log_gamma_draws(total) + self.logits).exp()).to(total.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        orders = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return where(trials == 0, 0, orders) + self._log_prob_of(value, self.total_count)


class Poisson(Distribution):
    """The number of independent events that occur at a mean `rate`."""

    arg_constraints: Constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Param, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        count, rate = broadcast_all(self._checked(value), self.rate)
        return count.xlogy(rate) - rate - (count + 1).lgamma()
