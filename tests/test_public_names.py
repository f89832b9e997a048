import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from tests import make_stubs, public


@pytest.mark.parametrize("path", make_stubs.GENERATED)
def test_the_generated_files_are_current(path):
    text = Path(make_stubs.__file__).parents[1].joinpath(path).read_text("utf-8")
    assert text == make_stubs.GENERATED[path](), "run python -m tests.make_stubs"


@pytest.mark.parametrize("namespace", public.NAMESPACES)
def test_public_names_have_docstrings(namespace):
    module = importlib.import_module(namespace)
    members = [getattr(module, name) for name in public.public_names(module)]
    assert [
        m for m in members if (inspect.isfunction(m) or inspect.isclass(m)) and not m.__doc__
    ] == []


def test_importing_nove_loads_no_extra_and_nothing_heavy():
    code = "import sys, nove; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"numba", "cupy", "PIL", "tqdm", "safetensors", "filelock", "numpy.random", "torch"}
    assert not heavy.intersection(loaded)


def test_importing_the_layers_loads_no_rare_part():
    code = "import sys, nove.nn, nove.optim; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"nove.linalg", "nove.store.formats.pytorch", "argparse"}.intersection(loaded)
