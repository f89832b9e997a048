import numpy as np
import pytest

from tests.fingerprints import as_line, differences, fingerprint, recorded_lines
from tests.make_fingerprints import current_lines

VALUES = np.array([[0.5, -2, 1e30], [np.nan, np.inf, 0]])


@pytest.mark.parity
@pytest.mark.filterwarnings("ignore")  # PyTorch warns of its older spellings
def test_the_file_is_current():
    assert recorded_lines() == current_lines(), "run `make fingerprints`"


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("float64", VALUES + 1e-13, []),
        ("float64", VALUES + np.eye(2, 3) * 1e-7, ["float64 values"]),
        ("float64", VALUES[::-1], ["float64 values"]),
        ("float64", np.where(np.isnan(VALUES), np.inf, VALUES), ["float64 values"]),
        ("float64", VALUES.reshape(3, 2), ["dtypes or shapes"]),
        ("float32", VALUES, ["dtypes or shapes"]),
    ],
)
def test_all_but_rounding_changes_a_fingerprint(dtype, values, expected):
    line = as_line(*fingerprint([("float64", "float64", VALUES)]))
    assert differences(*fingerprint([("float64", dtype, values)]), line) == expected
