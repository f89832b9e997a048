"""Running one call in Python under watch, and deciding whether it can be replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nove.autograd.modes import mode
from nove.autograd.node import clock
from nove.autograd.primitive import Tracer
from nove.autograd.subgraph import is_recorded_since
from nove.autograd.tensor import history_of
from nove.backend.recorder import tuned_at_any_size
from nove.compiler.capture import Before, Capture, Run
from nove.compiler.guards import Place, Snapshot
from nove.compiler.inputs import Inputs, switches
from nove.compiler.reads import Obstacle, Watcher, obstacle_of
from nove.compiler.trace import Trace


@contextmanager
def traced_by(tracer: Tracer) -> Iterator[None]:
    """A block whose primitives go through `tracer`, and run on the kernels that a replay uses."""
    mode.tracer = tracer
    try:
        with tuned_at_any_size():
            yield
    finally:
        mode.tracer = None


class TracedCall:
    """One call, which runs at once. Then it has a `result`, and at most one of three verdicts.

    It has none if it has read more than the guards knew of, so that its key was incomplete.
    """

    capture: Capture | None = None
    obstacle: Obstacle | None = None
    """Why no call with this key can be replayed."""
    change: Obstacle | None = None
    """What it has changed in Python's state, which a later call may not."""
    may_enclose = False
    """Whether all that it did is known, and only its result has tensors with a new history."""

    def __init__(
        self, function: Callable[..., Any], name: str, inputs: Inputs, args: Any, kwargs: Any
    ) -> None:
        self.reads = inputs.state.reads
        """All that the function has read, in this call and before."""
        self._roots = [(function, Place(name)), ((args, kwargs), Place("its arguments"))]
        self._switches, self.start = switches(), next(clock)
        self._watcher = Watcher(self.start)
        self._trace = Trace(self._watcher.schedules)
        with self._noting_errors():
            self._old, before = Snapshot(self._roots, self.reads), [*map(Before.of, inputs.tensors)]
        with self._watching():
            self.result = function(*args, **kwargs)
        with self._noting_errors():
            if self.obstacle is None and self._is_clean():
                parts = self._trace, self.result, self.start, self._old, self._watching
                capture = Capture(Run(inputs, before, *parts))
                # Tracing the backward pass may have run more of the user's code.
                self.capture = capture if capture.gradients is None or self._is_clean() else None

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.obstacle = obstacle_of(error)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with traced_by(self._trace), self._watcher:
            yield

    def _is_clean(self) -> bool:
        trace, watcher, known = self._trace, self._watcher, len(self.reads)
        used = Snapshot(self._roots, watcher.reads, whole=False)
        for group, key, _ in trace.settings.values():
            if id(group) in used.optimizers:
                watcher.reads.settings.add((used.optimizers[id(group)], key))
        watcher.own_reads.settings = watcher.reads.settings
        found = watcher.obstacle, trace.obstacle, used.obstacle, used.overflow, self._old.overflow
        self.obstacle = next(filter(None, [*found, used.unreached_closure()]), None)
        groups = (group for each in watcher.schedules for group in each.optimizer.param_groups)
        if self.obstacle is None and any(map(used.has, groups)):
            self.obstacle = Obstacle("it steps a schedule, and reads the optimizer's groups", "")
        if self.obstacle is None:
            self.reads, histories = self.reads | watcher.reads, map(history_of, used.tensors)
            self.may_enclose = not any(is_recorded_since(x, self.start) for x in histories)
        else:  # running eagerly needs no complete key, and a logger can reach the whole process
            self.reads = self.reads | watcher.own_reads
        if self.obstacle is not None or len(self.reads) > known:
            return False
        place = self._old.changed()
        self.change = place and place.obstacle("it changes {}")
        for name, value in switches().items():
            if value != self._switches[name]:
                self.change = Obstacle(f"it changes {name}", "")
        return self.change is None
