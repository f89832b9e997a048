"""The other types that `nove.save` keeps. Each is written as a base type, with a tag beside it.

No file runs code, so a type that is not listed here could not be built again, and is refused.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nove.autograd.parameter import Buffer, Parameter
from nove.autograd.tensor import Size
from nove.ops.sort import ValuesIndices
from nove.store.files.format import CODES

_SCALARS = [dtype.type for dtype in CODES if dtype.kind != "c"]
_SCALARS += [np.longlong, np.ulonglong, np.str_, np.bytes_]
_KINDS: list[type] = [Counter, Size, set, frozenset, *_SCALARS]
_BY_CONSTRUCTOR = {kind.__name__: kind for kind in _KINDS}
_FACTORIES = {
    getattr(kind, "__name__", "None"): kind
    for kind in (None, bool, int, float, str, bytes, list, tuple, set, dict, OrderedDict, Counter)
}


def _is_namespace(value: object) -> bool:
    """Known by its name, since argparse is slow to import."""
    return (type(value).__module__, type(value).__name__) == ("argparse", "Namespace")


def tag_of(value: Any) -> list[Any] | None:
    """The name of the value's type and what else `rebuild` needs, or None for an unlisted type."""
    kind = type(value)
    name = kind.__name__
    if kind is _BY_CONSTRUCTOR.get(name) or kind is ValuesIndices or _is_namespace(value):
        return [name]
    if kind is deque:
        return [name, value.maxlen]
    if kind is type(Path()):
        return ["Path"]
    if kind is OrderedDict:  # a state_dict keeps its modules' versions in an attribute
        return [name, vars(value)["_metadata"]] if "_metadata" in vars(value) else [name]
    if kind is defaultdict:
        return next(([name, k] for k, f in _FACTORIES.items() if f is value.default_factory), None)
    if kind is Parameter:
        return [name, value.requires_grad]
    return [name, bool(value.persistent)] if kind is Buffer else None


def as_base(value: Any) -> Any:
    """What is written for a value that has a tag."""
    if isinstance(value, set | frozenset | deque):
        return list(value)
    if _is_namespace(value):
        return vars(value)
    return str(value) if isinstance(value, Path) else value


def rebuild(base: Any, tag: list[Any]) -> Any:
    """The value that was written as `base` and `tag`."""
    match tag:
        case ["OrderedDict"]:
            return OrderedDict(base)
        case ["OrderedDict", metadata]:
            ordered = OrderedDict(base)
            vars(ordered)["_metadata"] = metadata
            return ordered
        case ["defaultdict", factory]:
            return defaultdict(_FACTORIES[factory], base)
        case ["deque", maxlen]:
            return deque(base, maxlen)
        case ["Namespace"]:
            return import_module("argparse").Namespace(**base)
        case ["Path"]:
            return Path(base)
        case ["ValuesIndices"]:
            return ValuesIndices(*base)
        case ["Parameter", requires_grad]:
            return Parameter(base, requires_grad)
        case ["Buffer", persistent]:
            return Buffer(base, persistent=persistent)
    (name,) = tag
    return _BY_CONSTRUCTOR[name](base)
