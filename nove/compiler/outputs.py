"""What a function returns, as a template into which a replay puts its own tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor
from nove.backend.trees import like
from nove.compiler.guards import is_transparent, is_value


class Slot:
    """Stands for the tensor with this number."""

    def __init__(self, number: int) -> None:
        self.number = number


class Contents(NamedTuple):
    """All that is in a result but its plain values, each once."""

    tensors: list[Tensor]
    containers: list[Any]
    others: list[Any]
    """What a replay could not make again."""


def _is_container(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, (type, FunctionType, ModuleType, set, frozenset)) or callable(value):
        return False
    has_items = issubclass(kind, (dict, list, tuple))
    return is_transparent(kind) and (has_items or hasattr(value, "__dict__"))


def contents_of(result: Any) -> Contents:
    """Take a result apart: its lists, tuples and dicts, and the attributes of other objects."""
    found, seen, stack = Contents([], [], []), set(), [result]
    while stack:
        value = stack.pop()
        if is_value(value):
            continue
        if id(value) in seen:
            if not isinstance(value, Tensor | tuple):
                found.others.append(value)  # a cycle, or two names for what would be made twice
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            found.tensors.append(value)
        elif _is_container(value):
            found.containers.append(value)
            items = value.values() if isinstance(value, dict) else ()
            own = [*items, *(value if isinstance(value, list | tuple) else ())]
            stack += reversed([*own, *getattr(value, "__dict__", {}).values()])
            if isinstance(value, dict):
                found.others.extend(key for key in value if not is_value(key))
        else:
            found.others.append(value)
    return found


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """A result or a template, with `change` of each tensor or slot in its place."""
    kind = type(value)
    if kind is Slot or issubclass(kind, Tensor):
        return change(value)
    if kind is tuple or kind is list:
        return kind([rebuilt(item, change) for item in value])
    if is_value(value):
        return value
    if issubclass(kind, dict):
        items: Mapping[Any, Any] = {key: rebuilt(item, change) for key, item in value.items()}
        other = like(value, items)
    elif issubclass(kind, (list, tuple)):
        other = like(value, [rebuilt(item, change) for item in value])
    else:
        other = copy.copy(value)
    if attributes := getattr(value, "__dict__", None):
        vars(other).update(rebuilt(attributes, change))
    return other
