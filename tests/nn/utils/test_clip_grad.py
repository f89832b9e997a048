from math import inf, nan

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, AutogradError, DTypeError
from nove.nn.utils import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm


def with_gradients(lib, *values, **options):
    params = [lib.tensor(value, requires_grad=True, **options) for value in values]
    for param in params:
        param.grad = param.detach().clone()
    return params


@pytest.mark.parity
@pytest.mark.parametrize("order", [2, 1, 3.5, inf, "inf"])
@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize("last", [2.0, nan, inf])
def test_matches_pytorch(order, limit, last):
    import torch

    def clipped(lib):
        params = with_gradients(lib, [3.0, -4.0], [[0.5], [last]], 1.0)
        total = lib.nn.utils.clip_grad_norm_(iter([*params, lib.ones(2)]), limit, order)
        return lib.cat([total[None], *(param.grad.flatten() for param in params)]).numpy()

    np.testing.assert_allclose(clipped(nove), clipped(torch), 1e-6, strict=True)


def test_gradients_of_a_sum_are_each_scaled_once(device):
    a, b = (nove.ones(2, device=device, requires_grad=True) for _ in range(2))
    (a + b).sum().backward()
    assert clip_grad_norm_([a, b], 1).item() == pytest.approx(2)
    assert a.grad.tolist() + b.grad.tolist() == pytest.approx([0.5] * 4)


def test_a_norm_too_large_for_float16_still_clips(device):
    (param,) = with_gradients(nove, [60000.0] * 4, dtype=nove.float16, device=device)
    assert clip_grad_norm_(param, 2).item() == 120000
    assert param.grad.tolist() == [1] * 4


def test_the_norm_of_a_large_strided_gradient_is_accurate():
    param = nove.zeros(2000, 2000, requires_grad=True)
    param.grad = nove.randn(2000, 2000).T
    exact = param.grad.double().norm().item()
    assert clip_grad_norm_(param, 1).item() == pytest.approx(exact, 1e-4)
    assert param.grad.double().norm().item() == pytest.approx(1, 1e-4)


def test_values_are_clamped(device):
    (param,) = with_gradients(nove, [-3.0, 0.5, 2.0], device=device)
    clip_grad_value_([param], 1)
    assert param.grad.tolist() == [-1, 0.5, 1]


def test_no_gradients_have_no_norm():
    assert clip_grad_norm_([nove.ones(2)], 1).item() == 0


def test_refusals_leave_the_gradients():
    (param,) = with_gradients(nove, [inf, 5.0])
    with pytest.raises(AutogradError, match="non-finite"):
        clip_grad_norm_(param, 1, error_if_nonfinite=True)
    for clip in clip_grad_norm_, clip_grad_value_:
        with pytest.raises(ArgumentError, match="at least 0"):
            clip(param, -1)
    assert param.grad.tolist() == [inf, 5]


def test_the_norm_and_the_clipping_can_be_taken_apart(device):
    params = with_gradients(nove, [3.0], [4.0], device=device)
    total = get_total_norm(param.grad for param in params)
    clip_grads_with_norm_(params[0], 1, total)
    assert [x.item() for x in (total, params[0].grad, params[1].grad)] == pytest.approx([5, 0.6, 4])
    with pytest.raises(DTypeError, match="int64"):
        get_total_norm(nove.arange(3))
