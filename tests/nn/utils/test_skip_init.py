import pytest

import nove
from nove import nn
from nove.errors import DTypeError


def test_it_gives_memory_and_draws_nothing(device):
    state = nove.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 3, 2, device=device, dtype=nove.float16)
    assert nove.get_rng_state().equal(state)
    assert (layer.weight.device.type, layer.weight.dtype) == (device, nove.float16)
    assert nn.init.ones_(layer.weight).sum() == 6 and layer.weight.requires_grad


def test_it_follows_the_default_device_and_takes_only_modules():
    assert nn.utils.skip_init(nn.Conv1d, 1, 1, 1).weight.is_cpu
    with nove.device("meta"):
        assert nn.utils.skip_init(nn.Conv1d, 1, 1, 1).weight.is_meta
    with pytest.raises(DTypeError, match=r"subclass of nn\.Module"):
        nn.utils.skip_init(nn.Linear(1, 1))
