import math

import pytest

import nove
from nove.distributions import Bernoulli, Categorical, Normal, Poisson, kl_divergence, register_kl
from tests.distributions.cases import make, with_gradients
from tests.fingerprints import fingerprint_test

ALIKE = [
    "Normal(x, a)", "Laplace(x, a)", "Cauchy(x, a)", "Gumbel(x, a)", "Exponential(a)",
    "Gamma(a, b)", "Chi2(a)", "Beta(a, b)", "Dirichlet(a)", "LogNormal(x, a)", "HalfNormal(a)",
    "Bernoulli(p)", "Binomial(5, logits=x)", "Geometric(p)", "Poisson(a)", "Categorical(logits=x)",
    "OneHotCategoricalStraightThrough(a)", "Uniform(-a, b)", "Pareto(a, b)",
    "MultivariateNormal(x, L @ L.T)", "LowRankMultivariateNormal(x, L[:, :2], a)",
    "ContinuousBernoulli(logits=x * 3)",
    "Independent(Normal(x, a), 2)", "TransformedDistribution(Normal(x, a), TanhTransform())",
]  # fmt: skip
PAIRS = [
    *((case, case) for case in ALIKE),
    *((p, "Normal(x[0], 2.0)") for p in ("Beta(a, b)", "Exponential(a)", "Gamma(a, b)")),
    *((p, "Normal(x, a)") for p in ("Gumbel(x, a)", "Laplace(x, a)", "Uniform(-a, b)")),
    *((p, "Exponential(a)") for p in ("Beta(a, b)", "Gamma(a, b)", "Pareto(a, b + 1)")),
    ("Pareto(a, b + 2)", "Normal(x, a)"),
    ("Pareto(a + 2, b)", "Pareto(a, b)"),
    ("Uniform(-p / 2, p / 2)", "Uniform(-a, b)"),
    ("Normal(x, a)", "Laplace(x, a)"),
    (
        "LowRankMultivariateNormal(x, L[:, :1], a)",
        "MultivariateNormal(x, L @ L.T * a[:, :1, None])",
    ),
]


def divergence(lib, pair):
    (p, first), (q, second) = (make(lib, case, seed=seed) for seed, case in enumerate(pair))
    return with_gradients(lib, {"kl": lib.distributions.kl_divergence(p, q)}, first + second)


test_fingerprint = fingerprint_test(divergence, PAIRS, lambda pair: ("kl", pair))


def test_impossible_outcomes(device):
    logits = nove.tensor([0.0, -math.inf, 1.0], device=device, requires_grad=True)
    masked, flat = Categorical(logits=logits), Categorical(nove.ones(3, device=device))
    assert kl_divergence(flat, masked).item() == math.inf
    assert kl_divergence(masked, masked).item() == 0
    found = kl_divergence(masked, flat)
    assert found.item() == pytest.approx(math.log(3) - masked.entropy().item())
    (found + 9 * masked.entropy()).backward()
    assert logits.grad.isfinite().all()
    assert kl_divergence(Bernoulli(0.5), Bernoulli(1)).item() == math.inf
    assert kl_divergence(Poisson(0), Poisson(2)).item() == 2


def test_the_nearest_registered_classes_decide():
    class Own(Normal):
        pass

    p, q = Own(0, 1), Normal(2, 1)
    assert kl_divergence(p, q).item() == 2
    register_kl(Own, Normal)(lambda p, q: "own")
    assert (kl_divergence(p, q), kl_divergence(q, p).item()) == ("own", 2)
    with pytest.raises(NotImplementedError, match=r"\(Own, Poisson\).*register_kl"):
        kl_divergence(p, Poisson(1))
    with pytest.raises(TypeError, match="classes"):
        register_kl(p, q)
