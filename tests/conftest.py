import os
import re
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


def pytest_addoption(parser):
    parser.addoption(
        "--thorough",
        action="store_true",
        help="on the mock GPU, also run the tests that compile too many kernels for `make mock`",
    )
    parser.addoption(
        "--skip-missing-packages",
        action="store_true",
        help="skip a file of tests that imports a package which is not installed",
    )


class SkipMissingPackages:
    """A plugin, because this file's own hooks are not asked about another conftest's imports."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        # A missing module of the project's own has a dot in its name.
        if report.failed and (found := re.search(r"No module named '\w+'", str(report.longrepr))):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, found[0])
        return report


def pytest_configure(config):
    if config.getoption("--skip-missing-packages"):
        config.pluginmanager.register(SkipMissingPackages())
    config.addinivalue_line("markers", "thorough: runs on a GPU, and on the mock with --thorough")


def pytest_collection_modifyitems(config, items):
    if "NOVE_MOCK_GPU" in os.environ and not config.getoption("--thorough"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("thorough")])
        items[:] = [x for x in items if not x.get_closest_marker("thorough")]
