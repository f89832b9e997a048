"""From steps to native launches on the CPU, and from loop nests back to launches.

A step's kernel is run on read-only stand-ins for its arrays, and its launches are recorded and not
started. If NumPy computes, copies or writes anything on the way, the step is left to Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from nove.backend.dtypes import BOOL, Array
from nove.backend.recorder import NotRecordable, Recording, recording
from nove.compiler.schedule import Buffer, Call, Fold, Launch, Nest, Operation, Places, Region
from nove.compiler.trace import Step, Value, owner_of, values_in, with_values
from nove.cpu.formats import KINDS
from nove.cpu.jit.codegen import Loop, axes_of, task_for
from nove.cpu.jit.player import Placed, Table, stopped_at, workspace
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import parts_for
from nove.cpu.loops import Address, access_along, geometry_of, work_of
from nove.kernels.program import cost_of
from nove.ops.pointwise import Pointwise

__all__ = ["LANES", "Placed", "Table", "launch_of", "recorded", "stopped_at", "workspace"]

FLAG = Buffer()
"""Where a task says that it has failed. It is the first word of the arena."""


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]


class _Recorder(Recording):
    """Knows the buffer behind each array that one step's kernel sees."""

    def __init__(self, constants: dict[Buffer, Array]) -> None:
        self.launches: list[Launch] = []
        self.written: set[Buffer] = set()
        self.may_fail = False
        self._constants = constants
        self._memory: dict[int, tuple[Array, Buffer, int]] = {}

    def stand_in(self, buffer: Buffer, offset: int, like: Any) -> Array:
        """An array with the form of `like`, for the one that lies at `offset` in `buffer`."""
        reach = sum((n - 1) * step for n, step in zip(like.shape, like.strides, strict=True))
        memory = np.zeros(reach + like.dtype.itemsize if prod(like.shape) else 0, np.uint8)
        memory.flags.writeable = False
        self._memory[id(memory)] = memory, buffer, _address(memory) - offset
        return np.ndarray(like.shape, like.dtype, memory, 0, like.strides)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        strides = tuple(dtype.itemsize * prod(shape[at + 1 :]) for at in range(len(shape)))
        self.written.add(buffer := Buffer(prod(shape) * dtype.itemsize))
        return self.stand_in(buffer, 0, Region(buffer, 0, shape, strides, dtype))

    def flag(self, dtype: Any) -> Array:
        self.may_fail = True
        return self.stand_in(FLAG, 0, np.empty(1, dtype))

    def region(self, array: Any) -> Any:
        """What stands for a task's argument."""
        if type(array) is tuple:
            return tuple(map(self.region, array))
        if type(array) is not np.ndarray:
            return array
        if (known := self._memory.get(id(owner := owner_of(array)))) is not None:
            buffer, offset = known[1], _address(array) - known[2]
        elif type(owner) is np.ndarray and not owner.flags.writeable:  # a plan's table
            buffer, offset = Buffer(), 0
            self._constants[buffer] = array
        else:
            raise NotRecordable
        return Region(buffer, offset, array.shape, array.strides, array.dtype)

    def add(self, task: Any, parts: int, arguments: Sequence[Any]) -> None:
        self.launches.append(Launch(task, parts, [*map(self.region, arguments)]))


def _may_be_native(step: Step) -> bool:
    """Whether its kernel's launches can be all that it does. A check has no result."""
    primitive, values = step.primitive, [*values_in(step.arguments)]
    if primitive.draws or not all(x.on_host for x in (*values, *step.made())):
        return False
    if primitive.launch_only or isinstance(primitive, Pointwise):
        return True
    has_effect = bool(step.results or primitive.writes)
    return has_effect and all(x.dtype in KINDS or x.dtype == BOOL for x in values)


def _buffers(arguments: Sequence[Any]) -> Iterator[Buffer]:
    for argument in arguments:
        if type(argument) is Region:
            yield argument.buffer
        elif type(argument) is tuple:
            yield from _buffers(argument)


def _nest(launch: Launch, name: str) -> Nest:
    loop: Loop = launch.task.loop
    geometry, numbers, *arrays = launch.arguments
    axes, block, depth = axes_of(geometry.array.tolist())
    if not loop.fold:
        axes = [axes[1], *(axis for axis in axes[2:] if axis[0] > 1)]
    shape, *strides = zip(*axes, strict=True)
    regions = [
        x._replace(shape=shape, strides=own) for x, own in zip(arrays, strides, strict=False)
    ]
    constants = numbers.array.tolist()
    fold = Fold(loop, constants, [*strides[-1]], block, depth) if loop.fold else None
    return Nest(loop.steps, [(object(), x) for x in constants], regions, fold, [name])


def recorded(step: Step, places: Places, constants: dict[Buffer, Array]) -> list[Operation] | None:
    """The operations that do a step's work natively, if there are such. It places the results."""
    if not _may_be_native(step):
        return None
    recorder = _Recorder(constants)
    roots = {root: recorder.stand_in(*places[root], root) for root in dict.fromkeys(step.read())}
    arguments, made = with_values(lambda x: x.within(roots[x.root]), step.arguments), step.made()
    try:
        with recording(recorder):
            found = step.primitive.kernel(*arguments)
        arrays = found if type(found) in (list, tuple) else [found] * len(step.results)
        results: dict[Value | None, Any] = dict(zip(step.results, arrays, strict=True))
        regions = {value: recorder.region(results[value]) for value in made}
    except Exception:  # NotRecordable, a write to read-only memory, or a complaint about zeros
        return None
    for value, region in regions.items():
        is_new = type(region) is Region and region.buffer in recorder.written
        if not (is_new and value.is_laid_out(results[value])):
            return None
    if not recorder.launches:
        return None
    places.update({value: region[:2] for value, region in regions.items()})
    written = recorder.written | {places[root][0] for root in step.written()}
    if recorder.may_fail:
        reads = {places[root][0] for root in roots}
        reads.update(x for launch in recorder.launches for x in _buffers(launch.arguments))
        return [Call(step, reads - {FLAG}, written, recorder.launches, may_fail=True)]
    operations: list[Operation] = []
    for launch in recorder.launches:
        if launch.task.loop is not None:
            operations.append(_nest(launch, step.primitive.name))
        else:
            reads = set(_buffers(launch.arguments))
            operations.append(Call(step, reads, reads & written, [launch]))
    return operations


def launch_of(nest: Nest) -> Launch:
    """The generated task that runs a nest."""
    regions, fold = nest.regions, nest.fold
    dtypes, numbers = tuple(x.dtype for x in regions), [number for _, number in nest.constants]
    columns = [regions[0].shape, *(region.strides for region in regions)]
    if fold is None:
        axes = [*zip(*columns, strict=True)]
        loop = Loop(nest.steps, dtypes, access_along(axes[0], dtypes))
        geometry, size = geometry_of([axes[0], *axes], len(dtypes)), prod(regions[0].shape)
    else:
        axes = [*zip(*columns, fold.counts, strict=True)]
        finish = tuple(
            (name, taken[0] + len(numbers)) if name == "constant" else (name, *taken)
            for name, *taken in fold.loop.finish
        )
        access = access_along(axes[0 if fold.loop.across else 1], dtypes)
        loop = fold.loop._replace(steps=nest.steps, dtypes=dtypes, access=access, finish=finish)
        geometry = geometry_of(axes, len(dtypes) + 1, fold.block, fold.depth)
        size = prod(axis[0] for axis in axes if not axis[-1]) // 2
        numbers += fold.constants
    parts = parts_for(work_of(size, cost_of(nest.steps)))
    arguments = geometry, Address(np.array(numbers, np.float32)), *regions
    start: Any = task_for(loop)
    return Launch(start.task, parts, arguments)
