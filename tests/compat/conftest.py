import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Writes `script.py`, runs it with the given words after `python`, and gives the result."""

    def run(source, *words, succeeds=True):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, *(words or ["-m", "nove", "run", "script.py"])]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return result

    return run
