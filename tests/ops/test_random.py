import pytest

import nove

DRAWS = {
    "rand": (lambda **how: nove.rand(20_000, **how), 0.5, 12**-0.5),
    "randn": (lambda **how: nove.randn(100, 200, **how), 0, 1),
    "randint": (lambda **how: nove.randint(2, 5, (20_000,), **how), 3, (2 / 3) ** 0.5),
    "normal": (lambda **how: nove.normal(2.0, 0.5, (20_000,), **how), 2, 0.5),
    "rand_like": (lambda **how: nove.rand_like(nove.empty(20_000, **how)), 0.5, 12**-0.5),
    "randn_like": (lambda **how: nove.randn_like(nove.empty(20_000, **how)), 0, 1),
    "uniform_": (lambda **how: nove.empty(20_000, **how).uniform_(-1, 1), 0, 3**-0.5),
    "random_": (lambda **how: nove.empty(20_000, **how).long().random_(2, 5), 3, (2 / 3) ** 0.5),
    "normal_": (lambda **how: nove.empty(20_000, **how).normal_(1, 0.5), 1, 0.5),
    "bernoulli": (lambda **how: nove.bernoulli(nove.full((20_000,), 0.2, **how)), 0.2, 0.4),
    "poisson": (lambda **how: nove.poisson(nove.full((20_000,), 0.5, **how)), 0.5, 0.5**0.5),
    "binomial": (
        lambda **how: nove.binomial(nove.full((20_000,), 4.0, **how), nove.full((), 0.5, **how)),
        2,
        1,
    ),
    "exponential_": (lambda **how: nove.empty(20_000, **how).exponential_(2), 0.5, 0.5),
    "geometric_": (lambda **how: nove.empty(20_000, **how).long().geometric_(0.75), 4 / 3, 2 / 3),
    "log_normal_": (lambda **how: nove.empty(20_000, **how).log_normal_(1, 0.5).log(), 1, 0.5),
    "cauchy_": (lambda **how: nove.empty(20_000, **how).cauchy_(1, 2).gt(3), 0.25, 3**0.5 / 4),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_their_distribution_and_follow_the_seed(name, device):
    draw, mean, std = DRAWS[name]
    x = draw(device=device)
    assert x.device.type == device
    assert x.double().mean().item() == pytest.approx(mean, abs=0.03)
    assert x.double().std().item() == pytest.approx(std, abs=0.03)
    assert not x.equal(draw(device=device))
    nove.manual_seed(0)
    assert x.equal(draw(device=device))


@pytest.mark.parametrize("dtype", [nove.float16, nove.bfloat16])
def test_narrow_uniform_draws_stay_below_one(dtype):
    assert nove.rand(100_000, dtype=dtype).max() < 1


@pytest.mark.parametrize(
    ("dtype", "bounds", "expected"),
    [
        ("bool", (), 2),
        ("uint8", (), 256),
        ("bfloat16", (), 257),
        ("float32", (3,), 3),
        ("int8", (0, None), 128),
    ],
)
def test_random_reaches_every_integer_below_its_bound(dtype, bounds, expected):
    drawn = nove.empty(20_000, dtype=getattr(nove, dtype)).random_(*bounds)
    assert drawn.long().unique().tolist() == list(range(expected))


def test_random_fills_int64():
    assert nove.empty(100, dtype=nove.int64).random_().max() > 2**62


def test_randperm(device):
    order = nove.randperm(50, device=device).tolist()
    assert sorted(order) == list(range(50)) != order


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_follows_the_weights(replacement, device):
    weights = nove.tensor([0.0, 1.0, 3.0, 0.0], device=device).expand(4000, 4)
    drawn = nove.multinomial(weights, 2, replacement)
    assert drawn.unique().tolist() == [1, 2]
    assert (drawn[:, 0] == 2).float().mean().item() == pytest.approx(0.75, abs=0.03)
    assert (drawn[:, 0] == drawn[:, 1]).any().item() == replacement


def test_state_resumes_a_stream(device):
    nove.rand(3)
    state = nove.get_rng_state()
    expected = nove.randn(5, device=device)
    nove.manual_seed(9)
    nove.set_rng_state(state)
    assert nove.randn(5, device=device).equal(expected)
    assert nove.initial_seed() == 0


def test_a_generator_is_apart_from_the_default_stream():
    state = nove.get_rng_state()
    first, second = (nove.rand(3, generator=nove.Generator().manual_seed(1)) for _ in range(2))
    assert first.equal(second)
    assert nove.get_rng_state().equal(state)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nove.rand(1, dtype=nove.int64),
        lambda: nove.randint(3, 3, (1,)),
        lambda: nove.ones(1).random_(0),
        lambda: nove.ones(1).byte().random_(300),
        lambda: nove.randint(300, (1,), dtype=nove.uint8),
        lambda: nove.bernoulli(nove.tensor([1.5])),
        lambda: nove.multinomial(nove.tensor([1.0, -1.0]), 1),
        lambda: nove.multinomial(nove.tensor([1.0, 0.0]), 2),
        lambda: nove.normal(0, nove.tensor([-1.0])),
        lambda: nove.poisson(nove.tensor([-1.0])),
        lambda: nove.binomial(nove.ones(1), nove.tensor([nove.nan])),
        lambda: nove.ones(1).exponential_(0),
        lambda: nove.ones(1).long().cauchy_(),
        lambda: nove.ones(1).geometric_(1),
        lambda: nove.ones(1).log_normal_(0, -1),
        lambda: nove.set_rng_state(nove.zeros(3)),
    ],
)
def test_bad_input(call):
    with pytest.raises(nove.errors.NoveError):
        call()
