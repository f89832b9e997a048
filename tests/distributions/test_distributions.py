"""Each distribution: against PyTorch, and its draws against its own formulas."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest

import nove
from nove import distributions
from tests.distributions.cases import CASES, attempt, make, with_gradients
from tests.fingerprints import fingerprint_test
from tests.traces import Traced, portable_kernels

each_case = pytest.mark.parametrize("case", CASES)


def test_every_distribution_has_a_case():
    inner = {"Distribution", "ExpRelaxedCategorical", "LogitRelaxedBernoulli"}
    classes = {name for name in distributions.__all__ if name[0].isupper()}
    absent = {name for name in classes if f"{name}(" not in "".join(CASES)} - inner
    # PyTorch approximates VonMises, so test_bounded.py compares it with integrals.
    assert {name for name in absent if not name.endswith("Transform")} == {"VonMises"}


def points(case):
    """Values in the support, which do not depend on how nove draws."""
    found, rng = make(nove, case)[0], np.random.default_rng(1)
    shape = (4, *found.batch_shape, *found.event_shape)
    shares = rng.uniform(0.1, 0.9, shape)
    candidates = [
        rng.integers(0, 6, shape), rng.integers(0, 3, shape), rng.integers(0, 2, shape),
        np.eye(3)[rng.integers(0, 3, shape[:-1])],
    ] if found.support.is_discrete else [shares / shares.sum(-1, keepdims=True)]  # fmt: skip
    if (
        not found.support.is_discrete
        and attempt(lambda: found.icdf(nove.tensor(shares))) is not None
    ):
        candidates = [found.icdf(nove.tensor(shares)).detach().numpy().round(3)]
    if case.startswith("Gamma(a * 40"):
        candidates = [(found.mean.detach().numpy() * (0.5 + shares)).round(3)]
    valid = (x for x in candidates if found.support.check(nove.tensor(x * 1.0)).all())
    return next(valid) * 1.0, shares


def formulas(lib, case, dtype="float64", device="cpu"):
    found, leaves = make(lib, case, dtype, device)
    value, shares = (leaves[0].new_tensor(x) for x in points(case))
    if not found.support.is_discrete:
        leaves.append(value.requires_grad_())
    results = {
        name: attempt(lambda n=name: getattr(found, n)) for name in ("mean", "mode", "stddev")
    }
    results |= {
        "log_prob": found.log_prob(value),
        "entropy": attempt(found.entropy),
        "expanded": found.expand((4, *found.batch_shape)).log_prob(value[0]),
        "events": attempt(found.enumerate_support),
        **{name: getattr(found, name) for name in ("probs", "logits") if hasattr(found, name)},
    }
    if "Multinomial" in case:  # PyTorch rounds one constant term to float32
        results["entropy"] = results["entropy"].diff()
    if "Kumaraswamy" in case:  # PyTorch's is always NaN
        del results["mode"]
    if not found.event_shape:
        with lib.set_grad_enabled("Gamma" not in case and "Chi2" not in case):  # PyTorch has none
            results["cdf"] = attempt(lambda: found.cdf(value))
        results["icdf"] = attempt(lambda: found.icdf(shares))
    if hasattr(found, "scale_tril"):
        names = "scale_tril", "covariance_matrix", "precision_matrix"
        results |= {name: getattr(found, name) for name in names}
    results["shapes"] = lib.tensor([found.has_rsample, *found.batch_shape, 0, *found.event_shape])
    return with_gradients(lib, results, leaves, dtype)


test_fingerprint = fingerprint_test(formulas, CASES, lambda case: ("distribution", case))


@pytest.mark.parity
@each_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-4)])
def test_formulas_and_gradients_are_pytorchs(case, dtype, tolerance):
    import torch

    ours, theirs = formulas(nove, case, dtype), formulas(torch, case, dtype)
    assert [label for _, label, _ in ours] == [label for _, label, _ in theirs]
    for (_, label, found), (*_, wanted) in zip(ours, theirs, strict=True):
        scale = 1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, 0, tolerance * scale, err_msg=label, strict=True)


@pytest.mark.parity
def test_constructors_take_pytorchs_arguments():
    import torch

    for name in distributions.__all__:
        if name[0].isupper() and hasattr(torch.distributions, name):
            ours, theirs = (getattr(lib.distributions, name) for lib in (nove, torch))
            names = [list(inspect.signature(each).parameters) for each in (ours, theirs)]
            assert names[0] == names[1], name


@each_case
def test_devices_agree(case):
    on_device = formulas(nove, case, device="strict")
    for (_, label, found), (*_, wanted) in zip(on_device, formulas(nove, case), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-12, 1e-12, err_msg=label)


def assert_mean(values, expected, what):
    """Within five standard errors."""
    values = values.detach().double()
    error = 5 * values.std(0) / len(values) ** 0.5 + 1e-6
    assert ((values.mean(0) - expected).abs() <= error).all(), what


@each_case
def test_draws_fit(case, device):
    count = 4000
    found = make(nove, case, "float32", device)[0]
    draws = found.sample((count,))
    assert draws.shape == (count, *found.batch_shape, *found.event_shape)
    assert not draws.requires_grad and draws.device.type == device
    assert found.sample().shape == found.sample((0,)).shape[1:] == draws.shape[1:]
    if (mean := attempt(lambda: found.mean)) is not None and mean.isfinite().all():
        assert_mean(draws, mean, "mean")
        assert_mean((draws - mean).square(), found.variance, "variance")
    if (entropy := attempt(found.entropy)) is not None:
        assert_mean(-found.log_prob(draws), entropy, "entropy")
    if not found.event_shape and (shares := attempt(lambda: found.cdf(draws))) is not None:
        steps = (nove.arange(count, device=device) / count).view(-1, *[1] * (draws.ndim - 1))
        assert (shares.sort(0).values - steps).abs().max() < 2.3 / count**0.5  # Kolmogorov's test


def assert_no_mean_gradient(parts, leaves):
    grads = [
        nove.autograd.grad(x.mean(), leaves, None, True, materialize_grads=True) for x in parts
    ]
    for each in zip(*grads, strict=True):
        assert_mean(nove.stack(each), 0, "gradient")


@pytest.mark.parametrize("case", [x for x in CASES if not re.search("Uniform|Pareto|Tanh", x)])
def test_the_score_of_draws_has_a_mean_of_zero(case):
    """Only the true density gives that, if the support does not move with the parameters."""
    found, leaves = make(nove, case)
    assert_no_mean_gradient(map(found.log_prob, found.sample((40, 100))), leaves)


@pytest.mark.parametrize("case", [case for case in CASES if make(nove, case)[0].has_rsample])
def test_a_draws_gradient_is_that_of_the_expected_value(case):
    """`rsample` must agree with the score-function estimate, or with the mean's own gradient."""
    found, leaves = make(nove, case)
    found = found.base_dist if "Tanh" in case else found
    shape = found.sample().shape
    weights = nove.arange(1.0, 1 + shape.numel()).view(shape)

    def values(draws):
        return (draws.atan() * weights).reshape(100, *found.batch_shape, -1).sum(-1)

    baseline = values(found.sample((100,))).mean(0)

    def excess(draws):
        assert draws.requires_grad
        if re.search("Straight|Uniform|Pareto", case):
            return (draws - found.mean) * weights
        each = values(draws)
        return each - (each.detach() - baseline) * found.log_prob(draws.detach())

    assert_no_mean_gradient((excess(found.rsample((100,))) for _ in range(20)), leaves)


@each_case
def test_a_step_is_a_closed_trace(case):
    leaves = make(nove, case, "float32")[1]

    def step(*leaves):
        found = eval(case, {**vars(distributions), **dict(zip("abpxL", leaves, strict=True))})
        draws = found.rsample((2,)) if found.has_rsample else found.sample((2,))
        loss = found.log_prob(draws).sum() + found.log_prob(found.sample()).sum()
        return [draws, *nove.autograd.grad(loss, leaves, materialize_grads=True)]

    with portable_kernels():
        trace = Traced(step, leaves)
        assert trace.obstacle is None
        nove.manual_seed(1)
        expected = step(*leaves)
        nove.manual_seed(1)
        assert all(map(nove.equal, trace.replay(leaves), expected))


@each_case
def test_copies_draw_alike_and_expanded_ones_independently(case):
    with nove.no_grad():
        found = make(nove, case)[0]
    draws = []
    for twin in found, copy.deepcopy(found), pickle.loads(pickle.dumps(found)):
        nove.manual_seed(0)
        draws.append(twin.expand((50, *found.batch_shape)).sample())
        assert repr(twin).startswith(case.partition("(")[0])
    assert draws[0].equal(draws[1]) and draws[0].equal(draws[2])
    assert len(draws[0]) == 50 and (draws[0] != draws[0][0]).any()
