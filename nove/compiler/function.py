"""`CompiledFunction`: when to replay a call, when to trace it, and when to leave it to Python."""

from __future__ import annotations

import sys
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from functools import cache, update_wrapper
from operator import is_
from types import MethodType
from typing import Any

from nove.autograd.modes import mode
from nove.autograd.node import clock
from nove.compiler.capture import Capture
from nove.compiler.gradients import enclose
from nove.compiler.guards import Place
from nove.compiler.inputs import Arguments, Inputs, State
from nove.compiler.patterns import Recogniser
from nove.compiler.reads import Obstacle, Reads, is_ours, obstacle_of, user_line
from nove.compiler.replay import has_native_kernels
from nove.compiler.tracing import TracedCall, traced_by
from nove.errors import CompileError

ALL: weakref.WeakSet[CompiledFunction] = weakref.WeakSet()

FREE_TRACES = 12
"""So many calls are traced at first sight. After those, a key must come `PATIENCE` times."""

PATIENCE = 20
MOST_TRACES = 32

_MOST_COUNTED = 1024  # keys that are waiting for a trace
_UNSETTLED = 8  # so many of those show that the traces keep changing
_HOPELESS, _GLANCE = 64, 16  # after so many misses in a row, only one call in so many is looked at
_PROBATION = 6  # calls, within which a backward pass shows whether it wants a graph


def _warn(message: str) -> None:
    """At the line that has called into nove."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and is_ours(frame.f_globals.get("__name__")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


@cache
def _say_that_it_gains_little() -> None:
    _warn("nove.compile gains little without the tuned CPU kernels: pip install 'nove[fast]'.")


class CompiledFunction:
    """A function that replays its traces. A call gives the same bits whether or not it does.

    With `quiet` it never warns, and it may be given more `free_traces`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        fullgraph: bool = False,
        name: str = "",
        quiet: bool = False,
        free_traces: int = FREE_TRACES,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._name = name or getattr(function, "__name__", type(function).__name__)
        self.fullgraph, self._quiet, self._free_traces = fullgraph, quiet, free_traces
        self._lock = threading.Lock()
        self.reset()
        ALL.add(self)

    def reset(self) -> None:
        """Forget all traces."""
        self._reads = Reads()
        self._state: State | None = None
        self._entries: dict[Any, Capture | Obstacle] = {}
        self._waiting: Counter[int] = Counter()
        self._sizes: set[int] = set()  # of the states that have been traced
        self._last_key: Any = None
        self._obstacle: Obstacle | None = None  # of the last call that was traced
        self._unsettled = ""  # what keeps changing
        self._patience = PATIENCE
        self._calls = self._replays = self._traces = self._misses = 0
        self._encloses = True
        self._enclosed: set[Obstacle] = set()  # which a first call, being enclosed, does not show
        self._wants_graph: bool | None = None  # whether a backward pass had create_graph

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = vars(self).get("__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # by a decorator
            return str(name)
        options = self.fullgraph, self._name, self._quiet, self._free_traces
        return CompiledFunction, (self.__wrapped__, *options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if mode.tracer is not None:  # it is part of another compiled function
            return self.__wrapped__(*args, **kwargs)
        if mode.observers or mode.on_write or mode.substitutes:
            # A profile, activation checkpointing, or `functional_call`.
            return self._in_python(args, kwargs, encloses=False)
        self._calls += 1
        if self._misses > _HOPELESS and self._calls % _GLANCE:
            return self._in_python(args, kwargs, self._encloses)
        try:
            inputs = self._inputs(args, kwargs)
            entry = self._entries.get(inputs.key)
            if type(entry) is Capture and not entry.hits:
                self._prepare(inputs.key, entry)
        except Exception as error:
            entry = self._obstacle = obstacle_of(error)
        if entry is None:
            self._misses += 1
            return self._miss(inputs, args, kwargs)
        self._misses = 0
        if isinstance(entry, Obstacle):
            self._complain(entry)
            return self._in_python(args, kwargs, encloses=entry in self._enclosed)
        if (entry.gradients is None or self._may_replay_backward()) and entry.can_replay(inputs):
            self._replays += 1
            entry.last_call = self._calls
            return entry.replay(inputs)
        return self._in_python(args, kwargs, encloses=True)

    def _prepare(self, key: Any, capture: Capture) -> None:
        try:
            capture.prepare()
        except Exception as error:
            self._entries[key] = obstacle_of(error)
            raise

    def _may_replay_backward(self) -> bool:
        return self._calls > _PROBATION if self._wants_graph is None else not self._wants_graph

    def _note_backward(self) -> None:
        self._wants_graph = self._wants_graph or mode.grad

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        reads, state = self._reads, self._state
        arguments = Arguments(self.__wrapped__, args, kwargs, reads)
        objects = arguments.objects
        if not (
            state is not None
            and state.reads is reads
            and len(objects) == len(state.objects)
            and all(map(is_, objects, state.objects))
            and state.snapshot.holds()
        ):
            places = [Place(self._name), *(Place(f"<{type(x).__name__}>") for x in objects[1:])]
            self._state = state = State(objects, places, reads)
            # The same object is quicker to compare than an equal one.
            state.key = next((key[0] for key in [*self._entries] if key[0] == state.key), state.key)
        return Inputs(state, arguments)

    def _in_python(self, args: tuple[Any, ...], kwargs: dict[str, Any], encloses: bool) -> Any:
        start = next(clock)
        with traced_by(Recogniser()):
            result = self.__wrapped__(*args, **kwargs)
        if encloses:
            enclose(result, start, self._note_backward)
        return result

    def _complain(self, obstacle: Obstacle) -> None:
        if self.fullgraph:
            raise CompileError(f"{self._name} cannot be compiled whole, because {obstacle}.")

    def _miss(self, inputs: Inputs, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._calls == 1 and not self._quiet:
            on_gpu = any(x is not None and x.is_cuda for x in inputs.tensors)
            if not (on_gpu or has_native_kernels()):
                _say_that_it_gains_little()
        if self._deserves_trace(inputs) and self._lock.acquire(blocking=False):
            try:
                if inputs.state.reads is self._reads:  # else another thread has just traced
                    return self._trace(inputs, args, kwargs)
            finally:
                self._lock.release()
        return self._in_python(args, kwargs, self._encloses)

    def _deserves_trace(self, inputs: Inputs) -> bool:
        last, self._last_key = self._last_key, inputs.key
        # A state of another size may have a new hook, whose tensors must not be enclosed.
        size = len(inputs.state.snapshot.tokens)
        is_new = size not in self._sizes and len(self._sizes) < MOST_TRACES
        if is_new or self._traces < self._free_traces:
            self._sizes.add(size)
            return True
        if len(self._waiting) >= _MOST_COUNTED:
            self._waiting.clear()
        self._waiting[number := hash(inputs.key)] += 1
        if self._waiting[number] >= self._patience:
            del self._waiting[number]
            return True
        if len(self._waiting) >= _UNSETTLED and not (self._unsettled or self._obstacle):
            self._unsettled = inputs.difference(last)
            self._complain(Obstacle(f"{self._unsettled} keeps changing", user_line()))
            if not self._quiet:
                _warn(
                    f"nove.compile gives up on new traces of {self._name}, because "
                    f"{self._unsettled} keeps changing. Such calls run eagerly. Pass a changing "
                    "number as a tensor, or pad batches to a few sizes."
                )
        return False

    def _trace(self, inputs: Inputs, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a call in Python, watch it, and keep what a later one needs."""
        self._traces += 1
        call = TracedCall(self.__wrapped__, self._name, inputs, args, kwargs)
        if len(call.reads) > len(self._reads):
            self._reads, self._entries = call.reads, {}  # keys now have more in them
        elif entry := call.capture or (call.obstacle if self._traces > 1 else None):
            self._keep(inputs.key, entry)
        self._obstacle = call.obstacle or call.change
        self._encloses = call.may_enclose
        if call.may_enclose and call.obstacle:
            self._enclosed.add(call.obstacle)
        if self._encloses:
            enclose(call.result, call.start, self._note_backward)
        # A first call may set things up, as an optimizer does its state.
        if problem := call.obstacle or (call.change if self._misses > 1 else None):
            self._complain(problem)
        return call.result

    def _keep(self, key: Any, entry: Capture | Obstacle) -> None:
        if isinstance(entry, Capture):
            entry.last_call = self._calls
        if len(self._entries) >= MOST_TRACES:
            oldest = min(
                self._entries, key=lambda each: getattr(self._entries[each], "last_call", 0)
            )
            if getattr(self._entries.pop(oldest), "hits", 0) < self._patience:
                self._patience *= 2  # it did not repay its tracing
        self._entries[key] = entry

    def explain(self) -> str:
        """What has been captured and fused so far, and what has stopped a capture."""
        lines = [f"{self._name}: {self._replays} of {self._calls} calls were replayed."]
        entries = [*self._entries.values()]
        captures = [entry for entry in entries if isinstance(entry, Capture)]
        for number, capture in enumerate(captures, 1):
            lines.append(f"Trace {number}, for {capture.signature}:")
            lines += [f"  {line}" for line in capture.describe()]
        obstacles = [
            *(x for x in entries if isinstance(x, Obstacle)),
            *filter(None, [self._obstacle]),
        ]
        lines += [f"It runs eagerly, because {obstacle}." for obstacle in dict.fromkeys(obstacles)]
        if self._wants_graph:
            lines.append("With gradients it runs eagerly, because they are differentiated again.")
        if self._unsettled:
            lines.append(f"New calls run eagerly, because {self._unsettled} keeps changing.")
        if len(lines) == 1:
            lines.append("The first call finds what it reads, and the second is traced.")
        return "\n".join(lines)
