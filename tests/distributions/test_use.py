"""Validation, extreme parameters, and classes of users' own."""

import math
from typing import ClassVar

import pytest
from nove.distributions.normal import Normal

import nove
from nove import distributions as D
from nove.autograd import gradcheck, gradgradcheck
from nove.distributions import constraints
from nove.distributions.utils import _standard_normal, broadcast_all, lazy_property
from nove.errors import AutogradError


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("Normal(t([0, 1.0]), t([1, -2.0]))", r"scale must be a number in \(0, inf\].*1 of 2.*-2"),
        ("Normal(t(nan), 1)", "loc .* it is nan"),
        ("Normal([0], 1)", "not list"),
        ("Normal(0, 1).log_prob(0.5)", "must be a Tensor"),
        ("Normal(t([0, 1.0]), 1).log_prob(t([0, 1, 2.0]))", r"\(3,\) does not fit"),
        ("Uniform(t(2.0), 1)", "low"),
        ("Uniform(t([0, 1.0]), 3).log_prob(t(0.5))", "1 of 2"),
        ("Categorical(t([0.5, -0.1]))", "negative"),
        ("Categorical(logits=t([[0, 1], [-inf, -inf]]))", "logits"),
        ("Categorical(t([1.0]), t([1.0]))", "not both"),
        ("Categorical(t(1.0))", "last dimension"),
        ("Categorical(t([1.0, 1])).log_prob(t(2))", r"integer in \[0, 1\]"),
        ("Categorical(t([nan, 1]), validate_args=False).sample()", "NaN"),
        ("Bernoulli(t(0.5)).log_prob(t(0.5))", "integer"),
        ("Geometric(t(0.0))", "probs"),
        ("OneHotCategorical(t([1.0, 1])).log_prob(t([1.0, 1]))", "single 1"),
        ("Dirichlet(t([1.0, 1])).log_prob(t([0.5, 0.6]))", "sums to 1"),
        ("RelaxedBernoulli(0, t(0.5))", "temperature"),
        ("MultivariateNormal(t([0.0, 0]), t([[1.0, 2], [2, 1]]))", "positive-definite"),
        ("MultivariateNormal(t([0.0, 0]), scale_tril=t([[1.0, 2], [2, 1]]))", "lower triangle"),
        ("MultivariateNormal(t([0.0, 0]), t([1.0, 1]))", "one size"),
        ("MultivariateNormal(t([0.0, 0]))", "exactly one"),
        ("Independent(Normal(0, 1), 1)", "reinterpreted_batch_ndims"),
        ("MixtureSameFamily(Categorical(t([1.0, 1])), Normal(t([0.0, 0, 0]), 1))", "2 components"),
        ("TransformedDistribution(Normal(0, 1), abs)", "Transform"),
    ],
)
def test_bad_input_is_a_value_error(call, cause, device):
    def t(values):
        return nove.tensor(values, device=device)

    with pytest.raises(ValueError, match=cause):
        eval(call, {**vars(D), "t": t, "nan": math.nan, "inf": math.inf})


def test_validation_can_be_switched_off():
    assert D.Bernoulli(0.5, validate_args=False).log_prob(nove.tensor(0.3)) < 0
    D.Distribution.set_default_validate_args(False)
    try:
        assert Normal(0, -1).log_prob(1.0).isnan()
        with pytest.raises(ValueError, match="scale"):
            Normal(0, -1, validate_args=True)
    finally:
        D.Distribution.set_default_validate_args(True)


def test_a_masked_category_is_never_drawn(device):
    policy = D.Categorical(logits=nove.tensor([-math.inf, 0, 1, -math.inf], device=device))
    for draws in policy.sample((4000,)), policy.expand((4000,)).sample():
        assert draws.unique().tolist() == [1, 2]
        assert (draws == 2).float().mean().item() == pytest.approx(0.731, abs=0.03)


def test_probs_made_while_sampling_still_have_gradients():
    logits = nove.tensor([0.0, 1.0], requires_grad=True)
    policy = D.Categorical(logits=logits)
    with nove.no_grad():
        policy.sample()
    policy.probs[0].backward()
    assert logits.grad[0] > 0


def test_an_action_may_be_clipped_in_place_after_its_density_is_taken():
    loc, action = nove.zeros(1, requires_grad=True), nove.full((1,), 3.0)
    log_prob = Normal(loc, 1).log_prob(action)
    action.clamp_(-1, 1)
    log_prob.backward()
    assert loc.grad.item() == 3


@pytest.mark.parametrize("dtype", [nove.float16, nove.bfloat16])
def test_half_precision(dtype, device):
    x = nove.rand(50, 7, dtype=dtype, device=device) + 0.5
    for found in Normal(x, 0.5), D.Categorical(x), D.Beta(x, 2), D.Gumbel(x, x), D.Poisson(x):
        log_prob = found.log_prob(found.sample())
        assert log_prob.dtype is dtype and log_prob.isfinite().all()


def test_a_multinomials_entropy_is_the_sum_over_its_outcomes():
    found = D.Multinomial(5, nove.tensor([0.2, 0.3, 0.5], dtype=nove.float64))
    counts = nove.tensor([[i, j, 5 - i - j] for i in range(6) for j in range(6 - i)])
    each = found.log_prob(counts.double())
    assert found.entropy().item() == pytest.approx(-(each.exp() * each).sum().item(), 1e-12)


def test_tiny_concentrations_draw_corners():
    draws = D.Dirichlet(nove.full((3,), 1e-4)).sample((500,))
    assert (draws.amax(-1) > 0.99).float().mean() > 0.98
    assert D.Beta(1e-4, 1e-4).log_prob(draws[:, 0]).isfinite().all()


@pytest.mark.parametrize("concentration", [0.01, 0.3, 1, 7, 300, 1e5])
def test_a_gamma_draw_moves_so_as_to_keep_its_quantile(concentration):
    a = nove.full((200,), concentration, dtype=nove.float64, requires_grad=True)
    draws = D.Gamma(a, 1).rsample()
    (slope,) = nove.autograd.grad(draws.log().sum(), a, create_graph=True)
    with nove.no_grad():
        step = 1e-4 * min(concentration**2, concentration**0.5)
        ends = [D.Gamma(a + h, 1).cdf(draws * (h * slope).exp()) for h in (-step, step)]
        unmoved = D.Gamma(a + step, 1).cdf(draws) - D.Gamma(a - step, 1).cdf(draws)
        assert ((ends[1] - ends[0]).abs() <= 1e-3 * unmoved.abs())[draws > 1e-300].all()
    with pytest.raises(AutogradError, match="only once"):
        slope.sum().backward()


def test_gradients_of_the_own_primitives():
    a, b, x = (nove.rand(3, dtype=nove.float64).add(0.5).requires_grad_() for _ in range(3))
    assert gradcheck(lambda a, b, x: D.Gamma(a, b).cdf(x), (a, b, x))
    assert gradgradcheck(lambda a, b, x: Normal(a, b).log_prob(x), (a, b, x))


class Squash(D.transforms.Transform):
    domain = constraints.real
    codomain = constraints.interval(-1.0, 1.0)
    bijective = True
    sign = +1

    def __eq__(self, other):
        return isinstance(other, Squash)

    def _call(self, x):
        return x.tanh()

    def _inverse(self, y):
        return y.atanh()

    def log_abs_det_jacobian(self, x, y):
        return 2 * (math.log(2) - x - nove.nn.functional.softplus(-2 * x))


class SquashedNormal(D.transformed_distribution.TransformedDistribution):
    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale
        super().__init__(Normal(loc, scale), [Squash(cache_size=1)])

    @property
    def mean(self):
        return self.transforms[0](self.loc)


def test_a_users_transform_keeps_saturated_draws_finite():
    loc = nove.tensor([0.0, 30.0], requires_grad=True)
    policy = SquashedNormal(loc, nove.ones(2))
    action = policy.rsample()
    policy.log_prob(action).sum().backward()
    assert action[1] == 1 and loc.grad[1].item() == pytest.approx(2)
    assert policy.mean.tolist() == [0, 1]
    assert D.kl_divergence(policy, policy).tolist() == [0, 0]
    with pytest.raises(NotImplementedError, match="__init__ of its own"):
        policy.expand((3, 2))


class Shifted(D.Distribution):
    arg_constraints: ClassVar = {"loc": constraints.real, "twice": constraints.positive}
    has_rsample = True

    def __init__(self, loc, validate_args=None):
        (self.loc,) = broadcast_all(loc)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @lazy_property
    def twice(self):
        return 2 * self.loc

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self):
        return constraints.greater_than_eq(self.loc)

    def expand(self, batch_shape, _instance=None):
        return super().expand(batch_shape, self._get_checked_instance(Shifted, _instance))

    def rsample(self, sample_shape=()):
        shape = self._extended_shape(sample_shape)
        return self.loc + _standard_normal(shape, self.loc.dtype, self.loc.device).abs()


def test_a_users_distribution():
    found = Shifted(-1).expand([3])
    assert found.twice.tolist() == [-2] * 3 and found.sample([2]).shape == (2, 3)
    found._validate_sample(found.sample())
    with pytest.raises(ValueError, match="Shifted: a value"):
        found._validate_sample(nove.tensor(-2.0))
    with pytest.raises(NotImplementedError, match="Shifted has no entropy"):
        found.entropy()
