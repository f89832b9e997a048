"""Stand-ins that take bfloat16 and float16 as they are."""

import tracemalloc

import numpy as np
import pytest

from nove.backend.dtypes import FLOAT32
from nove.backend.table import cast
from nove.backend.threads import set_num_threads
from nove.kernels.linalg import linear, linear_backward, matmul
from tests.cpu.cases import Draw

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.formats import KINDS

# float16 is left to the portable kernels where the processor cannot convert it.
both_dtypes = pytest.mark.parametrize("dtype", [kind for kind in KINDS if kind != FLOAT32], ids=str)
SIZES = [(m, 83, 37) for m in range(1, 14)] + [
    (1, 1, 1),
    (2, 576, 301),
    (67, 801, 203),
    (70, 64, 9),
]


def wide(x):
    return x.astype(np.float64)


def assert_rounded(actual, exact, dtype):
    """Equal to `exact` but for float32's sums and one rounding to `dtype`."""
    assert actual.dtype == dtype
    rounding = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 1e-5}[dtype.name]
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=1)
    np.testing.assert_allclose(wide(actual), exact, rounding, 1e-5 * scale)


@both_dtypes
@pytest.mark.parametrize("layout", ["row-major", None])
@pytest.mark.parametrize("wide_inputs", [False, True])
def test_products_round_once(dtype, layout, wide_inputs):
    set_num_threads(3)
    draw, outer = Draw(layout), FLOAT32 if wide_inputs else dtype
    for m, k, n in SIZES:
        shapes = (m, k), (n,), (m, n)
        x, bias, grad = (draw.arrange(draw.plain(*shape).astype(outer)) for shape in shapes)
        weight = draw.arrange(draw.plain(n, k).astype(dtype))
        assert_rounded(linear(x, weight, bias), wide(x) @ wide(weight).T + wide(bias), outer)
        assert_rounded(matmul(grad, weight), wide(grad) @ wide(weight), outer)
        exact = linear_backward.portable(wide(grad), wide(x), wide(weight), True)
        for found, wanted in zip(linear_backward(grad, x, weight, True), exact, strict=True):
            assert_rounded(found, wanted, outer)


@both_dtypes
@pytest.mark.parametrize("rows", [3, 70])
def test_nan_stays_in_its_own_row_and_column(dtype, rows):
    x, weight = np.ones((rows, 37), dtype), np.ones((9, 37), dtype)
    x[1, 0] = weight[4, 0] = np.nan
    assert_rounded(linear(x, weight, None), wide(x) @ wide(weight).T, dtype)


@both_dtypes
@pytest.mark.parametrize("rows", [1, 20])
def test_a_weight_is_not_widened(dtype, rows):
    x, weight = np.ones((rows, 2048), dtype), np.ones((2048, 2048), dtype)
    linear_backward(linear(x, weight[:64].repeat(32, 0), None), None, weight[:, :64], False)
    tracemalloc.start()
    linear_backward(linear(x, weight, None), None, weight, False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 2


@both_dtypes
def test_casts_match_numpy(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)[1:]
    bits = np.random.default_rng(0).integers(1 << 32, size=(300, 301), dtype=np.uint32)
    bits[:100] &= 0xFFFF8000  # ties
    floats = bits.view(FLOAT32)
    for x, target in (every, FLOAT32), (floats, dtype), (floats.T, dtype), (floats[:, ::2], dtype):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(wide(cast(x, target)), wide(x.astype(target)))
