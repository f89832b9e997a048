"""What Python code reads, found by watching it run.

Each line of the user's code that runs gives the globals, closure variables and attributes that it
names. That is enough to find all the state that it can have seen: see `guards.py`.
"""

from __future__ import annotations

import dis
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from nove.backend.devices import array_libraries
from nove.optim.schedule import LRScheduler

_TRACEABLE = (
    "nove.autograd", "nove.backend", "nove.compat", "nove.compiler", "nove.distributions",
    "nove.errors", "nove.func", "nove.kernels", "nove.models", "nove.nn", "nove.ops", "nove.optim",
    "nove.pickled", "nove.store.paramstore", "nove.store.patterns", "nove.store.tree",
    "nove.text.decode.eval_mode", "nove.text.decode.step", "nove.text.half_precision",
    "nove.linalg", "nove.special", "nove.fft", "nove.vision.models", "nove.vision.ops", "nove_cuda",
)  # fmt: skip
"""The parts of nove that do nothing but call primitives and change objects that guards can see."""

_SEEDING = ("Generator.", "Stream.key", "Stream.branch", "stream_of", "initial_seed")
_USES_GRADIENTS = frozenset(["backward", "grad", "set_grad"])
_PLUMBING = {
    "_collections_abc", "_weakrefset", "abc", "collections", "contextlib", "copyreg", "enum",
    "functools", "inspect", "numbers", "numpy", "operator", "re", "threading", "types", "typing",
    "warnings", "weakref",
}  # fmt: skip
"""Libraries that keep no state that matters. What they call back is watched like any other code."""

_ANY_ATTRIBUTE = {
    "__dict__", "__getattribute__", "__getstate__", "__reduce_ex__", "attrgetter", "delattr", "dir",
    "getattr", "getmembers", "hasattr", "methodcaller", "setattr", "vars",
}  # fmt: skip
_STANDARD_LIBRARY = sysconfig.get_path("stdlib"), "<"
_PACKAGES = sysconfig.get_path("purelib")

GLOBAL, MODULE, VARIABLE, ATTRIBUTE, METHOD, TEXT, ANY_ATTRIBUTE = range(7)
"""How a line uses a name. A method is an attribute that is only called."""


class Obstacle(NamedTuple):
    """Why a call cannot be replayed, and the user's line that is the cause."""

    why: str
    where: str

    def __str__(self) -> str:
        return f"{self.why} ({self.where})" if self.where else self.why


class Untraceable(Exception):
    """Raised within the compiler when it meets an obstacle."""

    def __init__(self, why: str, where: str = "") -> None:
        self.obstacle = Obstacle(why, where)


def is_ours(module: object) -> bool:
    """Whether this is the name of one of nove's modules."""
    return str(module).partition(".")[0] in ("nove", "nove_cuda")


def is_traceable(module: str) -> bool:
    """Whether a trace has all that the code in this module of nove does."""
    return module == "nove" or module.startswith(_TRACEABLE)


@lru_cache(maxsize=1024)
def is_trusted(module: str) -> bool:
    """Whether a module's own globals need no guard."""
    if module.startswith(("numpy.random", "numpy.lib._npyio")):
        return False
    if is_ours(module) or module.partition(".")[0] in _PLUMBING:
        return True
    return module.startswith(("namedtuple_", *array_libraries()))


def user_line(frame: FrameType | None = None) -> str:
    """The innermost line under way that is neither nove's nor the standard library's."""
    frame = frame or sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        is_standard = file.startswith(_STANDARD_LIBRARY) and not file.startswith(_PACKAGES)
        name = str(frame.f_globals.get("__name__"))
        if not is_trusted(name) and not (is_standard and name != "__main__"):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def _has_fixed_name(rest: list[dis.Instruction]) -> bool:
    """Whether these are the arguments of a call such as `getattr(x.y, "name", None)`."""
    words = [each.opname for each in rest]
    at = 1
    while words[at : at + 1] == ["LOAD_ATTR"]:
        at += 1
    constants = 0
    while words[at + constants : at + constants + 1] == ["LOAD_CONST"]:
        constants += 1
    return bool(constants) and words[at + constants] in ("PRECALL", "CALL")


def _uses(instructions: list[dis.Instruction], at: int) -> Iterator[tuple[int, str]]:
    instruction = instructions[at]
    word, name = instruction.opname, instruction.argval
    if word == "MATCH_CLASS":
        yield ANY_ATTRIBUTE, ""
    if not isinstance(name, str):
        return
    if word == "IMPORT_NAME":
        yield MODULE, name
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
    if name in ("getattr", "hasattr") and _has_fixed_name(rest := instructions[at + 1 : at + 12]):
        yield ATTRIBUTE, next(each.argval for each in rest if each.opname == "LOAD_CONST")
    elif name in _ANY_ATTRIBUTE and not word.endswith("_DEREF"):
        yield ANY_ATTRIBUTE, ""


@lru_cache(maxsize=4096)
def _uses_by_line(code: CodeType) -> dict[int | None, list[tuple[int, str, bool]]]:
    """Each use of a name, with whether it assigns to it."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found: dict[int | None, list[tuple[int, str, bool]]] = defaultdict(list)
    line = None
    for at, instruction in enumerate(instructions):
        line = (instruction.positions and instruction.positions.lineno) or line
        stores = instruction.opname.startswith(("STORE", "DELETE"))
        found[line] += [(kind, name, stores) for kind, name in _uses(instructions, at)]
    return dict(found)


class Reads:
    """The names that the user's code has used, each with a line that uses it."""

    def __init__(self) -> None:
        self.names: dict[tuple[int, str], str] = {}
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        """By the identity of a namespace and a name in it: that namespace, and the line."""
        self.codes: dict[CodeType, str] = {}
        """The user's functions that have run."""
        self.settings: set[tuple[type, str]] = set()
        """The options that each class of optimizer takes as inputs of a trace."""
        self.gradients = False
        """Whether `grad` has been read or set, as a backward pass does."""

    def add(self, kind: int, name: str, stores: bool, space: dict[str, Any], where: str) -> None:
        """Note a name, in code with these globals. A line that assigns to it is the one to show."""
        if kind == MODULE:
            for each in name, name.partition(".")[0]:
                self.globals.setdefault((id(sys.modules), each), (sys.modules, where))
        elif kind == GLOBAL:
            if stores or (id(space), name) not in self.globals:
                self.globals[id(space), name] = space, where
        elif stores or (kind, name) not in self.names:
            self.names[kind, name] = where

    def __len__(self) -> int:
        named = len(self.names) + len(self.globals) + len(self.codes)
        return named + len(self.settings) + self.gradients

    def __or__(self, other: Reads) -> Reads:
        both = Reads()
        vars(both).update({name: own | vars(other)[name] for name, own in vars(self).items()})
        return both


class Watcher:
    """Within a `with` block, it takes the place of any debugger, and notes what is read."""

    def __init__(self) -> None:
        self.reads = Reads()
        self.own_reads = Reads()
        """Those outside the standard library and installed packages."""
        self.obstacle: Obstacle | None = None
        self.differentiates = False
        """Whether a backward pass has run."""
        self.schedules: list[LRScheduler] = []
        """Those whose `step()` was called. That is left to Python, after a replay."""
        self._ours: set[CodeType] = set()
        self._lines: set[tuple[CodeType, int, int]] = set()
        self._hidden = False

    def __enter__(self) -> Self:
        self._outer = sys.gettrace()
        sys.settrace(self._called)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._outer)

    def _stop(self, why: str, frame: FrameType) -> None:
        self.obstacle = self.obstacle or Obstacle(why, user_line(frame))

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if self._hidden or code in self._ours:
            return None
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("importlib") or self._steps_a_schedule(frame):
            self._hidden, frame.f_trace_lines = True, False
            return self._returned
        if not is_trusted(module):
            if code not in self.reads.codes:
                for reads in self._readers(code):
                    reads.codes[code] = user_line(frame)
            return self._line(frame, "line", None)
        if is_ours(module):
            self._check(frame, module)
        if code.co_name != "step":
            self._ours.add(code)
        return None

    def _steps_a_schedule(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_name != "step" or not code.co_argcount:
            return False
        owner, *others = (frame.f_locals[name] for name in code.co_varnames[: code.co_argcount])
        if not isinstance(owner, LRScheduler) or any(other is not None for other in others):
            return False
        self.schedules.append(owner)
        return True

    def _returned(self, frame: FrameType, event: str, argument: object) -> Any:
        self._hidden = event != "return"
        return self._returned

    def _check(self, frame: FrameType, module: str) -> None:
        name = frame.f_code.co_qualname
        if not is_traceable(module):
            self._stop(f"it calls {name} of {module}", frame)
        elif name.startswith(_SEEDING):
            self._stop("it makes, seeds or reads a random stream", frame)
        self.reads.gradients |= frame.f_code.co_name in _USES_GRADIENTS
        self.differentiates |= module == "nove.autograd.engine" and name in _USES_GRADIENTS

    def _line(self, frame: FrameType, event: str, argument: object) -> Any:
        code, namespace = frame.f_code, frame.f_globals
        if event != "line" or (place := (code, frame.f_lineno, id(namespace))) in self._lines:
            return self._line
        self._lines.add(place)
        where = user_line(frame)
        for reads in self._readers(code):
            for use in _uses_by_line(code).get(frame.f_lineno, ()):
                reads.add(*use, namespace, where)
        return self._line

    def _readers(self, code: CodeType) -> list[Reads]:
        is_library = code.co_filename.startswith((_STANDARD_LIBRARY[0], _PACKAGES))
        return [self.reads] if is_library else [self.reads, self.own_reads]
