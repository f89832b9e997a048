import warnings

import pytest

from tests.traces import portable_kernels


@pytest.fixture
def portable():
    """For tests of the guards, which then wait for no kernel to compile."""
    with portable_kernels(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "nove.compile gains little")
        yield
