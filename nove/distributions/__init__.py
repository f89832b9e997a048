"""Probability distributions over tensors: draws, densities and divergences, with gradients."""

from nove.distributions import constraints, transforms
from nove.distributions.bounded import ContinuousBernoulli, Kumaraswamy, LogisticNormal, VonMises
from nove.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from nove.distributions.constraint_registry import biject_to, transform_to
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
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)

__all__ = [
    "AbsTransform", "AffineTransform", "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy",
    "Chi2", "ComposeTransform", "ContinuousBernoulli", "Dirichlet", "Distribution",
    "ExpRelaxedCategorical", "ExpTransform", "Exponential", "Gamma", "Geometric", "Gumbel",
    "HalfCauchy", "HalfNormal", "Independent", "IndependentTransform", "InverseGamma",
    "Kumaraswamy", "Laplace", "LogNormal", "LogisticNormal", "LogitRelaxedBernoulli",
    "LowRankMultivariateNormal", "LowerCholeskyTransform", "MixtureSameFamily", "Multinomial",
    "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "PositiveDefiniteTransform",
    "PowerTransform", "RelaxedBernoulli", "RelaxedOneHotCategorical", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StickBreakingTransform",
    "StudentT", "TanhTransform", "Transform", "TransformedDistribution", "Uniform", "VonMises",
    "Weibull", "biject_to", "constraints", "identity_transform", "kl_divergence", "register_kl",
    "transform_to", "transforms",
]  # fmt: skip
