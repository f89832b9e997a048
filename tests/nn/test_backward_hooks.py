import gc
import pickle
import weakref

import pytest

import nove
from nove import nn
from nove.errors import AutogradError


def listed(grads):
    return [None if grad is None else grad.tolist() for grad in grads]


def story(lib):
    """What the hooks see, in order, and the gradients that they lead to."""

    class Pair(lib.nn.Module):
        def forward(self, x, scale, constant, unused):
            return x * scale, "note", x + constant, x * x

    def before(module, grad_output):
        seen.append(["before", listed(grad_output)])
        return 2 * grad_output[0], *grad_output[1:]

    def after(module, grad_input, grad_output):
        seen.append(["after", listed(grad_input), listed(grad_output)])
        return grad_input[0] + 1, *grad_input[1:]

    seen, pair = [], Pair()
    pair.register_full_backward_pre_hook(before)
    pair.register_full_backward_hook(after)
    pair.register_full_backward_hook(after, prepend=True).remove()
    x, unused = (lib.tensor([value], requires_grad=True) for value in (1.0, 2.0))
    first, _, second, _ = pair(x, 3.0, lib.ones(1), unused)
    (first + 5 * second + 100 * x).sum().backward()
    return [*seen, x.grad.tolist()]


def test_hooks_see_and_replace_the_modules_own_gradients():
    assert story(nove) == [
        ["before", [[1], None, [5], None]],
        ["after", [[11], None, [0], [0]], [[2], None, [5], None]],
        [112],
    ]


@pytest.mark.parity
def test_they_are_called_as_in_pytorch():
    import torch

    assert story(nove) == story(torch)


def test_a_first_layer_and_an_in_place_activation_are_hooked():
    model, seen = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True)), []
    model(x := nove.randn(8, 2)).sum().backward()
    expected, model[0].weight.grad = model[0].weight.grad, None
    for layer in model:
        layer.register_backward_hook(lambda m, inputs, outputs: seen.append((m, inputs[0] is None)))
    loss = model(x).sum()
    loss.backward(retain_graph=True)
    assert model[0].weight.grad.equal(expected)
    loss.backward()
    assert seen == [(model[1], False), (model[0], True)] * 2


def test_a_hook_leaves_no_cycle_and_survives_a_pickle():
    layer = nn.Tanh()
    layer.register_full_backward_hook(print)
    gc.disable()
    try:
        output = weakref.ref(layer(nove.ones(1, requires_grad=True)))
        assert output() is None
    finally:
        gc.enable()
    assert list(pickle.loads(pickle.dumps(layer))._own_hooks().after_backward) == [print]


def test_misuse_is_named():
    layer, x = nn.Identity(), nove.ones(1, requires_grad=True)
    layer.register_full_backward_hook(lambda module, inputs, outputs: inputs[0])
    with pytest.raises(AutogradError, match="tuple of 1"):
        layer(x).backward()
    with pytest.warns(UserWarning, match="not dict"):
        layer({"x": x})
