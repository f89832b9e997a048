"""Write the files that follow from the public names: `python docs/make_api.py`.

They are docs/api.md, from the docstrings, the types of the methods that `unary` adds, and the
stubs of PyTorch's other import paths.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nove.compat.paths import ALIASES

NAMESPACES = [
    "nove", "nove.autograd", "nove.errors", "nove.store", "nove.nn", "nove.nn.functional",
    "nove.nn.init", "nove.nn.lora", "nove.nn.utils", "nove.nn.utils.rnn", "nove.optim",
    "nove.optim.lr_scheduler", "nove.optim.swa_utils", "nove.amp", "nove.cuda", "nove.data",
    "nove.train", "nove.models", "nove.text", "nove.distributed",
    "nove.distributed.optim", "nove.nn.parallel", "nove.utils.data", "nove.utils.checkpoint",
    "nove.utils.tensorboard", "nove.accelerator", "nove.cuda.amp", "nove.testing",
    "nove.vision", "nove.vision.datasets", "nove.vision.datasets.folder", "nove.vision.transforms",
    "nove.vision.transforms.functional", "nove.vision.transforms.v2",
    "nove.vision.transforms.v2.functional", "nove.vision.tv_tensors", "nove.vision.utils",
    "nove.vision.io", "nove.vision.ops", "nove.vision.models",
    "nove.special", "nove.compiler",
    "nove.linalg", "nove.fft", "nove.signal.windows",
    "nove.nn.attention", "nove.nn.parameter", "nove.nn.utils.parametrize",
    "nove.nn.utils.parametrizations",
    "nove.func", "nove.autograd.functional", "nove.distributions", "nove.distributions.constraints",
    "nove.distributions.transforms", "nove.distributions.utils",
]  # fmt: skip
MADE_BY_NOVE = {"Model", "Request", "Session", "State", "Stream"}
"""Classes whose constructors are internal."""


def public_names(module: Any) -> list[str]:
    """A namespace's `__all__`, or else its names that are neither private nor modules."""
    names = getattr(module, "__all__", None) or [n for n in dir(module) if not n.startswith("_")]
    return sorted((n for n in names if not inspect.ismodule(getattr(module, n))), key=str.lower)


def _signature(member: Any, bound: bool) -> str:
    if not (inspect.isfunction(member) or inspect.ismethod(member) or inspect.isclass(member)):
        return ""
    try:
        parameters = list(inspect.signature(member).parameters.values())
    except ValueError:  # a class that keeps a built-in constructor
        return ""
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters[bound:]]
    text = re.sub(r"<Layout\.(\w+): \d>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"<(?:function |class ')?([\w.]+)[^>]*>", r"\1", text)


def _entry(name: str, member: Any, bound: bool = False) -> str:
    described = isinstance(member, property) or inspect.isroutine(member) or inspect.isclass(member)
    text = " ".join((inspect.getdoc(member) or "").split()) if described else ""
    signature = "" if name in MADE_BY_NOVE else _signature(member, bound)
    return f"- `{name}{signature}`" + (f": {text}" if text else "")


def _members(kind: type, seen: dict[int, str]) -> Iterator[str]:
    """The documented methods and properties that no earlier entry covers."""
    shared = []
    for name in sorted(dir(kind), key=str.lower):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if name.startswith("_") or not inspect.isfunction(function) or not function.__doc__:
            continue
        if id(member) not in seen:
            seen[id(member)] = ""
            yield "  " + _entry(name, getattr(kind, name), inspect.isfunction(member))
        elif kind.__name__ == "Tensor":
            shared.append(f"`{name}`")
    if shared:
        yield f"  - Methods that are functions or other methods on this page: {', '.join(shared)}."


def reference() -> str:
    """The text of the page."""
    lines = ["# API reference", "", "Generated from the docstrings by `python docs/make_api.py`."]
    seen: dict[int, str] = {}
    for namespace in NAMESPACES:
        module = importlib.import_module(namespace)
        lines += ["", f"## {namespace}", ""]
        members = {name: getattr(module, name) for name in public_names(module)}
        # Functions come before the classes that may also have them as methods, and bases first.
        for name in sorted(members, key=lambda name: len(getattr(members[name], "__mro__", ()))):
            member = members[name]
            if id(member) in seen:
                lines.append(f"- `{name}`: `{seen[id(member)]}`.")
                continue
            seen[id(member)] = f"{namespace}.{name}"
            lines.append(_entry(name, member))
            lines += _members(member, seen) if inspect.isclass(member) else ()
    return "\n".join(lines) + "\n"


def unary_methods() -> str:
    """The text of nove/ops/unary_methods.py."""
    unary = importlib.import_module("nove.ops.pointwise").UNARY
    names = [*unary, *(f"{x}_" for x in unary), *importlib.import_module("nove.ops.spellings").MADE]
    lines = [
        '"""Written by `python docs/make_api.py`."""\n',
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
    return "\n".join(["# Written by `python docs/make_api.py`.", *sorted(lines)]) + "\n"


def _stub_file(path: str) -> str:
    is_package = any(each.startswith(f"{path}.") for each in ALIASES)
    return path.replace(".", "/") + ("/__init__.pyi" if is_package else ".pyi")


GENERATED = {"docs/api.md": reference, "nove/ops/unary_methods.py": unary_methods}
GENERATED |= {_stub_file(path): partial(stub, path) for path in ALIASES}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        file = Path(__file__).parents[1] / path
        file.parent.mkdir(exist_ok=True)
        file.write_text(make(), "utf-8")
