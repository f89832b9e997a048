"""`MixtureSameFamily`: a draw from one of several distributions, chosen at random."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.distributions.categorical import Categorical
from nove.distributions.constraints import Constraint
from nove.distributions.distribution import Distribution, Shape
from nove.errors import ArgumentError, ShapeError
from nove.ops.views import broadcast_shapes


class _OfComponents(Constraint):
    """What all of a mixture's components allow."""

    def __init__(self, each: Constraint) -> None:
        self._each, self._text = each, repr(each)
        self.is_discrete, self.event_dim = each.is_discrete, each.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self._each.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class MixtureSameFamily(Distribution):
    """A `Categorical` chooses among the components, which are the last dimension of a batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(components, Distribution):
            raise ArgumentError("MixtureSameFamily needs a Categorical and a Distribution.")
        if components.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ShapeError(
                f"There are weights for {weights.param_shape[-1]} components, which must be the "
                f"last of their batch_shape {tuple(components.batch_shape)}. For components that "
                "are vectors, use Independent."
            )
        shape = broadcast_shapes(weights.param_shape, components.batch_shape)
        self.mixture_distribution = weights
        fits = components.batch_shape == shape
        self.component_distribution = components if fits else components.expand(shape)
        self._axis = -1 - len(components.event_shape)
        super().__init__(shape[:-1], components.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        return _OfComponents(self.component_distribution.support)

    def _per_event(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *[1] * len(self._event_shape))

    def _average(self, values: Tensor) -> Tensor:
        return (self._per_event(self.mixture_distribution.probs) * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        each = self.component_distribution
        return self._average(each.variance + (each.mean - self.mean.unsqueeze(self._axis)).square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        weights = self.mixture_distribution
        if weights.batch_shape != self._batch_shape:  # each of the batch chooses for itself
            weights = weights.expand(self._batch_shape)
        chosen = self._per_event(weights.sample(sample_shape)[..., None])
        index = chosen.expand(*sample_shape, *self._batch_shape, 1, *self._event_shape)
        draws = self.component_distribution.sample(sample_shape)
        return draws.gather(self._axis, index).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))
