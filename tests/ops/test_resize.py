from math import inf

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, case, given, ints, suite

TestResize = suite(
    case("F.adaptive_avg_pool1d(a, 3), F.adaptive_avg_pool1d(a[0], 1)", (2, 2, 5)),
    case("F.adaptive_avg_pool2d(a, 1), F.adaptive_avg_pool2d(a, (2, None))", (2, 2, 4, 3)),
    case("F.adaptive_avg_pool2d(a, (3, 4))", (2, 5, 3)),
    case("F.adaptive_avg_pool2d(a, 1), F.adaptive_avg_pool2d(a, 2)", (0, 2, 3, 3), order=0),
    case("F.adaptive_avg_pool2d(a, (1, 2))", given([[[inf, 1, 2]]]), order=0),
    case("F.adaptive_avg_pool3d(a, (1, 2, 2))", (1, 1, 2, 3, 4), dtypes=WIDE),
    case("F.interpolate(a, scale_factor=2), F.interpolate(a, (3, 2))", (1, 2, 2, 3)),
    case("F.interpolate(a, scale_factor=1.7, mode='nearest-exact')", (1, 2, 4)),
    case("F.interpolate(a, 5)", ints((1, 1, 2, 3), 99, dtype="uint8"), order=0),
    case(
        "F.interpolate(a, 7, mode='linear'), F.interpolate(a, 1, None, 'linear', True)", (1, 2, 4)
    ),
    case("F.interpolate(a, scale_factor=2, mode='bilinear', align_corners=True)", (1, 2, 2, 3)),
    case("F.interpolate(a, (5, 2), mode='bilinear')", (2, 1, 3, 4)),
    case("F.interpolate(a, 4, mode='bilinear'), F.interpolate(a, 4)", (0, 2, 2, 2)),
    case("F.interpolate(a, (5, 3), mode='bicubic')", (1, 2, 3, 4)),
    case("F.interpolate(a, scale_factor=1.5, mode='trilinear')", (1, 1, 2, 2, 2)),
    case("F.interpolate(a, (2, 3), mode='area')", (1, 2, 5, 3)),
    case(
        "[F.interpolate(a, (3, 5), None, m, c, None, True) for m in ('bilinear', 'bicubic') "
        "for c in (False, True)]",
        (1, 1, 8, 3),
        order=1,
        dtypes=WIDE,
    ),
)


@pytest.mark.parity
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_random_sizes_match_pytorch(mode):
    import torch

    rng = np.random.default_rng(0)
    for trial in range(120):
        x = rng.normal(size=(1, 2, *rng.integers(2, 15, 2))).astype("float32")
        options = {"mode": mode, "align_corners": trial % 2 == 0 if "bi" in mode else None}
        if trial % 3:
            options["scale_factor"] = rng.choice([0.5, 0.7, 1, 1.1, 1.5, 2, 2.1, 3], 2).tolist()
            options["recompute_scale_factor"] = trial % 5 == 0
        else:
            options["size"] = rng.integers(1, 30, 2).tolist()
        found = F.interpolate(nove.tensor(x), **options).numpy()
        expected = torch.nn.functional.interpolate(torch.tensor(x), **options).numpy()
        np.testing.assert_allclose(found, expected, 0, 2e-5, err_msg=f"{x.shape} {options}")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.interpolate(x), ArgumentError, "either"),
        (lambda x: F.interpolate(x, 2, 2), ArgumentError, "either"),
        (lambda x: F.interpolate(x, (2, 2, 2)), ArgumentError, "size"),
        (lambda x: F.interpolate(x, None, (2, 2, 2)), ArgumentError, "scale_factor"),
        (lambda x: F.interpolate(x, None, 0.1), ShapeError, "leaves nothing"),
        (lambda x: F.interpolate(x, 2, mode="lanczos"), ArgumentError, "lanczos"),
        (lambda x: F.interpolate(x, 2, align_corners=False), ArgumentError, "align_corners"),
        (
            lambda x: F.interpolate(x, 2, antialias=True),
            ArgumentError,
            "antialias",
        ),
        (lambda x: F.interpolate(x[0], 2, mode="bilinear"), ShapeError, r"\(2, 4, 4\)"),
        (lambda x: F.interpolate(x.long(), 2, mode="bilinear"), DTypeError, "floating-point"),
        (lambda x: F.adaptive_avg_pool2d(x, (1, 1, 1)), ArgumentError, "output_size"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(1, 2, 4, 4))


@pytest.mark.parametrize("layout", [nove.contiguous_format, nove.channels_last])
def test_the_gradient_of_a_global_mean_needs_no_change_of_layout(layout):
    x = nove.randn(2, 3, 4, 5).contiguous(memory_format=layout).requires_grad_()
    (grad,) = nove.autograd.grad(F.adaptive_avg_pool2d(x, 1).sum(), x)
    assert (grad * x).is_contiguous(memory_format=layout)
    assert grad.allclose(nove.full(x.shape, 1 / 20))
