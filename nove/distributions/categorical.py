"""Distributions over categories, which are the last dimension of `probs` or `logits`."""

from __future__ import annotations

import math

from nove.autograd.tensor import Size, Tensor, shape_of
from nove.backend.arguments import whole_number
from nove.distributions import constraints
from nove.distributions.counts import Binomial
from nove.distributions.distribution import Constraints, Distribution, Shape
from nove.distributions.parameters import lazy_property, probs_or_logits, probs_to_logits
from nove.errors import ShapeError
from nove.ops.conversion import as_floating
from nove.ops.creation import arange, eye
from nove.ops.sampling import choose
from nove.ops.views import broadcast_tensors


class OverCategories(Distribution):
    """A distribution with `probs` that sum to 1, or `logits` that are their logarithms."""

    arg_constraints: Constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _draws_vectors = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._given, given = probs_or_logits(probs, logits)
        shape = shape_of(given) if isinstance(given, Tensor) else ()
        if not shape or not shape[-1]:
            raise ShapeError(
                f"{self._given} must be a tensor with categories in its last dimension."
            )
        if logits is None:
            self.probs = given / given.sum(-1, True)
        else:
            self.logits = as_floating(given).log_softmax(-1)
        self._num_events = shape[-1]
        super().__init__(shape[:-1], shape[-1:] if self._draws_vectors else (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def _param(self) -> Tensor:
        return getattr(self, self._given)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._param.shape

    def _draw_indices(self, sample_shape: Shape) -> Tensor:
        shape, count = (*sample_shape, *self._batch_shape), math.prod(sample_shape)
        if count <= 1:
            probs = self.probs.expand(*shape, -1) if sample_shape else self.probs
            return choose(probs)
        rows = self.probs.detach().reshape(-1, self._num_events)
        return rows.multinomial(count, True).T.contiguous().view(shape)

    def _log_prob_of(self, indices: Tensor) -> Tensor:
        index, logits = indices.long().unsqueeze(-1), self.logits
        if shape_of(indices) != self._batch_shape:
            index, logits = broadcast_tensors(index, logits)
            index = index[..., :1]
        return logits.gather(-1, index).squeeze(-1)

    def _entropy_of_one(self) -> Tensor:
        return -(self.probs * self.logits.masked_fill(self.logits == -math.inf, 0)).sum(-1)


class Categorical(OverCategories):
    """Draws an index, in proportion to `probs` or to `exp(logits)`. A logit may be `-inf`."""

    has_enumerate_support = True
    _draws_vectors = False

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self._batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self._param.new_full(self._batch_shape, math.nan)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._draw_indices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._checked(value))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _events(self) -> Tensor:
        return arange(self._num_events, device=self._param.device)


class OneHotCategorical(OverCategories):
    """`Categorical`, whose draws are vectors of zeros with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    def _one_hot(self, indices: Tensor) -> Tensor:
        places = arange(self._num_events, device=indices.device)
        return (indices.unsqueeze(-1) == places).to(self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._draw_indices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _events(self) -> Tensor:
        return eye(self._num_events, dtype=self._param.dtype, device=self._param.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical` with an `rsample` that has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._draw_indices(sample_shape)) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = whole_number("total_count", total_count, 0)
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        indices = self._draw_indices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = indices.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, indices, indices.new_ones(indices.shape)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        counts, logits = broadcast_tensors(self._checked(value), self.logits)
        powers = counts * logits.masked_fill((counts == 0) & (logits == -math.inf), 0)
        return (counts.sum(-1) + 1).lgamma() + (powers - (counts + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        total = self.total_count
        each = Binomial(total, self.probs, validate_args=False)
        counts = arange(total + 1).to(self.probs).view(-1, *[1] * self.probs.ndim)
        orderings = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return total * self._entropy_of_one() - math.lgamma(total + 1) + orderings
