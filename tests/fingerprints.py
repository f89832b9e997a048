"""Checks of values against PyTorch's that run without PyTorch.

A computation takes a library (nove or torch) and returns `(precision, dtype, array)` for each
result, where `precision` names the float type whose rounding errors it may have. `fingerprints.txt`
has a line for each computation, from PyTorch's results: a hash of its name, a hash of the dtypes
and shapes, and two randomly weighted sums of the results of each precision.

After adding or changing a case, run `make fingerprints`.
"""

import functools
import hashlib
from pathlib import Path

import numpy as np
import pytest

import nove

FILE = Path(__file__).with_name("fingerprints.txt")

PRECISIONS = {"float64": 2e-9, "float32": 4e-5, "float16": 8e-3, "bfloat16": 6e-2}
"""How far the sums may be from PyTorch's: twice the op table's tolerance for one element."""

COMPUTATIONS = {}
"""Those of the test files that have been imported, by the hash of their name."""


def digest(value, size):
    return hashlib.blake2b(repr(value).encode(), digest_size=size).hexdigest()


def fingerprint(results):
    """The hash of the dtypes and shapes, and the sums of each precision."""
    rng, terms = np.random.default_rng(0), {name: [] for name in PRECISIONS}
    for precision, _, values in results:
        # arcsinh makes the error of a large value relative, and never exceeds 711.
        values = np.nan_to_num(np.arcsinh(np.ravel(values)), nan=900, posinf=800, neginf=-800)
        weights = rng.standard_normal((2, values.size))
        terms[precision].append(weights @ values / max(values.size, 1) ** 0.5)
    forms = digest([(dtype, np.shape(values)) for _, dtype, values in results], 2)
    return forms, {name: sum(sums) / len(sums) ** 0.5 for name, sums in terms.items() if sums}


def as_line(forms, sums):
    def shown(name, value):
        return f"{value:.{2 - int(np.log10(PRECISIONS[name]))}f}"

    pairs = (",".join(shown(name, value) for value in sums.get(name, ())) for name in PRECISIONS)
    return " ".join([forms, *(pair or "-" for pair in pairs)])


def differences(forms, sums, line):
    """What sets a fingerprint apart from a recorded one."""
    recorded_forms, *pairs = line.split()
    recorded = {name: pair for name, pair in zip(PRECISIONS, pairs, strict=True) if pair != "-"}
    if (forms, list(sums)) != (recorded_forms, list(recorded)):
        return ["dtypes or shapes"]
    return [
        f"{name} values"
        for name, pair in recorded.items()
        if np.abs(sums[name] - np.array(pair.split(","), float)).max() > PRECISIONS[name]
    ]


@functools.cache
def recorded_lines():
    return dict(line.split(" ", 1) for line in FILE.read_text("utf-8").splitlines())


def fingerprint_test(compute, cases, identity=str, label=str):
    """A test of `compute(lib, case)` for each case. `identity(case)` must tell the cases apart."""
    parameters = []
    for case in cases:
        key = digest(identity(case), 5)
        COMPUTATIONS[key] = lambda lib, case=case: compute(lib, case)
        parameters.append(pytest.param(key, COMPUTATIONS[key], id=label(case)))

    @pytest.mark.parametrize(("key", "computation"), parameters)
    def test(key, computation):
        assert key in recorded_lines(), "This case is new or changed. Run `make fingerprints`."
        wrong = differences(*fingerprint(computation(nove)), recorded_lines()[key])
        assert not wrong, f"The {' and '.join(wrong)} are not PyTorch's. `make parity` shows how."

    return test
