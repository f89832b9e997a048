"""Distributions over probabilities."""

from __future__ import annotations

from nove.autograd.tensor import Tensor
from nove.backend.dtypes import finfo
from nove.distributions import constraints
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.parameters import Param, broadcast_all
from nove.errors import ShapeError
from nove.ops.join import stack
from nove.ops.sampling import log_gamma_draws


def log_beta(a: Tensor) -> Tensor:
    """The logarithm of the multivariate beta function, over the last dimension."""
    return a.lgamma().sum(-1) - a.sum(-1).lgamma()


def expected_logs(a: Tensor) -> Tensor:
    """The mean logarithm of each element of a draw from `Dirichlet(a)`."""
    return a.digamma() - a.sum(-1, True).digamma()


class Dirichlet(Distribution):
    """Vectors that sum to 1, with a density in proportion to `prod(x ** (concentration - 1))`."""

    arg_constraints: Constraints = {
        "concentration": constraints.independent(constraints.positive, 1)
    }
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not isinstance(concentration, Tensor) or not concentration.ndim:
            raise ShapeError(
                "concentration must be a tensor with categories in its last dimension."
            )
        self.concentration, shape = concentration, concentration.shape
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        a = self.concentration
        # Where the density rises towards every corner, the first of them stands for all.
        corner = (a < 1).all(-1, True) & (a.new_ones(a.shape[-1]).cumsum(0) == 1)
        excess = (a - 1).clamp(min=0) + corner
        return excess / excess.sum(-1, True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        a = self.concentration.expand(self._extended_shape(sample_shape))
        limits = finfo(a.dtype)
        return log_gamma_draws(a).softmax(-1).to(a.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        a = self.concentration
        return (a - 1).xlogy(self._checked(value)).sum(-1) - log_beta(a)

    def entropy(self) -> Tensor:
        a = self.concentration
        return log_beta(a) - ((a - 1) * expected_logs(a)).sum(-1)


class Beta(Distribution):
    """A probability: the first element of `Dirichlet([concentration1, concentration0])`."""

    arg_constraints: Constraints = dict.fromkeys(
        ["concentration1", "concentration0"], constraints.positive
    )
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Param, concentration0: Param, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = both = broadcast_all(
            concentration1, concentration0
        )
        self._dirichlet = Dirichlet(stack(both, -1), validate_args=False)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
