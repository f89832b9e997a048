import copy
import sys
import threading

import pytest

import nove
from nove import nn
from nove.errors import AutogradError, ShapeError


def values(layer):
    return {name: tensor.tolist() for name, tensor in layer.state_dict().items()}


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_a_frozen_layer_uses_its_statistics_and_leaves_them_alone(kind, device):
    model = nn.Sequential(kind(3, affine=True, track_running_stats=True, device=device))
    x = nove.randn(4, 3, 5, device=device) + 2
    model(x)
    before, expected = values(model), copy.deepcopy(model).eval()(x)
    model.store.freeze("0")
    assert nove.equal(model.train()(x), expected)
    assert values(model) == before
    model.store.unfreeze("0")
    model.requires_grad_(False)(x)
    assert values(model) != before


def test_several_forward_passes_can_share_one_backward():
    layer, x = nn.BatchNorm1d(3), nove.randn(4, 3, requires_grad=True)
    other, inputs = copy.deepcopy(layer), [x, layer.weight]
    together = sum((layer.train(mode)(x) ** 3).sum() for mode in (True, False, True))
    apart = [
        nove.autograd.grad((other.train(mode)(x) ** 3).sum(), [x, other.weight])
        for mode in (True, False, True)
    ]
    for found, parts in zip(
        nove.autograd.grad(together, inputs), zip(*apart, strict=True), strict=True
    ):
        assert nove.allclose(found, sum(parts), atol=1e-5)


def test_an_update_is_noticed_by_an_op_that_saved_the_statistics():
    layer = nn.BatchNorm1d(3)
    product = layer.weight * layer.running_var
    layer(nove.randn(4, 3))
    with pytest.raises(AutogradError, match="changed after the forward pass"):
        product.sum().backward()


def test_a_refused_batch_changes_nothing():
    layer = nn.BatchNorm1d(3)
    before = values(layer)
    for shape in (1, 3), (4, 2):
        with pytest.raises(ShapeError):
            layer(nove.randn(shape))
    assert values(layer) == before


def test_tracking_can_be_switched_off_and_statistics_reset():
    layer = nn.BatchNorm1d(3)
    fresh, x = values(layer), nove.randn(4, 3)
    expected = layer(x)
    layer.reset_running_stats()
    layer.track_running_stats = False
    assert nove.equal(layer(x), expected)
    assert values(layer) == fresh


def test_a_snapshot_sees_the_statistics_and_the_counter_of_one_moment():
    layer = nn.BatchNorm1d(1, momentum=1.0)

    def train():
        for step in range(1, 400):  # the mean is the step, and the variance twice its square
            layer(nove.tensor([[0.0], [2.0 * step]]))

    layer(nove.zeros(2, 1))
    layer.num_batches_tracked.zero_()
    thread, seen, interval = threading.Thread(target=train), [], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        thread.start()
        while thread.is_alive():
            seen.append(layer.store.snapshot())
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert seen
    for state in seen:
        step = state["num_batches_tracked"].item()
        assert (state["running_mean"].item(), state["running_var"].item()) == (step, 2 * step**2)
