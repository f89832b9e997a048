"""Concrete, or Gumbel-softmax, distributions: discrete ones softened so as to have gradients."""

from __future__ import annotations

import math
from typing import Any

from nove.autograd.tensor import Tensor
from nove.distributions import constraints
from nove.distributions.categorical import OverCategories
from nove.distributions.counts import OfTrials
from nove.distributions.distribution import Shape
from nove.distributions.parameters import Param
from nove.distributions.transformed_distribution import TransformedDistribution
from nove.distributions.transforms import ExpTransform, SigmoidTransform
from nove.ops.activation import logsigmoid
from nove.ops.sampling import open_uniform


def _log(temperature: Param) -> Param:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(OfTrials):
    """The logit of a draw from `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Param,
        probs: Param | None = None,
        logits: Param | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)
        self._check_parameter("temperature", constraints.positive)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = open_uniform(self._extended_shape(sample_shape), self.logits).logit()
        return (self.logits + noise.to(self.logits.dtype)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a draw from `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Param,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)
        self._check_parameter("temperature", constraints.positive)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = (-open_uniform(self._extended_shape(sample_shape), self.logits).log()).log()
        return ((self.logits - noise.to(self.logits.dtype)) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        count = self._num_events
        return scores.sum(-1) + math.lgamma(count) + (count - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    base_dist: Any

    @property
    def temperature(self) -> Param:
        """The lower it is, the closer draws are to discrete ones."""
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        """Those of the discrete distribution."""
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        """Those of the discrete distribution."""
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """Numbers between 0 and 1 that round to a draw from `Bernoulli`."""

    def __init__(
        self,
        temperature: Param,
        probs: Param | None = None,
        logits: Param | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """Vectors that sum to 1, whose largest element is where a draw from `Categorical` would be."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Param,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
