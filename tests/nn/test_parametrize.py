import copy
import pickle

import pytest

import nove
import nove.nn.functional as F
from nove import nn
from nove.nn import parametrize
from nove.nn.lora.adapters import LowRankUpdate
from nove.nn.modules.quantized import Quantization
from nove.nn.parametrize import Parametrization, is_plain


class Normalized(nn.Linear):
    @property
    def weight(self):
        return self.length * F.normalize(self.direction)


class WeightNorm(parametrize.WeightParametrization):
    names, plain_class, layer_class = ("length", "direction"), nn.Linear, Normalized

    def weight(self, layer):
        return layer.weight


class Gain(parametrize.OutputParametrization):
    names = ("gain",)

    def __call__(self, layer, args, kwargs, output):
        return output * layer.gain


def kinds(layer):
    return [type(each) for each in parametrize.parametrizations(layer, Parametrization)]


def altered():
    model = nn.Sequential(nn.Linear(6, 4))
    nn.lora.attach(model, "0", rank=2)
    nn.init.normal_(model[0].lora_B.weight)
    nn.quantize(model, "int8")
    return model[0]


def test_quantisation_and_lora_are_listed_in_the_order_in_which_they_apply():
    assert kinds(altered()) == [Quantization, LowRankUpdate]
    assert kinds(nn.QuantizedLinear(6, 4, kind="nf4")) == [Quantization]
    assert kinds(nn.Linear(6, 4)) == []


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own(duplicate):
    layer, x = altered(), nove.randn(3, 6)
    other, before = duplicate(layer), layer(x)
    assert kinds(other) == kinds(layer) and other(x).equal(before)
    parametrize.remove(other, Parametrization)
    assert type(other) is nn.Linear and is_plain(other) and not kinds(other)
    assert set(other.state_dict()) == {"weight", "bias"}
    assert other.weight.equal(layer.dequantize())
    assert layer(x).equal(before)


def test_removing_one_keeps_the_others_and_the_hooks():
    layer, x = altered(), nove.randn(3, 6)
    layer.register_forward_hook(lambda layer, args, y: -y)
    before = layer(x)
    parametrize.register(layer, Gain(), nove.tensor(2.0))
    assert kinds(layer) == [Quantization, Gain, LowRankUpdate] and "gain" in layer.state_dict()
    assert not layer(x).equal(before)
    parametrize.remove(layer, Gain)
    assert layer(x).equal(before) and not hasattr(layer, "gain")


def test_a_weight_may_be_computed_from_parameters():
    layer, x = nn.Linear(6, 4), nove.randn(3, 6)
    before, weight = layer(x), layer.weight.detach()
    members = nn.Parameter(weight.norm(dim=1, keepdim=True)), nn.Parameter(weight * 3)
    parametrize.register(layer, WeightNorm(), *members)
    assert layer(x).allclose(before, atol=1e-6)
    layer(x).sum().backward()
    assert layer.length.grad.any() and layer.direction.grad.any()
    parametrize.remove(layer, WeightNorm)
    assert layer(x).allclose(before, atol=1e-6)


@pytest.mark.parametrize(
    ("alter", "plain"),
    [
        (lambda model: None, True),
        (lambda model: nn.quantize(model, "int8"), True),
        (lambda model: model[0].register_forward_hook(print).remove(), True),
        (lambda model: nn.lora.attach(model, "0"), True),
        (lambda model: parametrize.register(model[0], Gain(), nove.ones(1)), False),
        (lambda model: model[0].register_forward_pre_hook(print), False),
        (lambda model: setattr(model[0], "forward", model[0].forward), False),
    ],
)
def test_what_is_plain(alter, plain):
    alter(model := nn.Sequential(nn.Linear(2, 2)))
    assert is_plain(model[0]) == plain
