"""What a function returns, as a template into which a replay puts its own tensors."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from nove.autograd.tensor import Tensor
from nove.compiler.guards import is_value, plain_base, slots_of

_MAPPINGS = dict, OrderedDict, defaultdict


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


def _attributes(value: Any) -> dict[str, Any]:
    return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}


def _is_container(value: Any) -> bool:
    kind = type(value)
    if callable(value) or slots_of(kind):
        return False
    if (base := plain_base(kind)) in (object, SimpleNamespace):
        return bool(kind.__dictoffset__)
    return base in (list, tuple, *_MAPPINGS)


def contents_of(result: Any) -> Contents:
    """Take a result apart: its lists, tuples and dicts, and the attributes of other objects."""
    found, seen, stack = Contents([], [], []), set(), [result]
    while stack:
        value = stack.pop()
        if is_value(value) or id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), Tensor):
            found.tensors.append(value)
        elif _is_container(value):
            found.containers.append(value)
            base, items = plain_base(type(value)), []
            if base in _MAPPINGS:
                items = [*base.values(value)]
                found.others.extend(key for key in base.keys(value) if not is_value(key))
            elif base in (list, tuple):
                items = [*base.__iter__(value)]
            stack += reversed([*items, *dict.values(_attributes(value))])
        else:
            found.others.append(value)
    return found


def rebuilt(value: Any, change: Callable[[Any], Any], copies: dict[int, Any]) -> Any:
    """A result or a template, with `change` of each tensor or slot in its place.

    No method of the user's is called. `copies` gains the new containers, by the old ones' ids.
    """
    kind = type(value)
    if kind is Slot or issubclass(kind, Tensor):
        return change(value)
    if kind is tuple:
        return tuple([rebuilt(item, change, copies) for item in value])
    if is_value(value):
        return value
    if id(value) in copies:
        return copies[id(value)]
    if (base := plain_base(kind)) is tuple:
        other = tuple.__new__(kind, [rebuilt(x, change, copies) for x in tuple.__iter__(value)])
    else:
        other = base.__new__(kind)
    copies[id(value)] = other
    if base is list:
        base.extend(other, [rebuilt(item, change, copies) for item in base.__iter__(value)])
    elif base in _MAPPINGS:
        if base is defaultdict:
            base.__init__(other, value.default_factory)
        for key, item in base.items(value):
            base.__setitem__(other, key, rebuilt(item, change, copies))
    if (attributes := _attributes(value)) is value:  # a dict whose items are its attributes
        object.__setattr__(other, "__dict__", other)
    elif attributes:
        _attributes(other).update(rebuilt(attributes, change, copies))
    return other
