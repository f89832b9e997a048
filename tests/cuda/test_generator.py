"""Random draws on the GPU."""

import numpy as np
import pytest

import nove
from nove.backend.devices import as_device, to_host
from nove.backend.dtypes import FLOAT32
from nove_cuda.generator import Philox

pytestmark = pytest.mark.usefixtures("cuda")
COUNT = 20_001


def test_it_is_philox():
    """The first known answer of Random123, for a key and a counter of 0."""
    as_device("cuda")
    nove.empty(1, device="cuda")
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert (to_host(Philox(0).random((4,), FLOAT32)) * 2**24).tolist() == (words >> 8).tolist()


def test_every_bit_of_the_key_counts():
    nove.empty(1, device="cuda")
    draws = {tuple(Philox(1 << bit).random((2,), FLOAT32).tolist()) for bit in range(63)}
    assert len(draws) == 63


@pytest.mark.parametrize("dtype", [nove.float32, nove.float64])
def test_the_distributions(dtype):
    nove.manual_seed(0)
    uniform, normal = (f(COUNT, dtype=dtype, device="cuda").cpu() for f in (nove.rand, nove.randn))
    assert uniform.min() >= 0 and uniform.max() < 1
    for shares in uniform, nove.special.ndtr(normal):
        gap = shares.sort().values - nove.linspace(0, 1, COUNT)
        assert gap.abs().max() < 1.95 / COUNT**0.5  # Kolmogorov's test at 0.001
    for x in normal, normal * normal - 1:
        assert abs((x[1:] * x[:-1]).mean()) < 8 / COUNT**0.5


def test_integers_fill_their_range_evenly():
    nove.manual_seed(0)
    counts = (nove.randint(-3, 4, (COUNT,), device="cuda").cpu() + 3).bincount()
    assert len(counts) == 7 and (counts - COUNT / 7).abs().max() < 4 * (COUNT / 7) ** 0.5
    widest = nove.randint(-(2**63), 2**63, (99,), device="cuda").tolist()
    assert min(widest) < -(2**62) and max(widest) > 2**62
    assert sorted(nove.randperm(50, device="cuda").tolist()) == [*range(50)]


def test_a_draw_takes_one_number_from_the_stream_whatever_its_size():
    def after(count):
        nove.manual_seed(1)
        return nove.randn(count, device="cuda")[:3].tolist(), nove.rand(2, device="cuda").tolist()

    assert after(3) == after(999)
