import os
import signal
from pathlib import Path

import pytest

import nove
from tests.devices import ACCELERATORS

pytest.register_assert_rewrite("tests.op_table", "tests.fingerprints")

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    nove.manual_seed(0)


@pytest.fixture(params=["cpu", *ACCELERATORS])
def device(request):
    """Each device that the suites run on."""
    return request.param


@pytest.fixture
def shared_data():
    """The folder of real data sets and other writers' files, which the project does not ship."""
    if not os.environ.get("NOVE_TEST_DATA"):
        pytest.skip("NOVE_TEST_DATA is not set")
    return Path(os.environ["NOVE_TEST_DATA"])
