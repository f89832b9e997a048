"""PyTorch's own test databases. To run some entries alone, see `python -m tests.opinfo --help`."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT, SHARDS = Path(__file__).parent.parent, 2

pytestmark = pytest.mark.parity


def examine(*arguments, fault=""):
    code = f"import nove, tests.opinfo\n{fault}\ntests.opinfo.main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_listed_entries_pass_and_none_differs_or_crashes(shard):
    run = examine("--extreme", "--shard", shard, SHARDS)
    assert run.returncode == 0, run.stdout + run.stderr


def test_complex_inputs():
    names = """linalg fft cholesky* stft istft view_as_real imag conj angle abs sgn sigmoid log mul
        div pow prod var norm matmul einsum nn.functional.conv1d optim.AdamW"""
    run = examine(*names.split(), "--dtypes", "complex64", "--samples", 10)
    assert run.returncode == 0, run.stdout + run.stderr


def test_each_kind_of_fault_is_found():
    fault = "nove.sin = nove.cos; nove.tan = nove.cat; nove.exp = lambda x: x.nothing"
    fault += "; del nove.log, nove.Tensor.log"
    run = examine("sin", "cos", "tan", "exp", "log", fault=fault)
    failed = run.stderr.rpartition("Failed: ")[2].strip().split(", ")
    assert sorted(failed) == ["exp (crashes)", "log (absent)", "sin (differs)", "tan (refuses)"]
