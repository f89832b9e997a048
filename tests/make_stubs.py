"""Write what type checkers need and cannot follow: `python -m tests.make_stubs`.

That is the methods that `unary` adds to Tensor, and the stubs of PyTorch's other import paths.
"""

import importlib
from functools import partial
from pathlib import Path

from nove.compat.paths import ALIASES


def unary_methods() -> str:
    """The text of nove/ops/unary_methods.py."""
    unary = importlib.import_module("nove.ops.pointwise").UNARY
    names = [*unary, *(f"{x}_" for x in unary), *importlib.import_module("nove.ops.spellings").MADE]
    lines = [
        '"""Written by `python -m tests.make_stubs`."""\n',
        "from nove.ops.op import Method\n\n",
        "class UnaryMethods:",
        '    """For type checkers: the methods that `unary.py` and `spellings.py` make."""\n',
        *(f"    {name}: Method" for name in sorted(names)),
    ]
    return "\n".join(lines) + "\n"


def stub(path: str) -> str:
    """The text of the stub for one of PyTorch's import paths."""
    children = [each.rpartition(".")[2] for each in ALIASES if each.rpartition(".")[0] == path]
    sources = {source: names.split() for source, names in ALIASES[path].items()} | {path: children}
    lines = [f"from {at} import {name} as {name}" for at in sources for name in sources[at]]
    return "\n".join(["# Written by `python -m tests.make_stubs`.", *sorted(lines)]) + "\n"


def _stub_file(path: str) -> str:
    is_package = any(each.startswith(f"{path}.") for each in ALIASES)
    return path.replace(".", "/") + ("/__init__.pyi" if is_package else ".pyi")


GENERATED = {"nove/ops/unary_methods.py": unary_methods}
GENERATED |= {_stub_file(path): partial(stub, path) for path in ALIASES}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        file = Path(__file__).parents[1] / path
        file.parent.mkdir(exist_ok=True)
        file.write_text(make(), "utf-8")
