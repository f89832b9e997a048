"""What Python code reads, found by watching it run.

Each line of the user's code that runs gives the globals, closure variables and attributes that it
names. That is enough to find all the state that it can have seen: see `guards.py`.
"""

from __future__ import annotations

import sys
import sysconfig
import threading
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from inspect import getargvalues
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from nove.autograd.engine import Pass
from nove.autograd.node import Leaf
from nove.autograd.primitive import Primitive
from nove.autograd.subgraph import is_recorded_since
from nove.autograd.tensor import Tensor, history_of
from nove.backend.devices import array_libraries
from nove.compiler.bytecode import ATTRIBUTE, GLOBAL, MODULE, caught_offsets, uses_by_line
from nove.optim.optimizer import Optimizer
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
_USES_GRADIENTS = frozenset(["Tensor.grad", "backward", "grad", "set_grad"])
_SHOWS = {
    "LRScheduler.state_dict": "last_epoch",
    "Optimizer.__getstate__": "param_groups",
    "Optimizer.__repr__": "param_groups",
    "Optimizer.state_dict": "param_groups",
}
"""The methods that give away an attribute which is guarded only if a line names it."""

_PLUMBING = {
    "_collections_abc", "_weakrefset", "abc", "collections", "contextlib", "copyreg", "enum",
    "functools", "inspect", "numbers", "numpy", "operator", "re", "threading", "types", "typing",
    "warnings", "weakref",
}  # fmt: skip
"""Libraries that keep no state that matters. What they call back is watched like any other code."""

_UNFOLLOWED = {
    import_module.__code__: "it calls import_module",
    suppress.__enter__.__code__: "it suppresses errors, which a replay could not do",
    threading.Thread.start.__code__: "it starts a thread",
    Tensor.data_ptr.__code__: "it reads a tensor's address",
    Tensor.storage_offset.__code__: "it reads a tensor's address",
}
"""The functions that the user's own code cannot call in a trace."""

_PRIMITIVE, _BACKWARD = Primitive.__call__.__code__, Pass.visit.__code__
_HOOK, _RETAIN = Tensor.register_hook.__code__, Tensor.retain_grad.__code__
_ALWAYS_CHECKED = frozenset([*_UNFOLLOWED, _PRIMITIVE, _BACKWARD, _HOOK, _RETAIN])
_LIBRARIES = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen"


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


def obstacle_of(error: Exception) -> Obstacle:
    """Any error within the compiler is an obstacle, since the call can still run eagerly."""
    if isinstance(error, Untraceable):
        return error.obstacle
    return Obstacle(f"nove could not follow it: {error!r:.200}", "")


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
    return f"{module}.".startswith(("namedtuple_", *(f"{x}." for x in array_libraries())))


def is_own(file: str, module: object) -> bool:
    """Whether code is the user's own: not nove's, the standard library's or a package's."""
    return not (file.startswith(_LIBRARIES) or is_trusted(str(module)))


def _is_own(frame: FrameType | None) -> bool:
    return frame is not None and is_own(frame.f_code.co_filename, frame.f_globals.get("__name__"))


def user_line(frame: FrameType | None = None) -> str:
    """The innermost line under way that is neither nove's nor the standard library's."""
    frame = frame or sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        is_standard = file.startswith((*_LIBRARIES, "<")) and not file.startswith(_LIBRARIES[1])
        name = str(frame.f_globals.get("__name__"))
        if not is_trusted(name) and not (is_standard and name != "__main__"):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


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
            if level := len(name) - len(name.lstrip(".")):
                package = str(space.get("__package__")).rsplit(".", level - 1)[0]
                name = f"{package}.{name[level:]}".rstrip(".")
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
    """Within a `with` block, it takes the place of any debugger, and notes what is read.

    `start` is the graph's clock when the call begins.
    """

    def __init__(self, start: int) -> None:
        self.reads = Reads()
        self.own_reads = Reads()
        """Those outside the standard library and installed packages."""
        self.obstacle: Obstacle | None = None
        self.schedules: list[LRScheduler] = []
        """Those whose `step()` was called. That is left to Python, after a replay."""
        self._start = start
        self._ours: set[CodeType] = set()
        self._lines: set[tuple[CodeType, int, int]] = set()
        self._catching: set[FrameType] = set()  # the user's calls under way that have an `except`
        self._hidden = False

    def __enter__(self) -> Self:
        self._outer = sys.gettrace()
        sys.settrace(self._called)
        return self

    def __exit__(self, *exception: object) -> None:
        found = sys.gettrace()
        sys.settrace(self._outer)
        if found != self._called:  # Python drops a trace function in which Ctrl-C is raised
            self._stop("its lines could not all be watched", sys._getframe())

    def _stop(self, why: str, frame: FrameType) -> None:
        self.obstacle = self.obstacle or Obstacle(why, user_line(frame))

    def _called(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if self._hidden and code is _PRIMITIVE:
            self._stop("it runs ops within a schedule's step or an import", frame)
        if self._hidden or code in self._ours:
            return None
        try:
            return self._entered(frame)
        except Exception as error:  # it would be raised in the user's code
            self._stop(obstacle_of(error).why, frame)

    def _entered(self, frame: FrameType) -> Any:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if is_checked := code in _ALWAYS_CHECKED:
            self._check_call(frame)
        if module.partition(".")[0] == "importlib" or self._steps_a_schedule(frame):
            self._hidden, frame.f_trace_lines = True, False
            return self._returned
        if not is_trusted(module):
            if code not in self.reads.codes:
                for reads in self._readers(frame):
                    reads.codes[code] = user_line(frame)
            if caught_offsets(code) and _is_own(frame):
                self._catching.add(frame)
            return self._line(frame, "line", None)
        if is_ours(module):
            self._check(frame, module)
        if code.co_name != "step" and not is_checked:
            self._ours.add(code)
        return None

    def _check_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code is _PRIMITIVE:  # whether it raises may depend on values
            for each in self._catching:
                if each.f_lasti in caught_offsets(each.f_code):
                    self._stop("it runs ops in a `try`, whose `except` a replay would miss", each)
        elif code is _BACKWARD:
            if frame.f_locals["node"].age < self._start:
                self._stop("its backward pass goes into a history from before the call", frame)
        elif code is _HOOK or code is _RETAIN:
            node = history_of(frame.f_locals["self"])
            if not is_recorded_since(node, self._start) and (code, type(node)) != (_RETAIN, Leaf):
                self._stop(f"it calls {code.co_name} of a tensor that it did not compute", frame)
        elif _is_own(frame.f_back):
            self._stop(_UNFOLLOWED[code], frame)

    def _steps_a_schedule(self, frame: FrameType) -> bool:
        if frame.f_code.co_name != "step" or not frame.f_code.co_argcount:
            return False
        names, more, keywords, given = getargvalues(frame)
        owner, *others = map(given.get, names)
        if issubclass(type(owner), Optimizer):
            driven = {id(x) for each in self.schedules for x in each.optimizer.param_groups}
            if driven and driven.intersection(map(id, given[names[0]].param_groups)):
                self._stop("it steps an optimizer after its schedule", frame)
        if not issubclass(type(owner), LRScheduler):
            return False
        if any(x is not None for x in others) or any(given.get(x or "") for x in (more, keywords)):
            self._stop("it steps a schedule with an argument", frame)
        self.schedules.append(given[names[0]])
        return True

    def _returned(self, frame: FrameType, event: str, argument: object) -> Any:
        self._hidden = event != "return"
        if not self._hidden and frame.f_code.co_name == "step" and argument is not None:
            self._stop("it steps a schedule that returns a value", frame)
        return self._returned

    def _check(self, frame: FrameType, module: str) -> None:
        name = frame.f_code.co_qualname
        if not is_traceable(module):
            self._stop(f"it calls {name} of {module}", frame)
        elif name.startswith(_SEEDING):
            self._stop("it makes, seeds or reads a random stream", frame)
        elif name in _SHOWS:
            self.reads.add(ATTRIBUTE, _SHOWS[name], False, {}, user_line(frame))
        self.reads.gradients |= name in _USES_GRADIENTS

    def _line(self, frame: FrameType, event: str, argument: object) -> Any:
        code, namespace = frame.f_code, frame.f_globals
        if event == "return":
            self._catching.discard(frame)
        if event != "line" or (place := (code, frame.f_lineno, id(namespace))) in self._lines:
            return self._line
        self._lines.add(place)
        where = user_line(frame)
        for reads in self._readers(frame):
            for use in uses_by_line(code).get(frame.f_lineno, ()):
                reads.add(*use, namespace, where)
        return self._line

    def _readers(self, frame: FrameType) -> list[Reads]:
        return [self.reads, self.own_reads] if _is_own(frame) else [self.reads]
