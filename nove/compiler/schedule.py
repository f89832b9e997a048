"""The operations of a program, and the memory that they share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from nove.backend.dtypes import NumpyDType
from nove.compiler.trace import Step, Value
from nove.kernels.program import Steps

_ALIGNMENT = 64  # bytes
_PAGE = 4096


@dataclass(eq=False)
class Buffer:
    """Memory of `size` bytes that the program lays out, or with None an array that it is given.

    It lies `offset` bytes into the array that is in its `slot` while the program runs.
    """

    size: int | None = None
    escapes: bool = False
    """Whether an output lies in it, so that each run needs a new one."""
    on_gpu: bool = False
    """Whether a GPU's loops write to it."""
    slot: int = 0
    offset: int = 0


class Region(NamedTuple):
    """An array in a buffer. The offset and the strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: NumpyDType


Places: TypeAlias = dict[Value, tuple[Buffer, int]]
"""The buffer of each root, and its offset there."""


class Launch(NamedTuple):
    """A native task with its arguments, in which a region stands for each array."""

    task: Any
    parts: int
    arguments: Sequence[Any]


@dataclass(eq=False)
class Call:
    """A step that runs in Python, or as `launches`.

    If one of those `may_fail`, as at an index out of range, Python runs the step after all.
    """

    step: Step
    reads: set[Buffer]
    writes: set[Buffer]
    launches: list[Launch] = field(default_factory=list)
    may_fail: bool = False


class Fold(NamedTuple):
    """How a loop nest combines the elements along its first axis."""

    loop: Any
    """The generated task's description, of which the operands and their formula are unused."""
    constants: list[float]
    counts: list[int]
    """For each axis, the stride of the count of elements that are left to fold."""
    block: int
    depth: int


@dataclass(eq=False)
class Nest:
    """Generated loops over a formula. The regions are its target and then its operands.

    All have one shape, whose axes go outwards.
    """

    steps: Steps
    constants: list[tuple[object, float]]
    """Each with a token that tells it from others of its value, on which no code depends."""
    regions: list[Region]
    fold: Fold | None
    names: list[str]
    """Of the primitives that it computes."""

    @property
    def reads(self) -> set[Buffer]:
        """The buffers of its operands."""
        return {region.buffer for region in self.regions[1:]}

    @property
    def writes(self) -> set[Buffer]:
        """The buffer of its target."""
        return {self.regions[0].buffer}


Operation: TypeAlias = Call | Nest


def last_uses(operations: Sequence[Operation]) -> dict[Buffer, int]:
    """The position of the last operation that touches each buffer."""
    return {x: at for at, each in enumerate(operations) for x in each.reads | each.writes}


def plan_memory(operations: Sequence[Operation], start: int) -> int:
    """Give each temporary buffer an offset in one arena, from `start` on. Returns the arena's size.

    A buffer takes the lowest gap that fits, so what is reused is mostly still in the cache.
    """
    last, placed, end = last_uses(operations), set[Buffer](), start
    live: list[tuple[int, int, int]] = []  # start, stop and last use, in order
    for at, operation in enumerate(operations):
        new = [
            x for x in operation.writes | operation.reads if x.size is not None and not x.escapes
        ]
        new = sorted(set(new) - placed, key=lambda buffer: (buffer.size, last[buffer]))
        live = [entry for entry in live if entry[2] >= at] if new else live
        for buffer in new:
            size = -(-(buffer.size or 0) // _ALIGNMENT) * _ALIGNMENT
            size += 5 * _ALIGNMENT if size >= _PAGE else 0  # else operands would share cache sets
            offset, index = start, 0
            while index < len(live) and offset + size > live[index][0]:
                offset, index = live[index][1], index + 1
            live.insert(index, (offset, offset + size, last[buffer]))
            buffer.offset, end = offset, max(end, offset + size)
            placed.add(buffer)
    return end
