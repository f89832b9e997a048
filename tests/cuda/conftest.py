from importlib.util import find_spec

import pytest

from nove.backend import devices, matmul_precision
from nove_cuda import graphs
from nove_cuda.backend import CudaBackend
from tests.cuda import cudnn_double
from tests.cuda.cupy_double import Cupy
from tests.devices import HAS_GPU


@pytest.fixture(autouse=True)
def _restore_precision(monkeypatch):
    monkeypatch.setattr(matmul_precision, "_precision", "highest")
    monkeypatch.setattr(matmul_precision, "_cudnn_tf32", None)


@pytest.fixture
def double(monkeypatch):
    """Makes "cuda" the real backend and stand-ins over the doubles, and gives CuPy's."""
    if HAS_GPU:
        pytest.skip("the doubles would displace the real GPU's libraries")
    backend = CudaBackend(Cupy())
    monkeypatch.setitem(devices._BY_NAME, "cuda", backend)
    monkeypatch.setitem(devices._BY_ARRAY_TYPE, backend.array_type, backend)
    if find_spec("cudnn"):
        monkeypatch.setattr(graphs, "_library", cudnn_double.library)
    return backend.xp


@pytest.fixture
def cuda(request):
    """Makes "cuda" usable: it is the GPU if there is one, and else the doubles."""
    if not HAS_GPU:
        request.getfixturevalue("double")
