"""`TransformedDistribution`: the distribution of a function of a draw."""

from __future__ import annotations

from collections.abc import Sequence

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor
from nove.distributions.constraints import Constraint
from nove.distributions.distribution import Distribution, Shape
from nove.distributions.independent import Independent
from nove.distributions.parameters import sum_rightmost
from nove.distributions.transforms import ComposeTransform, Transform, with_event_dim
from nove.errors import ArgumentError


class TransformedDistribution(Distribution):
    """Draws from `base_distribution`, passed through a transform or each of a list of them."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ArgumentError("transforms must be a Transform or a list of them.")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape = whole.forward_shape(base.batch_shape + base.event_shape)
        base_shape = whole.inverse_shape(shape)
        batch = base_shape[: len(base_shape) - len(base.event_shape)]
        if batch != base.batch_shape:
            base = base.expand(batch)
        if (more := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist, rank = base, len(base.batch_shape)
        super().__init__(shape[:rank], shape[rank:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def support(self) -> Constraint:
        if not self.transforms:
            return self.base_dist.support
        return with_event_dim(self.transforms[-1].codomain, len(self._event_shape))

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretches = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), event_dim - transform.codomain.event_dim
            stretches.append(sum_rightmost(transform.log_abs_det_jacobian(x, y), spare))
            y, event_dim = x, spare + transform.domain.event_dim
        log_prob = self.base_dist.log_prob(y)
        return log_prob - sum(stretches[1:], stretches[0]) if stretches else log_prob

    def _in_order(self, p: Tensor) -> Tensor:
        """A probability from the other end, where the transforms together reverse the order."""
        sign = ComposeTransform(self.transforms).sign
        return p * sign + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return self._in_order(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._transformed(self.base_dist.icdf(self._in_order(value)))
