"""Checks against torchvision's results that run without it, as tests/fingerprints.py has them.

A case is a function of a library and its vision package. After adding or changing one, run
`make vision-fingerprints`.
"""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import nove

FILE = Path(__file__).with_name("fingerprints.jsonl")
CASES = {}


def arrays(result):
    """The kind and the values of each tensor or Pillow image. Bytes are scaled to [0, 1]."""
    if isinstance(result, tuple | list):
        return [each for part in result for each in arrays(part)]
    if isinstance(result, str):
        return [(result, np.zeros(0))]
    is_tensor = hasattr(result, "dtype")
    values = result.detach().numpy() if is_tensor else np.asarray(result)
    kind = f"{type(result).__name__} {values.dtype}" if is_tensor else result.mode
    return [(f"{kind} {values.shape}", values / (255 if values.dtype == np.uint8 else 1))]


def fingerprint(result):
    """The kinds and shapes, and three randomly weighted sums of the values."""
    kinds, parts = zip(*arrays(result), strict=True)
    values = np.arcsinh(np.concatenate([part.ravel() for part in parts]))
    weights = np.random.default_rng(0).standard_normal((3, values.size))
    sums = weights @ values / max(values.size, 1) ** 0.5
    return ["; ".join(dict.fromkeys(kinds)), *sums.round(7).tolist()]


@functools.cache
def recorded():
    return {name: rest for name, *rest in map(json.loads, FILE.read_text("utf-8").splitlines())}


def fingerprint_test(cases):
    """A test of each `name: (compute, tolerance)`. That bounds the root mean square error."""
    CASES.update(cases)

    @pytest.mark.parametrize("name", cases)
    def test(name):
        assert name in recorded(), "This case is new. Run `make vision-fingerprints`."
        compute, tolerance = cases[name]
        kinds, *sums = fingerprint(compute(nove, nove.vision))
        assert kinds == recorded()[name][0]
        assert sums == pytest.approx(recorded()[name][1:], abs=tolerance)

    return test
