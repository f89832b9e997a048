"""The GPU command on the mock."""

import pytest

from tests.cuda.processes import on_mock

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("cudnn", ["double", "none"])
def test_it_times_first_and_fails_without_cudnn(card, cudnn):
    options = "--tiny", "--timings", "gpt2-small", "decode", "--tests", "--job-seconds", "300"
    status, output = on_mock("-m", "benchmarks.gpu", *options, cudnn=cudnn)
    assert status == (cudnn == "none") == ("cuDNN is missing" in output), output
    assert output.index("gpt2-small, compiled, ms, nove: ") < output.index("Stand-ins: ")
