"""PyTorch's own test databases. To run some entries alone, see `python -m tests.opinfo --help`."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pprint import pformat
from unittest import mock

import pytest

import nove

pytestmark = pytest.mark.parity


def results_and_failures(arguments, fault):
    from tests import opinfo

    with mock.patch.dict(vars(nove)):
        exec(fault)
        results = dict(opinfo.examine_all(opinfo.parse_options(arguments.split())))
    return results, opinfo.failures(results)


@pytest.fixture(scope="module")
def examine():
    """Runs the databases in a process of their own, which imports them once."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda arguments, fault="": pool.submit(
            results_and_failures, arguments, fault
        ).result()


def test_enough_entries_pass_and_none_differs_or_crashes(examine):
    results, failed = examine("--extreme")
    assert not failed, pformat(failed)
    passing = Counter(result["kind"] for result in results.values() if result["class"] == "passes")
    assert passing["ops"] >= 500
    assert passing["modules"] >= 95
    assert passing["optimizers"] >= 13


def test_complex_inputs(examine):
    names = """linalg fft cholesky* stft istft view_as_real imag conj angle abs sgn sigmoid log mul
        div pow prod var norm matmul einsum nn.functional.conv1d optim.AdamW"""
    results, failed = examine(f"{names} --dtypes complex64 --samples 10")
    assert not failed, pformat(failed)
    assert {results[name]["class"] for name in ("istft", "view_as_real", "imag")} == {"passes"}


def test_each_kind_of_fault_is_found(examine):
    fault = "nove.sin = nove.cos; nove.tan = nove.cat; nove.exp = lambda x: x.x; del nove.vstack"
    _, failed = examine("sin cos tan exp vstack", fault)
    found = {name: result["class"] for name, result in failed.items()}
    assert found == {"sin": "differs", "tan": "refuses", "exp": "crashes", "vstack": "absent"}
