from functools import partial

import pytest

import nove
import nove.nn.functional as F
from nove import models, nn
from nove.errors import ShapeError
from nove.nn.fusion import activated
from tests.models import configs

ACTIVATIONS = [F.relu, F.silu, F.gelu, nn.ReLU(True), nn.SiLU(), nn.GELU(), nn.GELU("tanh")]


def ops_of(function, *args):
    with nove.profile() as profile:
        function(*args)
    return set(profile.ops)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_two_orders_of_derivatives_are_the_separate_ops(activation, batch, device):
    layer = nn.Linear(5, 4, device=device)
    x = nove.randn(*batch, 5, device=device, requires_grad=True)

    def results(call):
        y, inputs = call(x), [x, layer.weight, layer.bias]
        plain = nove.autograd.grad(y.square().sum(), inputs, retain_graph=True)
        first = nove.autograd.grad(y.square().sum(), inputs, create_graph=True)
        second = nove.autograd.grad(sum(grad.square().sum() for grad in first), inputs)
        with nove.no_grad():
            return call(x), y, *plain, *first, *second

    fused = partial(activated, layer, activation)
    assert ops_of(fused, x) == {"activated_linear"}
    for found, wanted in zip(results(fused), results(lambda x: activation(layer(x))), strict=True):
        assert found.shape == wanted.shape and nove.allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("autocast", [False, True])
def test_the_cpu_gives_the_same_bits(activation, autocast):
    layer, x = nn.Linear(33, 70), nove.randn(9, 33)
    with nove.autocast("cpu", enabled=autocast):
        found, wanted = activated(layer, activation, x), activation(layer(x))
    assert found.dtype is wanted.dtype and nove.equal(found, wanted)


def test_autocast_runs_it_in_half_precision(device):
    layer, x = nn.Linear(33, 70, device=device), nove.randn(9, 33, device=device)
    with nove.autocast(device, nove.bfloat16):
        y = activated(layer, F.gelu, x)
    assert y.dtype is nove.bfloat16 and nove.allclose(y.float(), F.gelu(layer(x)), atol=0.03)
    y.sum().backward()
    assert layer.bias.grad.dtype is nove.float32


@pytest.mark.parametrize("which", [0, 1], ids=["layer", "activation"])
@pytest.mark.parametrize(
    "alter",
    [
        lambda module: module.register_forward_hook(lambda module, args, out: out + 1),
        lambda module: module.register_forward_pre_hook(lambda module, args: args[0] + 1),
        lambda module: setattr(module, "forward", nove.tanh),
        lambda module: setattr(
            module, "__class__", type("Own", (type(module),), {"forward": lambda self, x: -x})
        ),
    ],
)
def test_an_altered_module_is_still_called(which, alter):
    pair, x = nn.Sequential(nn.Linear(4, 4), nn.GELU()), nove.randn(3, 4)
    before = pair(x)
    alter(pair[which])
    assert nove.equal(activated(*pair, x), pair(x)) and not nove.equal(pair(x), before)


def test_other_shapes_are_left_to_linear():
    layer, x = nn.Linear(4, 3), nove.randn(2, 4)
    with pytest.raises(ShapeError, match=r"linear: an input of shape \(2, 3\)"):
        activated(layer, F.relu, x[:, :3])
    layer.bias = nn.Parameter(nove.ones(1))
    assert nove.equal(activated(layer, F.silu, x), F.silu(layer(x)))


def test_feed_forward_layers_are_fused():
    assert "activated_linear" in ops_of(nn.TransformerEncoderLayer(8, 2, 16), nove.ones(3, 8))
    for config in configs.GPT2, configs.BERT, configs.PHI, configs.LLAMA | {"mlp_bias": True}:
        assert "activated_linear" in ops_of(models.build(config), configs.example(config))
