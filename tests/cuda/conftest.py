import os
from importlib import import_module

import pytest

from nove.backend import matmul_precision
from tests.cuda.mock.build import obstacle
from tests.devices import HAS_GPU

HOW = "run it with `python -m tests.cuda.mock -m pytest`"


@pytest.fixture(autouse=True)
def _restore_precision(monkeypatch):
    monkeypatch.setattr(matmul_precision, "_precision", "highest")
    monkeypatch.setattr(matmul_precision, "_cudnn_tf32", None)


@pytest.fixture
def cuda():
    """For a test that needs "cuda", be it a GPU or the mock."""
    if not HAS_GPU:
        pytest.skip(obstacle() or f"there is no GPU; {HOW}")


@pytest.fixture
def card():
    """The mock GPU, for a test that watches its launches, waits or memory."""
    if "NOVE_MOCK_GPU" not in os.environ:
        pytest.skip(obstacle() or f"it watches the mock GPU; {HOW}")
    return import_module("tests.cuda.mock.card")
