import pytest

import nove
from nove import nn
from nove.autograd import gradcheck, gradgradcheck
from nove.errors import AutogradError, DTypeError, ShapeError
from nove.ops.quantized import quantized_linear


@pytest.fixture(params=["int8", "nf4", "sf4"])
def layer(request):
    layer = nn.Linear(5, 3)
    nn.quantize(layer, request.param)
    return layer


@pytest.mark.parametrize("batch", [(), (2, 2)])
def test_gradients_to_second_order(layer, batch, device):
    packed = layer.store[f"weight_{layer.kind}"].to(device)
    inputs = [nove.randn(shape).to(device, nove.float64) for shape in ((*batch, 5), (3,))]
    inputs = [x.requires_grad_() for x in inputs]

    def function(x, bias):
        return quantized_linear(x, packed, layer.kind, 5, bias).tanh()

    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


def test_autocast_narrows_the_product(layer):
    x = nove.randn(20, 5, requires_grad=True)
    with nove.autocast("cpu"):
        y = layer(x)
    y.sum().backward()
    assert y.dtype is nove.bfloat16
    assert nove.allclose(x.grad, layer.dequantize().sum(0).expand(20, 5), 2**-8)


def test_a_load_before_backward_is_noticed(layer):
    y = layer(nove.ones(5, requires_grad=True))
    layer.load_state_dict(layer.state_dict())
    with pytest.raises(AutogradError, match="quantized_linear"):
        y.sum().backward()


def test_what_does_not_fit_is_refused(layer):
    with pytest.raises(ShapeError, match="5 features"):
        layer(nove.ones(2, 6))
    with pytest.raises(DTypeError):
        layer(nove.ones(5, dtype=nove.int64))
    layer.bias = nn.Parameter(nove.ones(2))
    with pytest.raises(ShapeError, match="bias"):
        layer(nove.ones(5))
    layer.in_features = 65
    with pytest.raises(ShapeError, match="bytes"):
        layer(nove.ones(65))
