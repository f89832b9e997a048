import doctest
import importlib
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import nove
from tests.public import NAMESPACES, public_names

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page), "utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_shows_a_layers_arguments():
    shown = runpy.run_path(ROOT / "docs/conf.py")["shown_signature"]
    signature, _ = shown(None, "class", "nove.nn.Linear", nove.nn.Linear, {}, "", None)
    assert signature == "(in_features, out_features, bias=True, device=None, dtype=None)"


def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    modules = map(importlib.import_module, NAMESPACES)
    things = [getattr(module, name) for module in modules for name in public_names(module)]
    things += [x for kind in things if inspect.isclass(kind) for x in vars(kind).values()]
    examples = {x.__doc__: x for x in things if callable(x) and ">>> " in str(x.__doc__)}
    main = [nove.Tensor, nove.nn.Module, nove.optim.Optimizer, nove.ParamStore, nove.compile]
    main += [nove.data.DataLoader, nove.data.TableDataset, nove.Checkpointer, nove.Trainer]
    main += [nove.models.load, nove.models.Tokenizer, nove.text.Pipeline, nove.text.Runtime]
    assert [thing for thing in main if thing.__doc__ not in examples] == []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for number, (text, thing) in enumerate(examples.items()):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        names = {"nove": nove, "nn": nove.nn, "optim": nove.optim, "F": nove.nn.functional}
        runner.run(doctest.DocTestParser().get_doctest(text, names, repr(thing), None, None))
    assert runner.failures == 0
