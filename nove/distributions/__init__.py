"""Probability distributions over tensors: draws, densities and divergences, with gradients."""

from nove.distributions import constraints, transforms
from nove.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from nove.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from nove.distributions.dirichlet import Beta, Dirichlet
from nove.distributions.distribution import Distribution
from nove.distributions.gamma import Chi2, Exponential, Gamma, StudentT
from nove.distributions.independent import Independent
from nove.distributions.kl import kl_divergence, register_kl
from nove.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from nove.distributions.mixture import MixtureSameFamily
from nove.distributions.multivariate_normal import LowRankMultivariateNormal, MultivariateNormal
from nove.distributions.positive import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from nove.distributions.relaxed import (
    ExpRelaxedCategorical,
    LogitRelaxedBernoulli,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from nove.distributions.transformed_distribution import TransformedDistribution
from nove.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
    identity_transform,
)

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy",
    "Chi2", "ComposeTransform", "Dirichlet", "Distribution", "ExpRelaxedCategorical",
    "ExpTransform", "Exponential", "Gamma", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal",
    "Independent", "IndependentTransform", "InverseGamma", "Laplace", "LogNormal",
    "LogitRelaxedBernoulli", "LowRankMultivariateNormal", "MixtureSameFamily", "Multinomial",
    "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "PowerTransform", "RelaxedBernoulli",
    "RelaxedOneHotCategorical", "SigmoidTransform", "SoftplusTransform", "StudentT",
    "TanhTransform", "Transform", "TransformedDistribution", "Uniform", "Weibull", "constraints",
    "identity_transform", "kl_divergence", "register_kl", "transforms",
]  # fmt: skip
