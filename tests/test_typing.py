"""mypy accepts the code that the docs teach, and finds plain mistakes in it."""

import os
import subprocess
import sys

from tests.test_docs import PAGES, ROOT, code_of

CONFIG = """
[mypy]
strict = True
# Calling a Module gives Any, as in PyTorch.
warn_return_any = False
follow_imports = silent
ignore_missing_imports = True

[mypy-numba.*,llvmlite.*,torch.*,transformers.*,matplotlib.*,huggingface_hub.*,sklearn.*]
follow_imports = skip
follow_imports_for_stubs = True

# These have few annotations, and reuse their names.
[mypy-docs.*,examples.*]
allow_redefinition = True
disable_error_code = no-untyped-def, no-untyped-call, type-arg, var-annotated, has-type
"""


def test_a_script_the_docs_and_the_examples_pass(tmp_path):
    files = {"script.py": (ROOT / "tests/typed_script.py").read_text("utf-8")}
    files |= {f"docs/{page.stem.replace('-', '_')}.py": code_of(page) for page in PAGES}
    files |= {f"examples/{x.name}": x.read_text("utf-8") for x in ROOT.glob("examples/*.py")}
    for name, text in (files | {"mypy.ini": CONFIG}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--explicit-package-bases", *files],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
