from math import inf, nan

import numpy as np
import pytest

import nove
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.nn import functional as F
from tests.op_table import WIDE, between, case, given, suite

TestPool = suite(
    case("F.max_pool1d(a, 2), F.max_pool1d(a[0], 3, 2, 1, 1, True, True)", (2, 2, 6)),
    case("F.max_pool2d(a, 2), F.max_pool2d(a, 3, 2, 1)", (2, 2, 4, 5)),
    case("F.max_pool2d(a, (2, 3), (1, 2), dilation=(2, 1), return_indices=True)", (2, 4, 5)),
    case("F.max_pool2d(a, 2, padding=1, ceil_mode=True, return_indices=True)", (1, 1, 3, 4)),
    case("F.max_pool2d(a, 17, return_indices=True)", (1, 2, 17, 18), order=0),
    case("F.max_pool2d(a, 2, return_indices=True)", (0, 2, 4, 4)),
    case(
        "F.max_pool2d(a, 2, 1, 1, return_indices=True)",
        given([[[1, 1, nan], [-inf, 1, 0]]]),
        order=0,
    ),
    case("F.max_pool3d(a, 2, (1, 2, 2), return_indices=True)", (1, 2, 3, 2, 4)),
    case("F.avg_pool1d(a, 2), F.avg_pool1d(a[0], 3, 2, 1, True, False)", (2, 2, 6)),
    case("F.avg_pool2d(a, 2), F.avg_pool2d(a, 3, 2, 1), F.avg_pool2d(a, (4, 5))", (2, 2, 4, 5)),
    case("F.avg_pool2d(a, 3, 2, 1, count_include_pad=False)", (2, 4, 5)),
    case("F.avg_pool2d(a, 3, 2, 1, ceil_mode=True)", (1, 2, 4, 6)),
    case("F.avg_pool2d(a, 2, ceil_mode=True, divisor_override=3)", (1, 2, 3, 4)),
    case("F.avg_pool2d(a, 2)", (0, 2, 4, 4)),
    case("F.avg_pool3d(a, 2, 1, (1, 0, 0), True, False)", (1, 2, 2, 3, 2), dtypes=WIDE),
    case(
        "F.lp_pool1d(a, 2, 2), F.max_unpool1d(*F.max_pool1d(a, 2, return_indices=True), 2)",
        (2, 5),
        dtypes=WIDE,
    ),
    case(
        "[F.adaptive_max_pool2d(a, size, True) for size in ((2, None), 1, 2)]",
        (1, 3, 4),
        dtypes=WIDE,
    ),
    case(
        "F.fractional_max_pool2d(a, 2, 3, None, True, b)",
        (1, 1, 5, 4),
        between((1, 1, 2), 0, 1, grad=False),
        order=1,
        dtypes=WIDE,
    ),
)


@pytest.mark.parity
@pytest.mark.parametrize("seed", range(40))
def test_random_geometries_match_pytorch(seed):
    import torch

    rng = np.random.default_rng(seed)
    size, stride = rng.integers(1, 5, (2, 2))
    window = size.tolist(), stride.tolist(), rng.integers(0, size // 2 + 1).tolist()
    values = rng.integers(-3, 4, (2, 3, *rng.integers(4, 9, 2)))  # few values, so many ties
    found = []
    for lib in nove, torch:
        x = lib.tensor(values, dtype=lib.float32, requires_grad=True)
        peak, where = lib.nn.functional.max_pool2d(x, *window, 1, seed % 2 == 0, True)
        mean = lib.nn.functional.avg_pool2d(x, *window, seed % 2 == 0, seed % 3 == 0)
        (grad,) = lib.autograd.grad((peak * mean).sum(), x)
        found.append([t.detach().numpy() for t in (peak, where, mean, grad)])
    for got, wanted in zip(*found, strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.max_pool2d(x, 5), ShapeError, r"max_pool2d.*\(5, 5\).*\(1, 2, 4, 4\)"),
        (lambda x: F.max_pool1d(x, 2), ShapeError, r"\(N, C, L\)"),
        (lambda x: F.max_pool2d(x, 2, padding=2), ArgumentError, "half"),
        (lambda x: F.max_pool2d(x.bool(), 2), DTypeError, "floating-point"),
        (lambda x: F.avg_pool2d(x, 0), ArgumentError, "kernel_size"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=0), ArgumentError, "divisor_override"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(nove.ones(1, 2, 4, 4))


def test_integers_are_pooled_exactly_or_refused(device):
    x = nove.tensor([[[2**40 + 1, -7, 2, 3]]], device=device)
    assert F.max_pool1d(x, 2).tolist() == [[[2**40 + 1, 3]]]
    assert F.avg_pool1d(x[..., 1:], 2, 1).tolist() == [[[-2, 2]]]
    assert F.conv1d(x, x[..., 2:]).tolist() == [[[2**41 - 19, -8, 13]]]
    with pytest.raises(IndexError, match="sum of integers"):
        F.conv1d(x, x).cpu()
