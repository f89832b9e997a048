"""Where PyTorch approximates or errs, the reference is a sum over a fine grid."""

import math

import pytest

import nove
from nove.distributions import ContinuousBernoulli, Kumaraswamy, VonMises

GRID = (nove.arange(20_000, dtype=nove.float64) + 0.5) / 20_000


@pytest.mark.parametrize("logit", [0, 1e-9, -1e-4, 0.0199, 0.0201, -3, 40])
def test_continuous_bernoulli_at_and_far_from_the_uniform(logit):
    logits = nove.tensor(logit, dtype=nove.float64, requires_grad=True)
    found = ContinuousBernoulli(logits=logits)
    weights = (logit * GRID).softmax(0)
    mean, variance = weights @ GRID, weights @ (GRID - weights @ GRID).square()
    assert nove.allclose(found.log_prob(GRID).exp() / len(GRID), weights, 1e-6, 0)
    assert nove.allclose(found.mean, mean, 1e-7) and nove.allclose(found.variance, variance, 1e-6)
    assert nove.allclose(found.cdf(GRID), weights.cumsum(0) - weights / 2, 0, 1e-5)
    quantiles = found.icdf(GRID)
    assert nove.allclose(found.cdf(quantiles), GRID)
    for average in found.mean, quantiles.mean():
        assert nove.allclose(
            *nove.autograd.grad(average, logits, retain_graph=True), variance, 1e-3
        )


def test_kumaraswamys_mode():
    found = Kumaraswamy(nove.tensor(2.0, dtype=nove.float64), 5)
    assert abs(found.mode - GRID[found.log_prob(GRID).argmax()]) < 1e-4


@pytest.mark.parametrize("concentration", [1e-3, 2.0, 5000.0])
def test_von_mises(concentration, device):
    k = nove.tensor(concentration, dtype=nove.float64, device=device, requires_grad=True)
    found, angles = VonMises(3.0, k), (GRID.to(device) - 0.5) * math.tau
    log_weights = (k * (angles - 3).cos()).log_softmax(0)
    gap = found.log_prob(angles) + math.log(math.tau / len(GRID)) - log_weights
    assert gap.abs().max() < 1e-9 and nove.autograd.grad(gap.mean(), k)[0].abs() < 1e-9
    assert nove.allclose(found.variance, log_weights.exp() @ (1 - (angles - 3).cos()))
    draws = found.sample((4000,)).sort().values
    assert not draws.requires_grad and draws.abs().max() <= math.pi
    shares = log_weights.exp().cumsum(0)[((draws / math.tau + 0.5) * len(GRID)).long()]
    assert (shares - nove.arange(4000, device=device) / 4000).abs().max() < 2.3 / 4000**0.5
