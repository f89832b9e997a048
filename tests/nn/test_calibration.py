import copy
import math
from contextlib import nullcontext

import pytest

import nove
from nove import nn
from nove.errors import ArgumentError
from nove.nn.calibration import input_importance
from tests.models.configs import DECODERS, LLAMA, example, scrambled


def linear_layers(model):
    return {path: layer for path, layer in model.named_modules() if type(layer) is nn.Linear}


@pytest.mark.parametrize("family", DECODERS)
def test_a_model_is_measured_and_left_as_it_was(family):
    model = nn.Sequential(scrambled(DECODERS[family])).train()
    layers = [*linear_layers(model).values()]
    layers[0].eval()
    before, random = [dict(vars(module)) for module in model.modules()], nove.get_rng_state()
    importance = input_importance(model, linear_layers(model), nullcontext)
    assert [importance[layer].shape for layer in layers] == [(x.in_features,) for x in layers]
    assert [vars(module) for module in model.modules()] == before
    assert nove.equal(nove.get_rng_state(), random)


def test_other_models_are_not_run():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 4))
    model.register_forward_pre_hook(lambda *args: pytest.fail("it ran"))
    assert input_importance(model, linear_layers(model), nullcontext) == {}


def test_the_weights_of_a_loud_feature_are_spared():
    model, ids = scrambled(LLAMA), example(LLAMA)
    model.model.norm.weight.detach()[3] = 100
    hidden, alone = model.forward_features(ids), copy.deepcopy(model.lm_head)
    exact = alone(hidden)
    nn.quantize(alone, "nf4")
    nn.quantize(model, "nf4")
    assert (model.lm_head(hidden) - exact).norm() < (alone(hidden) - exact).norm() / 2


def test_a_nan_is_still_blamed_on_its_layer():
    model = scrambled(LLAMA)
    model.model.layers[0].mlp.up_proj.weight.detach()[0, 0] = math.nan
    with pytest.raises(ArgumentError, match=r"0\.mlp\.up_proj"):
        nn.quantize(model, "nf4")
