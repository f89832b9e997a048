"""The Kullback-Leibler divergence, in closed form for pairs of distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any, TypeVar

from numpy import euler_gamma

from nove.autograd.tensor import Tensor
from nove.distributions.bounded import ContinuousBernoulli
from nove.distributions.categorical import Categorical, OneHotCategorical, OverCategories
from nove.distributions.counts import Bernoulli, Binomial, Geometric, OfTrials, Poisson
from nove.distributions.dirichlet import Beta, Dirichlet, expected_logs, log_beta
from nove.distributions.distribution import Distribution
from nove.distributions.gamma import Exponential, Gamma
from nove.distributions.independent import Independent
from nove.distributions.location_scale import LOG_ROOT_2PI, Cauchy, Gumbel, Laplace, Normal, Uniform
from nove.distributions.multivariate_normal import Correlated
from nove.distributions.parameters import sum_rightmost
from nove.distributions.positive import Pareto
from nove.distributions.transformed_distribution import TransformedDistribution
from nove.errors import DTypeError, ShapeError
from nove.ops.activation import logsigmoid
from nove.ops.linear_systems import solve_triangular
from nove.ops.selection import where

F = TypeVar("F", bound=Callable[[Any, Any], Tensor])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


@lru_cache(maxsize=256)
def _rule(p: type, q: type) -> Callable[[Any, Any], Tensor] | None:
    return next((_RULES[pair] for pair in product(p.__mro__, q.__mro__) if pair in _RULES), None)


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[F], F]:
    """Decorator: make `function(p, q)` the `kl_divergence` of two classes and their subclasses."""
    if not all(isinstance(x, type) and issubclass(x, Distribution) for x in (type_p, type_q)):
        raise DTypeError(f"register_kl needs two classes of Distribution, not {type_p}, {type_q}.")

    def register(function: F) -> F:
        _RULES[type_p, type_q] = function
        _rule.cache_clear()
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, for each of the batch."""
    kinds: tuple[type, type] = type(p), type(q)
    if (rule := _rule(*kinds)) is None:
        raise _unknown(p, q)
    return rule(p, q)


def _unknown(p: object, q: object, why: str = "") -> NotImplementedError:
    return NotImplementedError(
        f"There is no formula for kl_divergence({type(p).__name__}, {type(q).__name__}){why}. Add "
        "one with register_kl, or average p.log_prob(x) - q.log_prob(x) over draws from p."
    )


def _check_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        shapes = f"{tuple(p.event_shape)} and {tuple(q.event_shape)}"
        raise ShapeError(f"kl_divergence needs events of one shape, not {shapes}.")


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log_ratio` for probabilities, either of which may be 0."""
    return (p * log_ratio.masked_fill(p == 0, 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: OverCategories, q: OverCategories) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: OfTrials, q: OfTrials) -> Tensor:
    success = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return success + _term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
def _continuous_bernoulli(p: ContinuousBernoulli, q: ContinuousBernoulli) -> Tensor:
    return -p.entropy() - q.log_prob(p.mean)  # q's log-density is linear


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _unknown(p, q, " if the second has more trials")
    return where(p.total_count > q.total_count, math.inf, p.total_count * _one_trial(p, q))


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, offset = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + offset.square() - 1) / 2 - ratio.log()


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Pareto, Normal)
@register_kl(Uniform, Normal)
def _from_normal(p: Distribution, q: Normal) -> Tensor:
    squares = (p.variance + (p.mean - q.loc).square()) / q.variance
    return squares / 2 + q.scale.log() + LOG_ROOT_2PI - p.entropy()


@register_kl(Beta, Exponential)
@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
@register_kl(Pareto, Exponential)
def _from_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log() - p.entropy()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    _check_events(p, q)
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * expected_logs(a)).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (gap + p.scale * (-gap / p.scale).exp()) / q.scale + (q.scale / p.scale).log() - 1


@register_kl(Normal, Laplace)
def _normal_from_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale * math.sqrt(0.5)
    distance = p.scale * math.sqrt(2) * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, offset = p.scale / q.scale, (p.loc - q.loc) / q.scale
    tail = ((1 + ratio).lgamma() - offset).exp()
    return offset + tail + (ratio - 1) * euler_gamma - ratio.log() - 1


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    finite = _from_exponential(p.base_dist, Exponential(q.alpha, False))
    return where(p.scale < q.scale, math.inf, finite + q.alpha * (p.scale / q.scale).log())


@register_kl(Correlated, Correlated)
def _correlated(p: Correlated, q: Correlated) -> Tensor:
    _check_events(p, q)
    trace = solve_triangular(q._factor(), p._factor(), upper=False).square().sum((-2, -1))
    distance = q._mahalanobis(p.loc - q.loc)
    return (trace + distance - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q, " if they join different numbers of dimensions")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms:
        raise _unknown(p, q, " if their transforms differ")
    _check_events(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
