"""`Program`: a trace's steps, optimised and laid out in memory, to run on other inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib import import_module
from itertools import accumulate, groupby, starmap
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from nove.backend.devices import CPU, backend_on
from nove.backend.dtypes import Array
from nove.backend.recorder import tuned_at_any_size
from nove.backend.table import tuned_enabled
from nove.compiler import simplify
from nove.compiler.fuse import fused
from nove.compiler.schedule import (
    Buffer,
    Call,
    Launch,
    Nest,
    Operation,
    Places,
    Region,
    last_uses,
    plan_memory,
)
from nove.compiler.trace import Step, Value, values_in, with_values
from nove.cpu.jit.memory import allocator

Memory: TypeAlias = list[Any]
"""The arrays of one run, by slot. The first is the arena."""

_BYTE = np.dtype(np.uint8)


def has_native_kernels() -> bool:
    """Whether the CPU's tuned kernels are installed and allowed."""
    return tuned_enabled() and backend_on(CPU).tuned_package() is not None


def _uses_gpu(steps: Sequence[Step]) -> bool:
    values = (x for step in steps for x in (*values_in(step.arguments), *step.made()))
    return tuned_enabled() and any(x.backend.name == "cuda" for x in values)


def _is_on_gpu(operation: Operation) -> bool:
    return type(operation) is Nest and operation.regions[0].buffer.on_gpu


def _in_python(step: Step, places: Places) -> Call:
    places.update({value: (Buffer(), 0) for value in step.made()})
    reads, writes = (
        {places[root][0] for root in roots} for roots in (step.read(), step.made() + step.written())
    )
    return Call(step, reads, writes)


def _placed(kind: Any, argument: Any) -> Any:
    if type(argument) is Region:
        buffer, offset, shape, strides, _ = argument
        return kind(buffer.slot, buffer.offset + offset, shape, strides)
    return tuple(_placed(kind, x) for x in argument) if type(argument) is tuple else argument


class Program:
    """Gives the arrays of `outputs` from those of its `inputs`, and writes as the steps do.

    Outputs whose roots are in `fresh` have new memory at each run. The others must not be changed.
    """

    def __init__(
        self, steps: Sequence[Step], outputs: Sequence[Value], fresh: Collection[Value]
    ) -> None:
        self.traced = len(steps)
        with tuned_at_any_size():
            steps = simplify.without_dead(steps, outputs)
            steps, outputs = simplify.without_repeats(steps, outputs, fresh)
            steps, known = simplify.with_constants(steps, fresh)
        steps = simplify.without_dead(steps, outputs)
        self.kept = len(steps)
        self._gpu: Any = import_module("nove.compiler.gpu") if _uses_gpu(steps) else None
        if self._gpu:
            steps = self._gpu.with_staged_numbers(self._gpu.with_shared_casts(steps))
        made = {value for step in steps for value in step.made()}
        used = [*(root for step in steps for root in step.read()), *(x.root for x in outputs)]
        given = [root for root in dict.fromkeys(used) if root not in made]
        self.inputs = [root for root in given if root not in known]
        self._places: Places = {root: (Buffer(), 0) for root in given}
        constants = {self._places[root][0]: known[root] for root in given if root in known}
        self._operations = self._lower(steps, outputs, constants)
        launches = [self._launches(operation) for operation in self._operations]
        self._lay_out(outputs, constants, [each for own in launches for each in own])
        self._actions = self._schedule(launches)
        self._outputs = [*map(self._getter, outputs)]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        arena, fresh = self._empty((self.arena,), _BYTE), starmap(self._empty, self._fresh)
        memory = [arena, *arrays, *self._constants, *fresh, *self._later]
        for action in self._actions:
            action(memory)
        return [get(memory) for get in self._outputs]

    def _lower(
        self, steps: Sequence[Step], outputs: Sequence[Value], constants: dict[Buffer, Array]
    ) -> list[Operation]:
        self._native = import_module("nove.compiler.native") if has_native_kernels() else None
        operations: list[Operation] = []
        for step in steps:
            found = self._native and self._native.recorded(step, self._places, constants)
            if self._gpu and (nest := self._gpu.nest_of(step, self._places)):
                found = [nest]
            operations += found or [_in_python(step, self._places)]
        for value in outputs:
            self._places[value.root][0].escapes = True
        operations = fused(operations, self._native.LANES if self._native else 1)
        self._new_on_gpu: dict[Buffer, Value] = {}
        for root, (buffer, _) in self._places.items():
            if buffer.on_gpu and buffer.size is not None:  # its pool lays it out, and not the arena
                self._new_on_gpu[buffer], buffer.size = root, None
        return operations

    def _launches(self, operation: Operation) -> list[Launch]:
        if isinstance(operation, Call):
            return operation.launches
        if _is_on_gpu(operation):
            return []
        assert self._native is not None
        return [self._native.launch_of(operation)]

    def _lay_out(
        self, outputs: Sequence[Value], constants: dict[Buffer, Array], launches: list[Launch]
    ) -> None:
        """Give each buffer a slot. The slots are the arena, inputs, constants, outputs and rest."""
        places, used = self._places, last_uses(self._operations)
        frames = self._native.workspace([x.arguments for x in launches]) if self._native else 0
        self.arena = plan_memory(self._operations, frames)
        self._constants = [*constants.values()]
        self._whole: set[Value] = set()  # the outputs that are all of their buffer, in order
        fresh = {}
        for root in (value.root for value in outputs):
            buffer, offset = places[root]
            if buffer.size is not None and buffer not in fresh:
                is_whole = not offset and buffer.size == root.size * root.dtype.itemsize
                if is_whole and root.is_row_major():
                    self._whole.add(root)
                fresh[buffer] = (
                    (root.shape, root.dtype) if root in self._whole else ((buffer.size,), _BYTE)
                )
        self._fresh = [*fresh.values()]
        self._empty = allocator(max([self.arena, *(buffer.size or 0 for buffer in fresh)]))
        slots = dict.fromkeys([*(places[root][0] for root in self.inputs), *constants, *fresh])
        later = [buffer for buffer in used if buffer.size is None and buffer not in slots]
        self._later = [None] * len(later)
        for slot, buffer in enumerate([*slots, *later], 1):
            buffer.slot = slot
        self._released: dict[int, list[int]] = {}
        for buffer in later:
            if not buffer.escapes:
                self._released.setdefault(used[buffer], []).append(buffer.slot)

    def _getter(self, value: Value) -> Callable[[Memory], Array]:
        root = value.root
        buffer, offset = self._places[root]
        get: Callable[[Memory], Array] = itemgetter(buffer.slot)
        if buffer.size is not None and root not in self._whole:
            shape, dtype, strides, slot = root.shape, root.dtype, root.strides, buffer.slot
            offset += buffer.offset
            get = lambda memory: np.ndarray(shape, dtype, memory[slot], offset, strides)  # noqa: E731
        return (lambda memory: value.within(get(memory))) if value.views else get

    def _argument_getter(self, value: Value) -> Callable[[Memory], Array]:
        """A GPU's view is made in one go. It does not know its base, so it is not for outputs."""
        if not (value.views and value.backend.name == "cuda" and value.size):
            return self._getter(value)
        backend: Any = value.backend
        view, slot, offset = backend.view, self._places[value.root][0].slot, value.offset
        return lambda memory: view(memory[slot], offset, value)

    def _runner(self, step: Step) -> Callable[[Memory], None]:
        """The function that runs a step in Python."""
        kernel, made = step.primitive.kernel, step.made()
        getters = with_values(self._argument_getter, step.arguments)
        tensors = [at for at, x in enumerate(step.arguments) if type(x) is Value]
        lists = [at for at, x in enumerate(step.arguments) if type(x) is list]
        results = [
            (at, value, buffer.slot, None if buffer.size is None else self._getter(value))
            for at, value in enumerate(step.results)
            if value in made and (buffer := self._places[value][0])
        ]

        def run(memory: Memory) -> None:
            arguments = getters.copy()
            for at in tensors:
                arguments[at] = getters[at](memory)
            for at in lists:
                arguments[at] = [get(memory) for get in getters[at]]
            with tuned_at_any_size():
                found = kernel(*arguments)
            arrays = found if type(found) in (list, tuple) else [found]
            for at, value, slot, get in results:
                if get is None:
                    memory[slot] = value.conformed(arrays[at])
                else:
                    get(memory)[...] = arrays[at]

        return run

    def _player(self, calls: list[tuple[Any, list[Launch]]]) -> Callable[[Memory], None]:
        """The function that runs consecutive operations natively."""
        native: Any = self._native
        placed = partial(_placed, native.Placed)
        launches = [x for _, own in calls for x in own]
        table = native.Table([(x.task, x.parts, [*map(placed, x.arguments)]) for x in launches])
        retries: dict[int, tuple[Callable[[Memory], None], int]] = {}
        for (call, own), end in zip(calls, accumulate(len(own) for _, own in calls), strict=True):
            if type(call) is Call and call.may_fail:
                retries |= dict.fromkeys(range(end - len(own), end), (self._runner(call.step), end))

        def play(memory: Memory) -> None:
            arrays, start = tuple(memory), 0
            while start < len(launches):
                table.play(arrays, start)
                if not retries or (count := native.stopped_at(memory[0])) is None:
                    return
                retry, start = retries[start + count]
                retry(memory)

        return play

    def _schedule(self, launches: list[list[Launch]]) -> list[Callable[[Memory], None]]:
        actions: list[Callable[[Memory], None]] = []
        operations: list[Any] = self._operations
        # Each step in Python is a group of its own.
        for _, group in groupby(range(len(launches)), lambda at: -1 if launches[at] else at):
            span = list(group)
            if launches[span[0]]:
                actions.append(self._player([(operations[at], launches[at]) for at in span]))
            elif _is_on_gpu(nest := operations[span[0]]):
                new = self._new_on_gpu.pop(nest.regions[0].buffer, None)
                actions.append(self._gpu.runner(nest, new))
            else:
                actions.append(self._runner(operations[span[0]].step))
            if slots := [slot for at in span for slot in self._released.get(at, ())]:
                actions.append(partial(_release, slots))
        return actions

    def describe(self) -> list[str]:
        """Lines that say what has become of the trace."""
        nests = [each for each in self._operations if isinstance(each, Nest)]
        calls = [each for each in self._operations if isinstance(each, Call)]
        launches = len(nests) + sum(len(call.launches) for call in calls)
        chains = Counter("+".join(dict.fromkeys(x.names)) for x in nests if len(x.names) > 1)
        in_python = Counter(call.step.primitive.name for call in calls if not call.launches)
        return [
            f"{self.traced} primitives, {self.kept} without dead, repeated and constant work",
            f"{launches} native launches, with {self.arena / 1e6:.2f} MB of temporary memory",
            *([f"fused: {counted(chains)}"] if chains else []),
            *([f"run from Python: {counted(in_python)}"] if in_python else []),
        ]


def _release(slots: list[int], memory: Memory) -> None:
    for slot in slots:
        memory[slot] = None


def counted(counts: Counter[str]) -> str:
    """As in "exp (3), log"."""
    return ", ".join(name if n == 1 else f"{name} ({n})" for name, n in counts.most_common())
