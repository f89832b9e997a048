"""`Capture`: one traced call, as something that can be done again with other tensors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from nove.autograd.graph import Saved, edge_to
from nove.autograd.node import Leaf
from nove.autograd.subgraph import attach, is_recorded_since, spent
from nove.autograd.tensor import (
    Tensor,
    array_of,
    begin_write,
    grad_of,
    history_of,
    set_grad,
    storage_of,
    wrap,
)
from nove.backend.lock import updating
from nove.compiler.gradients import Gradients
from nove.compiler.guards import Snapshot
from nove.compiler.inputs import Inputs
from nove.compiler.outputs import Slot, contents_of, rebuilt
from nove.compiler.reads import Untraceable
from nove.compiler.replay import Program, counted
from nove.compiler.trace import Trace, Value, values_in

_UNLOCKED = nullcontext()
_UNREACHED = "it makes from a NumPy array, or that guards cannot reach"


class Before(NamedTuple):
    """What a tensor was when a call began."""

    array: Any
    history: Any
    grad: Tensor | None
    version: int

    @classmethod
    def of(cls, tensor: Tensor | None) -> Before | None:
        """What it is now."""
        if tensor is None:
            return None
        return cls(
            array_of(tensor), history_of(tensor), grad_of(tensor), storage_of(tensor).version
        )


class Run(NamedTuple):
    """A call that has been traced."""

    inputs: Inputs
    before: list[Before | None]
    trace: Trace
    result: Any
    start: int
    """The graph's clock when it began."""
    old: Snapshot
    watching: Callable[[], AbstractContextManager[None]]
    """A block that goes on with the trace."""


class Capture:
    """A trace, with all else that its call did: to gradients, to schedules and to the graph.

    Tensors are numbered: first the call's inputs, and then those that it made. It raises
    `Untraceable` if the call cannot be repeated.
    """

    def __init__(self, run: Run) -> None:
        inputs, trace = run.inputs, run.trace
        self.hits = self.last_call = 0
        self._program: Any = None
        given = inputs.tensors[len(inputs.state.forms.tensors) : inputs.count]
        forms = (f"{array_of(x).dtype}{list(x.shape)}" for x in given)
        self.signature = ", ".join(dict.fromkeys(forms)) or "no tensors"
        self._steps, self._recognised = trace.steps.copy(), trace.recognised
        self._numbers = {id(x): at for at, x in reversed([*enumerate(inputs.tensors)])}
        self._count, self._made = len(inputs.tensors), list[Tensor]()
        self._note_changes(run)
        self._note_result(run)
        self._outputs = [trace.value_of(array_of(tensor)) for tensor in self._made]
        self._note_histories(run)
        self._note_sources(run)
        self._note_writes(run)
        self._note_holders(run)
        del self._numbers, self._made

    def _number(self, tensor: Tensor) -> int:
        if id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = self._count + len(self._made)
            self._made.append(tensor)
        return self._numbers[id(tensor)]

    def _note_changes(self, run: Run) -> None:
        self._flags: list[tuple[int, bool]] = []
        self._grads: list[tuple[int, int | None]] = []
        for at, (tensor, old) in enumerate(zip(run.inputs.tensors, run.before, strict=True)):
            if old is None:
                continue
            history, grad, place = history_of(tensor), grad_of(tensor), run.inputs.place(at)
            if array_of(tensor) is not old.array:
                raise Untraceable(*place.obstacle("it gives {} other memory"))
            if history is not old.history:
                if {type(history), type(old.history)} != {Leaf, type(None)}:
                    raise Untraceable(*place.obstacle("it changes the history of {}"))
                self._flags.append((at, history is not None))
            if grad is not old.grad:
                if grad is not None and grad.requires_grad:
                    raise Untraceable(*place.obstacle("it gives {} a gradient that has a history"))
                self._grads.append((at, None if grad is None else self._number(grad)))

    def _note_result(self, run: Run) -> None:
        _, containers, others = contents_of(run.result)
        for other in others:
            raise Untraceable(f"it returns a {type(other).__name__}, which a replay could not make")
        for container in containers:
            if run.old.has(container):
                raise Untraceable(f"it returns a {type(container).__name__} that it did not make")
        self._template = rebuilt(run.result, lambda tensor: Slot(self._number(tensor)), {})
        if any(type(x) is not Tensor or vars(x) for x in self._made):
            raise Untraceable("it returns a tensor of a subclass, or with attributes")
        if any(grad_of(x) is not None for x in self._made):
            raise Untraceable("it returns a new tensor that has a gradient")

    def _note_histories(self, run: Run) -> None:
        tracked = [at for at, x in enumerate(self._made) if history_of(x) is not None]
        if not all(is_recorded_since(history_of(self._made[at]), run.start) for at in tracked):
            raise Untraceable("it returns a new leaf that requires a gradient")
        is_spent = spent([self._made[at] for at in tracked], run.start)
        self._spent = [at for at, flag in zip(tracked, is_spent, strict=True) if flag]
        self._tracked = [at for at in tracked if at not in self._spent]
        self.gradients: Gradients | None = None
        if not self._tracked:
            return
        roots = [value.root for value in self._outputs]
        for root in (roots[at] for at in self._tracked):
            if roots.count(root) > 1 or root in run.trace.inputs:
                raise Untraceable(
                    "it returns a view of an argument or of another result, with a history"
                )
        outputs = [self._made[at] for at in self._tracked]
        with run.watching():
            self.gradients = Gradients(outputs, run.inputs.tensors, run.trace, run.start)

    def _note_sources(self, run: Run) -> None:
        """Find the tensor for each of the trace's inputs, and what shares each output's storage."""
        numbers = {id(old.array): at for at, old in reversed([*enumerate(run.before)]) if old}
        self._sources: dict[Value, int] = {}
        for value, array in run.trace.inputs.items():
            if id(array) in numbers:
                self._sources[value] = numbers[id(array)]
            elif self.gradients is None or value not in self.gradients.seeds:
                where = run.trace.lines[value]
                why = f"it uses a tensor of shape {value.shape} that {_UNREACHED}"
                raise Untraceable(why, where)
        holders = self._sources.copy()
        self._sharing: list[int | None] = []
        for at, value in enumerate(self._outputs, self._count):
            self._sharing.append(
                None if holders.setdefault(value.root, at) == at else holders[value.root]
            )
        self._saved = [] if self.gradients is None else self.gradients.saved
        self._exposed = [(at, holders[x]) for at, x in enumerate(self._saved) if x in holders]

    def _note_writes(self, run: Run) -> None:
        roots = {root for step in self._steps for root in step.written() if root in self._sources}
        arrays = {id(run.trace.inputs[root]) for root in roots}
        self._written = [at for at, old in enumerate(run.before) if old and id(old.array) in arrays]
        versions = [old and old.version for old in run.before]
        self._through_data = {
            at for at in self._written if storage_of(run.inputs.tensors[at]).version == versions[at]
        }
        for at in run.inputs.overlapping().intersection(self._written):
            raise Untraceable(
                *run.inputs.place(at).obstacle("it writes to {}, which shares memory with another")
            )
        self._assumptions: list[tuple[Any, list[int]]] = []
        for step in self._steps:
            numbers = [self._sources.get(x, -1) for x in values_in(step.arguments)]
            if step.primitive.assumes is not None and -1 not in numbers:
                self._assumptions.append((step.primitive.assumes, numbers))

    def _note_holders(self, run: Run) -> None:
        numbers = {id(holder): at for at, holder in enumerate(run.inputs.state.snapshot.holders)}
        holders = [
            *(setting.group for setting in run.trace.settings.values()),
            *run.trace.schedules,
        ]
        if not numbers.keys() >= set(map(id, holders)):
            raise Untraceable("it steps an optimizer or a schedule that it has made itself")
        self._schedules = [numbers[id(schedule)] for schedule in run.trace.schedules]
        self._settings = {
            value: (numbers[id(group)], key, index)
            for value, (group, key, index) in run.trace.settings.items()
        }

    def prepare(self) -> None:
        """Make its program, if it has none. That is put off, as some forms come only once."""
        if self._program is not None:
            return
        fresh, settings = {value.root for value in self._outputs}, self._settings
        program = Program(self._steps, [*self._outputs, *self._saved], fresh)
        self._fed = [self._sources[root] for root in program.inputs if root not in settings]
        self._options = [(at, *settings[x]) for at, x in enumerate(program.inputs) if x in settings]
        needed = {*self._fed, *self._sharing, *(at for _, at in self._grads + self._exposed)}
        rebuilt(self._template, lambda slot: needed.add(slot.number), {})
        needed.update(() if self.gradients is None else self.gradients.sources)
        half = self._count // 2
        self._stale = [at + half for at, _ in self._grads if at < half and at + half not in needed]
        self._program = program

    def can_replay(self, inputs: Inputs) -> bool:
        """Whether what the trace assumed of some values holds."""
        get = inputs.tensors.__getitem__
        return all(holds(map(array_of, map(get, numbers))) for holds, numbers in self._assumptions)

    def replay(self, inputs: Inputs) -> Any:
        """After `prepare`: do what the function would, and give its result. It uses `inputs` up."""
        self.hits += 1
        tensors, holders = inputs.tensors, inputs.state.snapshot.holders
        arrays = [*map(array_of, map(tensors.__getitem__, self._fed))]
        for at, number, key, item in self._options:
            value = holders[number][key]
            arrays.insert(at, np.array(float(value if item is None else value[item])))
        for at, required in self._flags:
            tensors[at].requires_grad_(required)
        written = [*map(tensors.__getitem__, self._written)]
        with updating(written) if written else _UNLOCKED:
            begin_write(self._as_written(tensors) if self._through_data else written)
            self._drop_gradients(tensors)
            found = self._program(arrays)
        for array, other in zip(found, self._sharing, strict=False):
            tensors.append(wrap(array, None if other is None else storage_of(tensors[other])))
        for at, grad in self._grads:
            set_grad(tensors[at], None if grad is None else tensors[grad])
        if self._spent or self._tracked:
            self._attach(tensors, found[len(self._outputs) :])
        for number in self._schedules:
            holders[number].step()
        return rebuilt(self._template, lambda slot: tensors[slot.number], {})

    def _as_written(self, tensors: list[Tensor]) -> list[Tensor]:
        """A write through `data` is not for a backward pass to notice."""
        quiet = self._through_data
        return [tensors[at].data if at in quiet else tensors[at] for at in self._written]

    def _drop_gradients(self, tensors: list[Any]) -> None:
        """Those that will be replaced unread, so that the new ones can take their memory."""
        for at in self._stale:
            set_grad(tensors[at - self._count // 2], None)
            tensors[at] = None

    def _attach(self, tensors: list[Tensor], saved: list[Any]) -> None:
        made = tensors[self._count :]
        if self._spent:
            attach([made[at] for at in self._spent], [], lambda *_: (), None)
        if (gradients := self.gradients) is not None:
            for at, number in self._exposed:
                # A parameter is not copied before a step, for each graph that is still about.
                copies = type(history_of(tensors[number])) is not Leaf
                saved[at] = Saved(wrap(saved[at], storage_of(tensors[number])), None, copies)
            edges: Any = [edge_to(tensors[number]) for number in gradients.sources]
            outputs = [made[at] for at in self._tracked]
            attach(outputs, edges, gradients, saved, gradients.inner, gradients.frees)

    def describe(self) -> list[str]:
        """Lines that say what was captured and fused."""
        self.prepare()
        lines: list[str] = self._program.describe()
        if self._recognised:
            lines.append(f"recognised: {counted(self._recognised)}")
        if self.gradients is not None:
            lines += ["its backward pass:", *(f"  {x}" for x in self.gradients.describe())]
        return lines
