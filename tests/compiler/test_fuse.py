"""Fusion, memory reuse and the dropping of work change no bit of any result."""

import random

import pytest

import nove
from nove.compiler.replay import has_native_kernels
from tests.compiler.checks import assert_alike
from tests.traces import Traced

pytestmark = pytest.mark.skipif(not has_native_kernels(), reason="it needs the tuned kernels")


def described(function, *shapes, dtype=nove.float32):
    """What became of its trace, once a replay has given the traced call's bits."""
    inputs = [nove.randn(shape).to(dtype) for shape in shapes]
    given = [x.clone() for x in inputs]
    trace = Traced(lambda *inputs: [*function(*inputs)], inputs)
    assert_alike([trace.replay(given), given], [trace.result, inputs])
    return "\n".join(trace.program().describe())


def test_a_chain_is_one_launch():
    lines = described(lambda x, y: [((x * 2).tanh() + y[0]).sigmoid() * x], (40, 70), (3, 70))
    assert "1 native launches, with 0.00 MB" in lines and "mul+tanh+add+sigmoid" in lines


@pytest.mark.parametrize("dim", [0, 1, None])
def test_a_chain_runs_within_the_sum_that_reads_it(dim):
    lines = described(lambda x, y: [((x - y) ** 2).mean(dim)], (300, 70), (300, 70))
    assert "sub+pow+mean" in lines


def test_half_precision_is_rounded_after_each_op():
    lines = described(lambda x: [(x * 3 + 1).exp() * (x + x)], (99,), dtype=nove.bfloat16)
    assert "1 native launches" in lines


def test_dead_repeated_and_constant_work_is_dropped():
    def function(x):
        x.cumsum(0)
        return [x @ x + x @ x + nove.arange(8).float().exp()]

    assert described(function, (8, 8)).startswith("8 primitives, 3 without")


def test_work_is_not_shared_or_moved_across_a_write():
    def function(x):
        before = x.exp()
        x.add_(1)
        return [before * x.exp()]

    described(function, (50,))


def test_temporary_memory_is_reused():
    def function(x):
        for _ in range(20):
            x = x @ x.T / 500
        return [x]

    assert "with 2.00 MB" in described(function, (500, 500))


_VIEWS = [
    lambda x: x,
    lambda x: x.transpose(0, 2).reshape(6, 4, 40),
    lambda x: x.reshape(4, 6, 40).transpose(0, 1),
    lambda x: x[:, 1:2].expand(6, 4, 40),
    lambda x: x.reshape(-1)[7 : 7 + 160].reshape(4, 40),
    lambda x: x[..., ::2].repeat_interleave(2, 2),
    lambda x: x.flip(2),
    lambda x: x.sum((0, 1)),
    lambda x: x.reshape(24, 40).amax(1).reshape(6, 4, 1),
    lambda x: x.reshape(-1).unfold(0, 40, 38)[:24].reshape(6, 4, 40),
]


def random_function(seed):
    def function(*inputs):
        rng, values = random.Random(seed), [*inputs]
        for _ in range(7):
            a, b, view = rng.choice(values[-3:]), rng.choice(values), rng.choice(_VIEWS)
            if rng.random() < 0.25:
                a[rng.choice([..., 2, (slice(None), 1)])].add_(view(b).mean())
            else:
                values.append(rng.choice([nove.add, nove.mul, nove.maximum])(view(a), b))
        return values[-2:]

    return function


@pytest.mark.parametrize("seed", range(12))
def test_random_views_sums_and_writes(seed):
    described(random_function(seed), (6, 4, 40), (6, 4, 40))
