"""The default dtype and the default device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nove
from nove import nn
from nove.errors import DeviceError, DTypeError


@pytest.fixture(autouse=True)
def _restore():
    yield
    nove.set_default_dtype(nove.float32)
    nove.set_default_device(None)


def train(steps=2):
    model = nn.Sequential(nn.Embedding(4, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))
    optimizer = nove.optim.AdamW(model.parameters())
    loader = nove.data.DataLoader([(i % 4, i % 2) for i in range(4 * steps)], 4, shuffle=True)
    for x, y in loader:
        nn.functional.cross_entropy(model(x)[[0, 1, 2, 3]], y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return model, optimizer.state[model[0].weight]


@pytest.mark.parametrize("dtype", [nove.float64, nove.bfloat16])
def test_new_floats_have_the_default_dtype(dtype):
    nove.set_default_dtype(dtype)
    count = nove.arange(1, 3)
    made = [
        nove.tensor([0.1]), nove.tensor([]), nove.Tensor([1]), nove.ones(1), nove.eye(1),
        nove.full((1,), 0.5), nove.rand(1), nove.randn(1), nove.arange(0.5), nove.linspace(0, 1, 2),
        count * 0.1, count / 3, count / count, count.sqrt(), nove.where(count > 1, 1.0, 0.0),
    ]  # fmt: skip
    assert {x.dtype for x in made} == {nove.get_default_dtype()} == {dtype}
    assert (nove.ones(1).float() * 0.1).dtype is nove.FloatTensor([1]).dtype is nove.float32
    assert "dtype" not in repr(made[0]) and "float32" in repr(made[0].float())
    model, state = train()
    assert model[1].running_mean.dtype is model[3].weight.grad.dtype is dtype
    assert state["step"].dtype is nove.float32


def test_double_precision_is_not_rounded_on_the_way():
    nove.set_default_tensor_type(nove.DoubleTensor)
    assert (nove.tensor(0.1).item(), (nove.tensor(1) / 3).item()) == (0.1, 1 / 3)
    assert nove.tensor(1j).dtype is nove.complex128
    with pytest.raises(DTypeError, match="int64"):
        nove.set_default_dtype(nove.int64)


def test_new_tensors_are_on_the_default_device(device):
    array = np.ones(2)
    nove.set_default_device(device)
    made = nove.rand(1), nove.tensor(1), nove.as_tensor(array), train()[0][3].weight.grad
    assert {x.device for x in made} == {nove.get_default_device()}
    assert made[0].device.type == device
    on_host = nove.from_numpy(array)
    assert on_host.is_cpu and nove.ones_like(on_host).is_cpu and nove.get_rng_state().is_cpu
    with nove.device("cpu"):
        assert nove.zeros(1).is_cpu
    assert nove.zeros(1).device.type == device
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(nove.zeros, 1).result().is_cpu
    with pytest.raises(DeviceError, match="mps"):
        nove.set_default_device("mps")
