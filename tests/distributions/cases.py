"""A case of each distribution. `a` and `b` are positive, `p` is below 1, and `x` is any number.

All four have shape (2, 3), and `L` is a Cholesky factor of size 3.
"""

import numpy as np

CASES = [
    "Normal(x, a)", "Normal(0.5, a[0])", "Laplace(x, a)", "Cauchy(x, a)", "Gumbel(x, a)",
    "Uniform(x, x + a)", "Exponential(a)", "Gamma(a, b)", "Gamma(p / 2, 1.5)", "Gamma(a * 40, b)",
    "Chi2(a * 3)", "StudentT(a + 8, x, b)", "Beta(a, b)", "Dirichlet(a)", "Dirichlet(p)",
    "LogNormal(x / 2, a / 4)", "HalfNormal(a)", "HalfCauchy(a)", "InverseGamma(a + 8, b)",
    "Pareto(a, b + 8)", "Weibull(a, b + 1)",
    "ContinuousBernoulli(logits=x * 3)", "Kumaraswamy(a, b + 0.5)", "LogisticNormal(x, a / 2)",
    "TransformedDistribution(Normal(x, a), ReshapeTransform((2, 3), (3, 2)))",
    "Bernoulli(p)", "Bernoulli(logits=x)", "Binomial(7, p)", "Binomial(40, logits=x)",
    "Geometric(p)", "NegativeBinomial(a * 2, logits=x / 2)", "Poisson(a * 4)",
    "Categorical(a)", "Categorical(logits=x)", "OneHotCategorical(a)",
    "OneHotCategoricalStraightThrough(logits=x)", "Multinomial(5, a)",
    "RelaxedBernoulli(b[0, 0] + 1, logits=x)", "RelaxedOneHotCategorical(b[0, 0] + 1, a)",
    "MultivariateNormal(x, L @ L.T)", "MultivariateNormal(x, precision_matrix=L @ L.T)",
    "MultivariateNormal(x[0], scale_tril=L.tril() * a[..., None])",
    "LowRankMultivariateNormal(x, L[:, :2], a)", "Independent(Normal(x, a), 1)",
    "MixtureSameFamily(Categorical(b), Normal(x, a))",
    "MixtureSameFamily(Categorical(b[:, 0]), Independent(Laplace(x, a), 1))",
    "TransformedDistribution(Normal(x / 2, a / 4), [TanhTransform(), AffineTransform(x, -2.0)])",
    "TransformedDistribution(Normal(x[0], a[0]), [AffineTransform(x, b, 1), SoftplusTransform()])",
    "TransformedDistribution(Beta(a, b), [SigmoidTransform().inv, ExpTransform()])",
    """TransformedDistribution(Exponential(a), ComposeTransform(
        [PowerTransform(p), IndependentTransform(AffineTransform(0.0, 2.0), 1)]))""",
]  # fmt: skip


def make(lib, case, dtype="float64", device="cpu", seed=0):
    """The distribution, and the tensors that it may depend on."""
    rng = np.random.default_rng(seed)
    values = {
        "a": rng.uniform(0.6, 2.5, (2, 3)),
        "b": rng.uniform(0.6, 2.5, (2, 3)),
        "p": rng.uniform(0.2, 0.8, (2, 3)),
        "x": rng.standard_normal((2, 3)),
        "L": np.tril(rng.uniform(-0.5, 0.5, (3, 3))) + np.eye(3),
    }
    leaves = {
        name: lib.tensor(value, dtype=getattr(lib, dtype), device=device, requires_grad=True)
        for name, value in values.items()
    }
    return eval(case, {**vars(lib.distributions), **leaves}), list(leaves.values())


def attempt(function):
    try:
        return function()
    except NotImplementedError:
        return None


def with_gradients(lib, results, leaves, precision="float64"):
    """For a fingerprint: each result that exists, and the gradients of the finite ones."""
    found = []
    for name, result in results.items():
        if result is not None:
            grads = [lib.zeros_like(x) for x in leaves]
            if result.requires_grad and result.isfinite().all():
                weights = lib.arange(1, result.numel() + 1).to(result).view(result.shape)
                total = (result * weights).sum()
                grads = lib.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True)
            for number, x in enumerate([result, *grads]):
                label = f"{name} {number} {str(x.dtype).partition('.')[2]}"
                found.append((precision, label, x.detach().cpu().double().numpy()))
    return found
