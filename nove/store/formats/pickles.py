"""A pickle as inert data: what it asks to have imported and called is only written down.

`objects.py` makes values of that. Nothing here knows any class, or hashes what a file gives.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_INSTRUCTIONS = 20_000_000
"""A tensor takes about 30, and a number in a list one."""
_LONGEST_NAME = 500

_LITERALS = frozenset(
    ["BININT", "BININT1", "BININT2", "INT", "LONG", "LONG1", "BINFLOAT", "FLOAT", "NONE",
     "BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE", "UNICODE", "BINBYTES", "BINBYTES8",
     "SHORT_BINBYTES", "BYTEARRAY8"]
)  # fmt: skip
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class OldString(str):
    """A string of Python 2, which may be text or bytes. Each character stands for a byte."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Call:
    """An object as a pickle describes it. A dict and a set are calls too."""

    name: str
    """The dotted name of the class or function."""
    args: tuple[Any, ...] | None = None
    """None if it is the class or function itself that is meant."""
    state: Any = None
    items: list[Any] = field(default_factory=list)
    """What was appended or added to it."""
    pairs: list[Any] = field(default_factory=list)
    """Keys and values in turn, that were set in it."""


class Parsed(NamedTuple):
    """Literals, lists, tuples and calls, which may be shared, and may contain themselves."""

    root: Any
    instructions: int


def parse(stream: Any, persistent: Callable[[Any], Any]) -> Parsed:
    """Read one pickle with `stream.read` and `stream.readline`.

    `persistent` gives the object for an ID. A malformed pickle raises `ValueError`, `LookupError`,
    `TypeError` or `AttributeError`.
    """
    stack: list[Any] = []
    outer: list[list[Any]] = []  # the stacks below each mark
    memo: dict[int, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream), 1):
        if count > MAX_INSTRUCTIONS:
            raise ValueError(f"its pickle is over the limit of {MAX_INSTRUCTIONS:,} instructions")
        name = opcode.name
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument or 0])
        elif name == "MARK":
            outer.append(stack)
            stack = []
        elif name == "BINPERSID":
            stack[-1] = persistent(stack[-1])
        elif pickletools.markobject in opcode.stack_before:
            marked, stack = stack, outer.pop()
            _use_marked(name, marked, stack)
        else:
            _step(name, argument, stack)
    return Parsed(stack.pop(), count)


def _use_marked(name: str, marked: list[Any], stack: list[Any]) -> None:
    match name:
        case "TUPLE":
            stack.append(tuple(marked))
        case "SETITEMS" if len(marked) % 2 == 0:
            stack[-1].pairs += marked
        case "APPENDS" | "ADDITEMS":
            _items_of(stack[-1]).extend(marked)
        case "FROZENSET":
            stack.append(Call("builtins.frozenset", (), items=marked))
        case "OBJ":
            stack.append(_call(marked[0], tuple(marked[1:])))
        case _ if name != "POP_MARK":
            raise ValueError(f"its pickle has a misplaced {name}")


def _step(name: str, argument: Any, stack: list[Any]) -> None:
    match name:
        case "REDUCE" | "NEWOBJ":
            args = stack.pop()
            stack[-1] = _call(stack[-1], args)
        case "TUPLE1" | "TUPLE2" | "TUPLE3":
            stack.append(tuple([stack.pop() for _ in range(int(name[-1]))][::-1]))
        case "EMPTY_TUPLE":
            stack.append(())
        case "NEWTRUE" | "NEWFALSE":
            stack.append(name == "NEWTRUE")
        case "EMPTY_LIST":
            stack.append([])
        case "EMPTY_DICT":
            stack.append(Call("builtins.dict", ()))
        case "EMPTY_SET":
            stack.append(Call("builtins.set", ()))
        case "SETITEM":
            value, key = stack.pop(), stack.pop()
            stack[-1].pairs += key, value
        case "APPEND":
            value = stack.pop()
            _items_of(stack[-1]).append(value)
        case "BUILD":
            state = stack.pop()
            if not isinstance(stack[-1], Call):
                raise ValueError("its pickle sets the state of a plain value")
            stack[-1].state = state
        case "GLOBAL":
            stack.append(_global(*argument.split(" ", 1)))
        case "STACK_GLOBAL":
            attribute = stack.pop()
            stack[-1] = _global(stack[-1], attribute)
        case "NEWOBJ_EX":
            keywords, args = stack.pop(), stack.pop()
            stack[-1] = _call(stack[-1], args + (keywords,))
        case "BINSTRING" | "SHORT_BINSTRING":
            stack.append(OldString(argument))
        case "LONG4":  # of over 600 digits, which are slow to hash and too many to print
            stack.append(Call("builtins.int", ()))
        case "POP":
            stack.pop()
        case _ if name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle has a misplaced {name}")


def _items_of(node: Any) -> list[Any]:
    return node if isinstance(node, list) else node.items


def _global(module: object, attribute: object) -> Call:
    if not isinstance(module, str) or not isinstance(attribute, str):
        raise ValueError("its pickle names a class by something other than text")
    module = _OLD_MODULES.get(module, module[:_LONGEST_NAME])
    return Call(f"{module}.{attribute[:_LONGEST_NAME]}")


def _call(function: object, args: object) -> Call:
    if not isinstance(function, Call) or not isinstance(args, tuple):
        raise ValueError("its pickle calls a plain value")
    if function.name in ("copyreg._reconstructor", "copyreg.__newobj__", "copyreg.__newobj_ex__"):
        return Call(args[0].name, ())  # these make an instance of their first argument
    return Call(function.name, args)
