"""What the lines of a Python function name, and which of them have an `except` behind them."""

from __future__ import annotations

import dis
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

GLOBAL, MODULE, VARIABLE, ATTRIBUTE, METHOD, TEXT, ANY_ATTRIBUTE = range(7)
"""How a line uses a name. A method is an attribute that is only called."""

_ANY_ATTRIBUTE = {
    "__dict__", "__getattribute__", "__getstate__", "__reduce_ex__", "attrgetter", "delattr", "dir",
    "getattr", "getmembers", "hasattr", "methodcaller", "setattr", "vars",
}  # fmt: skip

_OPERAND = r"LOAD_(?:FAST|DEREF|GLOBAL|NAME|CONST)\S* (?:LOAD_ATTR\S* )*"
_FIXED_NAME = re.compile(rf"{_OPERAND}LOAD_CONST:(\w+) (?:(?:PRE)?CALL:2|{_OPERAND}(?:PRE)?CALL:3)")
"""The arguments of a call such as `getattr(x.y, "name", default)`."""

_EXCEPT = re.compile(r"PUSH_EXC_INFO (?:POP_TOP|(?:LOAD_\w+ |BUILD_TUPLE )+CHECK_\w+_MATCH)")
"""How an `except` begins, and no `finally` or `with` does."""


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _fixed_name(rest: list[dis.Instruction]) -> str | None:
    match = _FIXED_NAME.match(" ".join(f"{each.opname}:{each.argval}" for each in rest))
    return match[1] if match and match[1] not in _ANY_ATTRIBUTE else None


def _uses(instructions: list[dis.Instruction], at: int) -> Iterator[tuple[int, str]]:
    instruction = instructions[at]
    word, name = instruction.opname, instruction.argval
    if word == "MATCH_CLASS":
        yield ANY_ATTRIBUTE, ""
    if not isinstance(name, str):
        return
    if word == "IMPORT_NAME":
        yield MODULE, "." * instructions[at - 2].argval + name
    elif word.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
        yield GLOBAL, name
    elif word.endswith("_DEREF"):
        yield VARIABLE, name
    elif word == "LOAD_CONST":
        yield TEXT, name
        return
    elif word.endswith(("_ATTR", "_METHOD", "IMPORT_FROM")):
        flagged = word == "LOAD_ATTR" and sys.version_info >= (3, 12) and (instruction.arg or 0) & 1
        yield METHOD if flagged or word == "LOAD_METHOD" else ATTRIBUTE, name
    else:
        return
    if name in ("getattr", "hasattr") and (fixed := _fixed_name(instructions[at + 1 : at + 16])):
        yield ATTRIBUTE, fixed
    elif name in _ANY_ATTRIBUTE and not word.endswith("_DEREF"):
        yield ANY_ATTRIBUTE, ""


@lru_cache(maxsize=4096)
def uses_by_line(code: CodeType) -> dict[int | None, list[tuple[int, str, bool]]]:
    """Each use of a name, with whether it assigns to it."""
    instructions, line = _instructions(code), None
    found: dict[int | None, list[tuple[int, str, bool]]] = defaultdict(list)
    for at, instruction in enumerate(instructions):
        line = (instruction.positions and instruction.positions.lineno) or line
        stores = instruction.opname.startswith(("STORE", "DELETE"))
        found[line] += [(kind, name, stores) for kind, name in _uses(instructions, at)]
    return dict(found)


@lru_cache(maxsize=4096)
def caught_offsets(code: CodeType) -> frozenset[int]:
    """The offsets in its bytecode from which an exception would come to an `except`."""
    instructions = _instructions(code)
    table: Any = dis.Bytecode(code)
    handlers = {at: x.target for x in table.exception_entries for at in range(x.start, x.end, 2)}

    def catches(target: int) -> bool:
        words = " ".join(each.opname for each in instructions if each.offset >= target)
        return bool(_EXCEPT.match(words)) or (target in handlers and catches(handlers[target]))

    catching = set(filter(catches, set(handlers.values())))
    return frozenset(at for at, target in handlers.items() if target in catching)
