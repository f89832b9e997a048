"""Steps that sample: compiled, and resumed from a checkpoint."""

import pytest

import nove
from nove import distributions as D
from nove import nn

POLICIES = {
    "Normal": lambda out: D.Normal(out, out.exp()),
    "Categorical": lambda out: D.Categorical(logits=out),
    "Bernoulli": lambda out: D.Bernoulli(logits=out, validate_args=False),
    "Beta": lambda out: D.Beta(out.exp(), 2.0, validate_args=False),
    "squashed": lambda out: D.TransformedDistribution(
        D.Independent(D.Normal(out, 0.5), 1), D.TanhTransform(cache_size=1)
    ),
}
each_policy = pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)


def training(policy):
    nove.manual_seed(0)
    model = nn.Linear(3, 4)
    optimizer = nove.optim.SGD(model.parameters(), 0.01)

    def step(x):
        found = policy(model(x))
        action = found.rsample() if found.has_rsample else found.sample()
        optimizer.zero_grad()
        found.log_prob(action).mean().backward()
        optimizer.step()
        return action.detach()

    return step, {"model": model, "optimizer": optimizer}


def run(step, count):
    return nove.stack([step(nove.randn(8, 3)) for _ in range(count)])


@each_policy
def test_a_resumed_run_continues_its_draws(policy, tmp_path):
    step, state = training(policy)
    run(step, 2)
    nove.Checkpointer(tmp_path, state).save(2)
    expected = run(step, 2)
    step, state = training(policy)
    nove.Checkpointer(tmp_path, state).restore()
    assert nove.equal(run(step, 2), expected)


@pytest.mark.slow
@each_policy
def test_a_compiled_step_draws_alike(policy):
    expected = run(training(policy)[0], 6)
    compiled = nove.compile(training(policy)[0], fullgraph=True)
    assert nove.allclose(run(compiled, 6), expected, atol=1e-5)


def test_a_compiled_step_still_validates():
    step = nove.compile(lambda scale: D.Normal(0.0, scale).sample(), fullgraph=True)
    for _ in range(4):
        step(nove.ones(2))
    with pytest.raises(ValueError, match="scale"):
        step(-nove.ones(2))
