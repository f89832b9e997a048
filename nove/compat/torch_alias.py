"""`torch` as nove and `torchvision` as `nove.vision`. Importing this file is part of `nove run`."""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import TracebackType
from typing import Any

import nove
from nove.compat import advice
from nove.compat.importer import is_probe, same_as

_HOMES = {"torch": "nove", "torchvision": "nove.vision"}
_VERSIONS = {"torch": "2.13.0+nove", "torchvision": "0.28.0+nove"}
"""The releases that nove follows. Scripts choose their code by these numbers."""


def _release(version: str) -> list[int]:
    numbers = re.findall(r"\d+", re.split(r"[^\d.]", version)[0])
    return [*map(int, numbers), 0, 0][:3]


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[str, object], Any]:
    def compare(version: str, other: object) -> Any:
        text = ".".join(map(str, other)) if isinstance(other, tuple) else str(other)
        return holds(_release(version), _release(text)) if text[:1].isdigit() else NotImplemented

    return compare


class Version(str):
    """A version that compares by its numbers, with text or a tuple: "2.13" is after "2.8"."""

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = str.__hash__


def find_spec(path: str) -> ModuleSpec | None:
    """The module of nove that stands for one of PyTorch's or torchvision's."""
    top, dot, rest = path.partition(".")
    try:
        module = import_module(_HOMES[top] + dot + rest)
    except ModuleNotFoundError:
        if is_probe():
            return None
        raise
    if path in _VERSIONS:
        vars(module)["__version__"] = Version(_VERSIONS[path])
    # Importing a file would put it in the place of a function with its name, such as `gradcheck`.
    for name, member in list(vars(module).items()):
        if (file := sys.modules.get(f"{module.__name__}.{name}", member)) is not member:
            sys.modules[f"{path}.{name}"] = file
    return same_as(path, module)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Advise on a missing method. A `Tensor.__getattr__` would slow every attribute down."""
    if isinstance(error, AttributeError) and isinstance(error.obj, nove.Tensor):
        error.add_note(advice.instead_of(f"nove.Tensor.{error.name}"))
    _outer_hook(kind, error, trace)


_outer_hook, sys.excepthook = sys.excepthook, _report
