import math

import pytest

import nove
from nove.autograd import gradcheck, gradgradcheck
from nove.ops.wkv import decaying_mean, wkv


def draw(*shape, device="cpu"):
    return nove.randn(shape, dtype=nove.float64, device=device, requires_grad=True)


@pytest.mark.parametrize("read_after", [False, True])
def test_the_matrix_memorys_derivatives(read_after, device):
    def function(inputs, state):
        return wkv(inputs.unbind(), state, read_after)

    arguments = draw(6, 1, 3, 2, 2, device=device), draw(1, 2, 2, 2, device=device)
    assert gradcheck(function, arguments)
    assert gradgradcheck(function, arguments)


def test_the_decaying_mean_is_its_definition_even_for_keys_that_overflow():
    key, value = draw(1, 11, 1) + 1000, draw(1, 11, 1)
    rate, bonus = nove.tensor(0.3).double(), nove.tensor(-0.4).double()
    first, state = decaying_mean(key[:, :4], value[:, :4], rate, bonus, None)
    rest, _ = decaying_mean(key[:, 4:], value[:, 4:], rate, bonus, state)
    keys, values = (key - 1000).flatten().tolist(), value.flatten().tolist()
    for t, found in enumerate(nove.cat([first, rest], 1).flatten().tolist()):
        weights = [math.exp(keys[i] - (t - 1 - i) * rate.item()) for i in range(t)]
        weights.append(math.exp(keys[t] + bonus.item()))
        assert found == pytest.approx(sum(map(float.__mul__, weights, values)) / sum(weights))
