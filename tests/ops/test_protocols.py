import copy
import pickle

import numpy as np
import pytest

import nove
from nove.autograd.parameter import Buffer, Parameter


def test_numpy_and_dlpack_share_memory_both_ways():
    array = np.zeros(3, np.float32)
    x = nove.from_numpy(array)
    x += 1
    x.numpy()[0] = 5
    np.asarray(x)[1] = 6
    nove.from_dlpack(np.from_dlpack(x))[2] = 7
    assert array.tolist() == [5, 6, 7]


@pytest.mark.parity
def test_dlpack_with_pytorch():
    import torch

    x = nove.from_dlpack(torch.arange(6).view(2, 3).t())
    assert torch.from_dlpack(x).tolist() == x.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_numpy_needs_a_detached_tensor_on_the_cpu():
    with pytest.raises(RuntimeError, match="detach"):
        nove.ones(1, requires_grad=True).numpy()
    x = nove.ones(1, device="strict", requires_grad=True)
    with pytest.raises(RuntimeError, match=r"cpu\(\)"):
        x.detach().numpy()
    assert x.numpy(force=True).tolist() == [1]


def test_python_numbers(device):
    x = nove.tensor([2.5], dtype=nove.bfloat16, device=device)
    assert (x.item(), float(x), int(x), bool(x), f"{x[0]:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert "abc"[x.long()] == "c"
    assert 2.5 in x
    with pytest.raises(RuntimeError, match="not a single value"):
        bool(x.repeat(2))


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (nove.tensor([1.0, 20.0]), "tensor([ 1., 20.])"),
        (nove.tensor([[0.5], [-1]]), "tensor([[ 0.5000],\n        [-1.0000]])"),
        (nove.tensor([1e-7, 0]), "tensor([1.0000e-07, 0.0000e+00])"),
        (nove.tensor([1.5, nove.nan]), "tensor([1.5000,    nan])"),
        (nove.tensor(1.0, requires_grad=True) * 2, "tensor(2., grad_fn=<mul>)"),
        (nove.tensor([1], dtype=nove.int8), "tensor([1], dtype=nove.int8)"),
        (nove.zeros(0, 2, device="strict"), "tensor([], size=(0, 2), device='strict:0')"),
        (Parameter(nove.ones(1)), "Parameter containing:\ntensor([1.], requires_grad=True)"),
    ],
)
def test_repr(x, text):
    assert repr(x) == text


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_type_flags_attributes_and_ties(duplicate, device):
    weight = Parameter(nove.ones(2, dtype=nove.bfloat16, device=device))
    weight.note = "mine"
    first, second, buffer = duplicate([weight, weight, Buffer(nove.ones(1), persistent=False)])
    assert first is second
    assert (type(first), first.requires_grad, first.note) == (Parameter, True, "mine")
    assert (first.dtype, first.device, buffer.persistent) == (nove.bfloat16, weight.device, False)
    first.data.zero_()
    assert weight.tolist() == [1, 1]
