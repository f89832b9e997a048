import math

import numpy as np
import pytest

import nove
from nove import nn
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import init
from tests.fingerprints import fingerprint_test

RANDOM = [
    ("uniform_", (-2, 3)),
    ("normal_", (1, 0.5)),
    ("trunc_normal_", ()),
    ("trunc_normal_", (0, 0.02)),
    ("trunc_normal_", (1, 2, 0, 1.5)),
    ("trunc_normal_", (0, 1, 1.5, 4)),
    ("xavier_uniform_", (2,)),
    ("xavier_normal_", ()),
    ("kaiming_uniform_", (0.5,)),
    ("kaiming_normal_", (0, "fan_out", "relu")),
    ("orthogonal_", (2,)),
]


@pytest.mark.parity
@pytest.mark.parametrize(
    ("name", "args"), [*RANDOM, ("constant_", (0.3,)), ("ones_", ()), ("zeros_", ())]
)
def test_distributions_match_pytorch(name, args, device):
    import torch

    torch.manual_seed(0)
    found = getattr(init, name)(nove.empty(200, 50, 2, 3, device=device), *args).cpu().numpy()
    expected = getattr(torch.nn.init, name)(torch.empty(200, 50, 2, 3), *args).numpy()
    levels = np.linspace(0.02, 0.98, 25)
    np.testing.assert_allclose(
        np.quantile(found, levels), np.quantile(expected, levels), 0, 0.07 * expected.std()
    )


def gain(lib, arguments):
    return [("float64", "float64", lib.nn.init.calculate_gain(*arguments))]


GAINS = [(name,) for name in ("linear", "conv2d", "sigmoid", "tanh", "relu", "selu", "leaky_relu")]
test_fingerprint = fingerprint_test(gain, [*GAINS, ("leaky_relu", 0.2)])


@pytest.mark.parity
def test_gains_match_pytorch():
    import torch

    for name in "linear", "conv2d", "conv_transpose1d", "sigmoid", "tanh", "relu", "selu":
        assert init.calculate_gain(name) == torch.nn.init.calculate_gain(name)
    for slope in None, 0.2:
        expected = torch.nn.init.calculate_gain("leaky_relu", slope)
        assert init.calculate_gain("leaky_relu", slope) == expected


@pytest.mark.parametrize(("name", "args"), RANDOM)
def test_a_parameter_is_filled_in_place_from_the_generator(name, args, device):
    fill, state = getattr(init, name), nove.get_rng_state()
    first, second = (
        nn.Parameter(nove.zeros(4, 6, dtype=nove.bfloat16, device=device)) for _ in "ab"
    )
    for weight in first, second:
        assert fill(weight, *args, generator=nove.Generator().manual_seed(3)) is weight
    assert (first.is_leaf, first.requires_grad, first.dtype) == (True, True, nove.bfloat16)
    assert first.any()
    assert nove.equal(first, second)
    assert nove.equal(nove.get_rng_state(), state)
    assert fill(nove.zeros(0, 3), *args).shape == (0, 3)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(nove.empty(shape), 2).flatten(1)
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    assert nove.allclose(gram, 4 * nove.eye(len(gram)), atol=1e-5)


def test_eye():
    assert init.eye_(nn.Parameter(nove.ones(2, 3))).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_trunc_normal_reaches_a_far_tail():
    values = init.trunc_normal_(nove.empty(4000), a=40, b=math.inf)
    assert values.min() >= 40
    assert (values - 40).mean().item() == pytest.approx(1 / 40, rel=0.1)


def test_nothing_is_drawn_for_a_meta_tensor():
    state = nove.get_rng_state()
    for name, args in RANDOM:
        assert getattr(init, name)(nove.empty(3, 3, device="meta"), *args).is_meta
    assert nove.equal(nove.get_rng_state(), state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: init.xavier_uniform_(w[0]), ShapeError, r"two dimensions.*\(3,\)"),
        (lambda w: init.eye_(w[0]), ShapeError, "matrix"),
        (lambda w: init.kaiming_normal_(w, mode="fan_avg"), ArgumentError, "fan_avg"),
        (lambda w: init.kaiming_normal_(w, nonlinearity="gelu"), ArgumentError, "gelu"),
        (lambda w: init.trunc_normal_(w, a=1, b=0), ArgumentError, "a < b"),
        (lambda w: init.trunc_normal_(w.long()), DTypeError, "floating-point"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.zeros(2, 3))


def test_dirac_passes_channels_on_and_sparse_zeroes_a_share_of_each_column():
    x, weight = nove.randn(1, 4, 5), nove.nn.init.dirac_(nove.empty(6, 2, 3), groups=2)
    y = nove.nn.functional.conv1d(x, weight, padding=1, groups=2)
    assert y[:, [0, 1, 3, 4]].allclose(x) and not y[:, [2, 5]].any()
    zeros = nove.nn.init.sparse_(nove.empty(10, 50), 0.25) == 0
    assert (zeros.sum(0) == 3).all() and zeros.any(1).all()
