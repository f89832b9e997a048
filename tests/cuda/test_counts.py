"""A full-size step stays within its limits of launches, generic kernels, waits and cuDNN plans."""

import pytest

from tests.cuda.processes import on_mock


@pytest.mark.parametrize("workload", ["gpt2", "resnet50", "bert", "lstm", "decode"])
def test_a_step_is_within_its_limits(card, workload):
    status, output = on_mock("-m", "tests.cuda.counts", workload, "--rounds", "0", cudnn="hollow")
    assert status == 0 and f"\n{workload}: " in output, output
