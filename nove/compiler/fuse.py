"""Fusing loop nests: an elementwise result is computed where it is read, and never stored.

This works on addresses and strides, so it sees through any views, and into the kernels that a
primitive is made of. Each element goes through the same instructions as before, and each sum
keeps its order, so no result changes by a bit.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from nove.backend.dtypes import FLOAT32
from nove.compiler.schedule import Buffer, Nest, Operation, Region
from nove.kernels.program import cost_of, pruned

_MOST_OPERANDS = 8
_MOST_STEPS = 64
_NEAR = 16  # operations; an operand may be kept alive this much longer at no cost
_CACHED = 1 << 17  # bytes

# Rough costs, in cycles.
_LAUNCH, _ROW = 200, 4
_STEP, _BROADCAST, _FROM_CACHE, _FROM_MEMORY, _GATHER = 0.7, 0.5, 1, 4, 16  # for each vector
_GPU_LAUNCH, _GPU_STEP, _GPU_GATHER = 1 << 23, 0.25, 4  # in bytes that it could move meanwhile


def _bytes(region: Region) -> int:
    axes = zip(region.shape, region.strides, strict=True)
    return region.dtype.itemsize * prod(length for length, stride in axes if stride)


def _time_on_gpu(nest: Nest) -> float:
    moved = (
        _bytes(x) * (_GPU_GATHER if x.strides[0] > x.dtype.itemsize else 1) for x in nest.regions
    )
    return _GPU_LAUNCH + sum(moved) + _GPU_STEP * cost_of(nest.steps) * prod(nest.regions[0].shape)


def _time(nest: Nest, lanes: int) -> float:
    if nest.regions[0].buffer.on_gpu:
        return _time_on_gpu(nest)
    shape, fold = list(nest.regions[0].shape), nest.fold
    inner = 1 if fold is not None and not fold.loop.across else 0
    if fold is not None:
        shape = [1 if count < 0 else n for n, count in zip(shape, fold.counts, strict=True)]
    each = _STEP * cost_of(nest.steps)
    for region in nest.regions[fold is not None :]:
        stride = region.strides[inner]
        is_large = _bytes(region._replace(shape=tuple(shape))) > _CACHED
        dense = _FROM_MEMORY if is_large else _FROM_CACHE
        each += dense if stride == region.dtype.itemsize else _GATHER if stride else _BROADCAST
    return _LAUNCH + prod(shape) // shape[inner] * (_ROW + each * -(-shape[inner] // lanes))


def _fills_its_buffer(operation: Operation | None) -> bool:
    """Whether it is elementwise, and writes all of a buffer that the program lays out."""
    if type(operation) is not Nest or operation.fold is not None:
        return False
    target = operation.regions[0]
    return prod(target.shape) * target.dtype.itemsize == target.buffer.size


def _split(nest: Nest, axis: int, inner: int) -> Nest:
    """With one axis as two, of which the first has this length."""

    def split(region: Region) -> Region:
        shape, strides = list(region.shape), list(region.strides)
        shape[axis : axis + 1] = inner, shape[axis] // inner
        strides.insert(axis + 1, strides[axis] * inner)
        return region._replace(shape=tuple(shape), strides=tuple(strides))

    fold = nest.fold and nest.fold._replace(
        counts=[*nest.fold.counts[: axis + 1], 0, *nest.fold.counts[axis + 1 :]]
    )
    return replace(nest, regions=[*map(split, nest.regions)], fold=fold)


def _follow(stored: Region, nest: Nest, index: int) -> tuple[Nest, list[int], list[Any]] | None:
    """How one of a nest's operands walks the axes of the dense region that it reads.

    Gives the nest with any axis split that crosses from one of those axes into the next, the index
    of the first element that is read, and for each axis the one that it walks and by what step.
    """
    radix = sorted((step, at) for at, step in enumerate(stored.strides) if stored.shape[at] > 1)
    rest, first = nest.regions[index].offset - stored.offset, [0] * len(stored.shape)
    for step, at in reversed(radix):
        first[at], rest = divmod(rest, step)
    reach, walks, axis = first.copy(), list[Any](), 0
    while axis < len((region := nest.regions[index]).shape):
        length, stride = region.shape[axis], region.strides[axis]
        if nest.fold is not None and nest.fold.counts[axis]:  # from one block to the next
            walks.append(walks[0] and (walks[0][0], walks[0][1] * nest.fold.block))
        elif length == 1 or not stride:
            walks.append(None)
        elif stride < 0:
            return None
        else:
            unit, at = max(entry for entry in radix if entry[0] <= stride)
            step, odd = divmod(stride, unit)
            if not odd and reach[at] + (length - 1) * step >= stored.shape[at]:
                inner, odd = divmod(stored.shape[at], step)
                if odd or length % inner or inner >= length or (nest.fold and not axis):
                    return None
                nest, length = _split(nest, axis, inner), inner
            reach[at] += (length - 1) * step
            if odd or reach[at] >= stored.shape[at]:
                return None
            walks.append((at, step))
        axis += 1
    return nest, first, walks


def _reached(region: Region, shape: tuple[int, ...], first: list[int], walks: list[Any]) -> Region:
    """A producer's operand, along a consumer's axes."""
    offset = region.offset + sum(map(int.__mul__, first, region.strides))
    strides = tuple(walk[1] * region.strides[walk[0]] if walk else 0 for walk in walks)
    return Region(region.buffer, offset, shape, strides, region.dtype)


class _Formula:
    """The steps of a fused nest, each once."""

    def __init__(self) -> None:
        self.steps: dict[tuple[Any, ...], int] = {}
        self.operands: dict[Region, int] = {}
        self.constants: dict[tuple[object, float], int] = {}

    def step(self, *step: Any) -> int:
        return self.steps.setdefault(step, len(self.steps))

    def load(self, region: Region) -> int:
        return self.step("array", self.operands.setdefault(region, len(self.operands)))

    def add(self, nest: Nest, operand: Any) -> int:
        """Append a nest's steps. `operand(n)` gives the step for its operand n."""
        found: list[int] = []
        for name, *taken in nest.steps:
            if name == "array":
                found.append(operand(taken[0]))
            elif name == "constant":
                number = self.constants.setdefault(nest.constants[taken[0]], len(self.constants))
                found.append(self.step(name, number))
            else:
                found.append(self.step(name, *(found[at] for at in taken)))
        return found[-1]


def _inlined(producer: Nest, consumer: Nest) -> Nest | None:
    """The consumer, computing what it would read of the producer's target."""
    stored, *sources = producer.regions
    readers = [at for at, x in enumerate(consumer.regions) if at and x.buffer is stored.buffer]
    routes: dict[int, Any] = {}
    for index in readers * 2:  # the first round makes all the splits
        is_same_type = consumer.regions[index].dtype == stored.dtype
        if not is_same_type or (found := _follow(stored, consumer, index)) is None:
            return None
        consumer, *routes[index] = found
    target, formula = consumer.regions[0], _Formula()

    def operand(number: int) -> int:
        if number + 1 not in routes:
            return formula.load(consumer.regions[number + 1])
        reached = [_reached(source, target.shape, *routes[number + 1]) for source in sources]
        result = formula.add(producer, lambda at: formula.load(reached[at]))
        return result if stored.dtype == FLOAT32 else formula.step(f"as_{stored.dtype}", result)

    result = formula.add(consumer, operand)
    steps, operands = pruned([*formula.steps], result), [*formula.operands]
    if len(steps) > _MOST_STEPS or len(operands) > _MOST_OPERANDS:
        return None
    if any(x.buffer is target.buffer and (x != target or consumer.fold) for x in operands):
        return None
    names = producer.names + consumer.names
    return Nest(steps, [*formula.constants], [target, *operands], consumer.fold, names)


class _Fuser:
    def __init__(self, operations: Sequence[Operation], lanes: int) -> None:
        self.operations: list[Any] = list(operations)
        self._lanes = lanes
        self._readers: dict[Buffer, list[int]] = defaultdict(list)
        self._writers: dict[Buffer, list[int]] = defaultdict(list)
        for at, operation in enumerate(operations):
            for buffer in operation.reads:
                self._readers[buffer].append(at)
            for buffer in operation.writes:
                self._writers[buffer].append(at)

    def _next_write(self, buffer: Buffer, after: int) -> int:
        writers = self._writers[buffer]
        index = bisect_right(writers, after)
        return writers[index] if index < len(writers) else len(self.operations)

    def _consumers(self, at: int, buffer: Buffer) -> list[int] | None:
        """All that read what is written at `at`, if nothing else needs it in memory."""
        end, readers = self._next_write(buffer, at), self._readers[buffer]
        if (
            buffer.escapes
            if end == len(self.operations)
            else not _fills_its_buffer(self.operations[end])
        ):
            return None
        found = readers[bisect_right(readers, at) : bisect_right(readers, end)]
        return found if all(type(self.operations[each]) is Nest for each in found) else None

    def _can_wait(self, producer: Nest, at: int, until: int) -> bool:
        """Whether its operands are unchanged by then, and take no more memory than its result."""
        if any(self._next_write(buffer, at) < until for buffer in producer.reads):
            return False
        dying = (x for x in producer.reads if self._readers[x][-1] < until - _NEAR)
        return sum(buffer.size or 0 for buffer in dying) <= _bytes(producer.regions[0])

    def try_to_inline(self, at: int) -> None:
        producer = self.operations[at]
        if not _fills_its_buffer(producer):
            return
        consumers = self._consumers(at, producer.regions[0].buffer)
        if consumers is None or (consumers and not self._can_wait(producer, at, consumers[-1])):
            return
        fused, gain = {}, _time(producer, self._lanes)
        for place in consumers:
            if (nest := _inlined(producer, self.operations[place])) is None:
                return
            fused[place] = nest
            gain += _time(self.operations[place], self._lanes) - _time(nest, self._lanes)
        if gain >= 0:
            for place, operation in {at: None, **fused}.items():
                self._replace(place, operation)

    def _replace(self, at: int, operation: Nest | None) -> None:
        for buffer in self.operations[at].reads:
            self._readers[buffer].remove(at)
        for buffer in () if operation is None else operation.reads:
            insort(self._readers[buffer], at)
        if operation is None:
            self._writers[self.operations[at].regions[0].buffer].remove(at)
        self.operations[at] = operation


def fused(operations: Sequence[Operation], lanes: int) -> list[Operation]:
    """The operations, with each nest inlined into its readers where that should be quicker."""
    fuser = _Fuser(operations, lanes)
    for at in range(len(operations)):
        fuser.try_to_inline(at)
    return [operation for operation in fuser.operations if operation is not None]
