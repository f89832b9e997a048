"""Relative accuracy, which the conformance suite's tolerance does not see in small values."""

import numpy as np
import pytest

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.jit import functions
from nove.cpu.vectorize import unary

MAGNITUDES = np.geomspace(1e-30, 86, 100_000, dtype=np.float32)
X = np.concatenate([MAGNITUDES, -MAGNITUDES, np.linspace(-86, 86, 100_000, dtype=np.float32)])


@pytest.mark.parametrize(
    ("name", "exact"),
    [("exp", np.exp), ("tanh", np.tanh), ("logistic", lambda x: 1 / (1 + np.exp(-x)))],
)
def test_within_a_few_units_in_the_last_place(name, exact):
    function = unary(getattr(functions, name))
    np.testing.assert_allclose(function(X), exact(X.astype(np.float64)), rtol=3 * 2**-23)


def test_the_ends_of_exp():
    result = unary(functions.exp)(np.float32([-np.inf, -1e30, -88, 0, 88.7, 88.8, np.inf, np.nan]))
    expected = [0, 0, 0, 1, np.exp(float(np.float32(88.7))), np.inf, np.inf, np.nan]
    np.testing.assert_allclose(result, expected, rtol=2**-22)
