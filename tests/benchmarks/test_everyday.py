import shutil
from pathlib import Path

import numpy as np
import pytest

import nove
from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.runner import Runner, Stepper


@pytest.mark.parity
@pytest.mark.parametrize("name", EVERYDAY)
def test_the_first_losses_are_pytorchs(name, tmp_path):
    count, *rest = EVERYDAY[name].shape
    workload = EVERYDAY[name]._replace(shape=(max(2, count // 16), *rest))
    weights = str(tmp_path / "weights.safetensors")
    nove.save(dict(workload.build(nove).state_dict()), weights)
    ours, theirs = (Stepper(workload, lib, weights).first_losses() for lib in ("nove", "torch"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_a_baseline_runs_the_nove_of_its_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("NOVE_KERNELS", "portable")
    shutil.copytree(Path(nove.__file__).parent, tmp_path / "nove")
    with open(tmp_path / "nove" / "__init__.py", "a") as file:
        file.write("\nTensor.__float__ = lambda self: 7.0\n")
    runner = Runner("policy", "nove", checkout=tmp_path)
    losses = runner.first_losses()
    runner.finish()
    assert losses == [7, 7, 7]
