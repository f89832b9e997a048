"""Relative accuracy, which the conformance suite's tolerance does not see in small values."""

import numpy as np
import pytest

pytest.importorskip("numba", reason="the tuned kernels need nove[fast]")

from nove.cpu.loops import computed
from nove.kernels.formulas import VOCABULARY, math_for
from nove.kernels.program import program_for

MAGNITUDES = np.geomspace(1e-30, 86, 100_000, dtype=np.float32)
X = np.concatenate([MAGNITUDES, -MAGNITUDES, np.linspace(-86, 86, 100_000, dtype=np.float32)])
ENDS = np.float32([0, 1e-45, 1e-39, 0.5, 1, 2, 3, 88.7, 89.3, 90, 100, 104, 1e7, 1e9, 3e38, np.inf])
ENDS = np.concatenate([ENDS, -ENDS, [np.float32(np.nan)]])
UNARY = sorted(set(VOCABULARY) - {"arctan2", "fmod", "maximum", "minimum", "round", "where"})
UNITS = {"normal_cdf": 64, "normal_pdf": 64}  # the rounding of x * x, in an exponent of up to 18


def both(formula, *arrays):
    found = computed(program_for(formula, arrays), np.dtype(np.float32), arrays[0], arrays)
    with np.errstate(all="ignore"):
        wanted = formula(math_for(X), *(x.astype(np.float64) for x in arrays))
        return found, wanted.astype(np.float32)


@pytest.mark.parametrize("name", UNARY)
def test_within_a_few_units_in_the_last_place(name):
    x = X[abs(X) < 6] if name in UNITS else np.concatenate([X, ENDS])
    found, wanted = both(lambda m, x: getattr(m, name)(x), x)
    floor = 2e-38 if name == "logistic" else 3e-45
    np.testing.assert_allclose(found, wanted, rtol=UNITS.get(name, 3) * 2**-23, atol=floor)


@pytest.mark.parametrize("name", UNARY)
def test_a_zero_keeps_the_sign_that_numpy_gives_it(name):
    found, wanted = both(lambda m, x: getattr(m, name)(x), np.float32([0.0, -0.0]))
    assert np.signbit(found).tolist() == np.signbit(wanted).tolist()


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, a, b: a**b,
        lambda m, a, b: m.arctan2(a, b),
        lambda m, a, b: m.maximum(a, b),
        lambda m, a, b: m.minimum(a, b),
    ],
)
def test_functions_of_two(formula):
    values = np.concatenate([ENDS, X[::997]])
    found, wanted = both(formula, values[:, None], values)
    np.testing.assert_allclose(found, wanted, rtol=3 * 2**-23, atol=3e-45)


def test_whole_powers_and_their_logarithms_are_exact():
    counts = np.arange(11, dtype=np.float32)
    for base, name in (2, "log2"), (10, "log10"):
        powers = both(lambda m, x, base=base: base**x, counts)[0]
        assert powers.tolist() == [base**n for n in range(11)]
        assert both(lambda m, x, name=name: getattr(m, name)(x), powers)[0].tolist() == [*range(11)]
