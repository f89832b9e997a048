import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from nove.kernels import conv as kernels
from nove.nn import functional as F
from tests.op_table import case, normal, suite

TestConv = suite(
    case("F.conv1d(a, b, c)", (2, 2, 5), (3, 2, 2), (3,)),
    case("F.conv1d(a, b, None, 2, 3, 2, 2)", (4, 6), (2, 2, 3)),
    case("F.conv1d(a, b, c, padding='same', dilation=2)", (1, 2, 5), (2, 2, 4), (2,)),
    case("F.conv2d(a, b, c, padding=1)", (2, 2, 3, 4), (3, 2, 3, 3), (3,)),
    case(
        "F.conv2d(a, b, stride=(2, 1), padding=(0, 2), dilation=[1, 2])", (1, 2, 5, 3), (2, 2, 2, 3)
    ),
    case("F.conv2d(a, b, c, groups=3, padding='valid')", (1, 3, 3, 3), (6, 1, 2, 2), (6,)),
    case("F.conv2d(a, b, stride=2)", (3, 4, 4), (2, 3, 1, 1)),
    case("F.conv2d(a, b, c)", (0, 2, 4, 4), (3, 2, 3, 3), (3,)),
    case("F.conv2d(a, b, padding='same')", normal((1, 1, 3, 3), grad=False), (2, 1, 3, 3)),
    case("F.conv2d(a.expand(2, 2, 3, 3), b)", (1, 3), (2, 2, 2, 2)),
    case(
        "F.conv3d(a, b, c, stride=(1, 2, 1), padding=(1, 0, 0))",
        (1, 2, 2, 4, 2),
        (2, 2, 2, 2, 1),
        (2,),
    ),
    case("F.conv_transpose1d(a, b, c, 2, 1, 1)", (2, 2, 3), (2, 3, 3), (3,)),
    case("F.conv_transpose1d(a, b, output_padding=2, dilation=3)", (2, 3), (2, 1, 2)),
    case("F.conv_transpose2d(a, b, c, stride=2, padding=1)", (1, 2, 2, 3), (2, 2, 4, 4), (2,)),
    case(
        "F.conv_transpose2d(a, b, c, (3, 1), 0, (2, 0), 2, (1, 2))",
        (1, 4, 2, 2),
        (4, 1, 2, 2),
        (2,),
    ),
    case("F.conv_transpose2d(a, b, c)", (0, 2, 2, 2), (2, 3, 2, 2), (3,)),
    case("F.conv_transpose3d(a, b, stride=2)", (1, 2, 1, 2, 2), (2, 1, 2, 2, 2)),
)


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(40))
def test_random_geometries_match_pytorch(seed):
    import torch

    rng = np.random.default_rng(seed)
    groups, size, stride, dilation = int(rng.integers(1, 3)), *rng.integers(1, 4, (3, 2)).tolist()
    options = {"groups": groups, "stride": stride, "dilation": dilation}
    options["padding"] = rng.integers(0, 4, 2).tolist()
    if seed % 4 == 0:
        options |= {"stride": 1, "padding": "same"}
    elif seed % 2:
        options["output_padding"] = rng.integers(0, stride).tolist()
    arrays = rng.normal(size=(2, 4, 7, 8)), rng.normal(size=(4, 4 // groups, *size))
    found = []
    for lib in nove, torch:
        x, w = (lib.tensor(a, dtype=lib.float32, requires_grad=True) for a in arrays)
        y = getattr(lib.nn.functional, "conv_transpose2d" if seed % 2 else "conv2d")(
            x, w, **options
        )
        found.append([t.detach().numpy() for t in (y, *lib.autograd.grad((y * y).sum(), (x, w)))])
    for got, wanted in zip(*found, strict=True):
        np.testing.assert_allclose(got, wanted, 0, 2e-5 * (1 + abs(wanted).max()), strict=True)


def test_an_input_that_needs_no_gradient_gets_none_computed(monkeypatch):
    monkeypatch.delattr(kernels, "conv_input_grad")
    weight = nove.ones(1, 1, 2, 2, requires_grad=True)
    F.conv2d(nove.ones(1, 1, 3, 3), weight).sum().backward()
    assert (weight.grad == 4).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: F.conv2d(x[:, :2], w), ShapeError, r"conv2d.*\(1, 2, 5, 5\).*\(6, 4, 3, 3\)"),
        (lambda x, w: F.conv2d(x, w[0]), ShapeError, r"\(1, 4, 5, 5\).*\(4, 3, 3\)"),
        (lambda x, w: F.conv2d(x[0, 0], w), ShapeError, r"\(N, C, H, W\).*\(5, 5\)"),
        (
            lambda x, w: F.conv2d(x, w, nove.ones(4)),
            ShapeError,
            r"bias of shape \(6,\), not \(4,\)",
        ),
        (lambda x, w: F.conv2d(x, w, dilation=3), ShapeError, "does not fit"),
        (lambda x, w: F.conv2d(x, w, groups=4), ShapeError, "groups=4"),
        (lambda x, w: F.conv2d(x, w, stride=0), ArgumentError, "stride"),
        (lambda x, w: F.conv2d(x, w, stride=1.5), ArgumentError, "stride"),
        (lambda x, w: F.conv2d(x, w, padding=(1, 1, 1)), ArgumentError, "padding"),
        (lambda x, w: F.conv2d(x, w, padding="full"), ArgumentError, "full"),
        (lambda x, w: F.conv2d(x, w, None, 2, "same"), ArgumentError, "stride of 1"),
        (lambda x, w: F.conv2d(x.double(), w), DTypeError, "float64 and float32"),
        (lambda x, w: F.conv2d(x.to("strict"), w), DeviceError, "cpu and strict"),
        (lambda x, w: F.conv2d(x, w.to("strict")), DeviceError, "cpu and strict"),
        (lambda x, w: F.conv2d(x.numpy(), w), DTypeError, "needs a Tensor"),
        (lambda x, w: F.conv_transpose2d(x, w), ShapeError, "takes 6"),
        (lambda x, w: F.conv_transpose2d(x, w[:4], padding=4), ShapeError, "leaves nothing"),
        (lambda x, w: F.conv_transpose2d(x, w[:4], output_padding=1), ArgumentError, "below"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(1, 4, 5, 5), nove.ones(6, 4, 3, 3))
