import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from nove.backend import threads

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _several_threads(monkeypatch):
    """Whatever OMP_NUM_THREADS says. This also undoes a test's own `set_num_threads`."""
    monkeypatch.setattr(threads, "_requested", 2)


@pytest.fixture
def python():
    """Run a script in a new interpreter, with more environment variables, and expect success."""

    def run(script, folder=ROOT, **variables):
        environment = {**os.environ, "PYTHONPATH": str(folder), **variables}
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run
