"""Shapes and strides, as generated kernels walk them: in the order of memory, with axes merged."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from math import prod
from operator import attrgetter
from typing import TypeAlias

from nove.backend.dtypes import Array, NumpyDType
from nove_cuda.launch import cupy

Shape: TypeAlias = tuple[int, ...]

Form: TypeAlias = tuple[Shape, Shape, NumpyDType]
"""An array's shape, strides in bytes, and dtype."""

Axis: TypeAlias = tuple[int, ...]
"""A length, and then each array's stride in elements."""

form_of: Callable[[Array], Form] = attrgetter("shape", "strides", "dtype")


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. Broadcast ones keep their places."""
    real = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
    ranked = iter(sorted(real, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if axis in real else axis for axis in range(len(shape))]


def dense_form(shape: Shape, dtype: NumpyDType, order: Sequence[int] | None = None) -> Form:
    """That of a new array whose axes lie in memory in `order`, by default row-major."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return shape, tuple(strides), dtype


@lru_cache(maxsize=4096)
def dense_order(form: Form) -> Shape | None:
    """The axes longer than 1, from the outermost in memory. None if there are gaps or overlaps."""
    shape, strides, dtype = form
    if 0 in shape:
        return ()
    order = memory_order(shape, strides)
    long, dense = [axis for axis in order if shape[axis] > 1], dense_form(shape, dtype, order)[1]
    return tuple(long) if all(strides[axis] == dense[axis] for axis in long) else None


def allocator(form: Form) -> Callable[[], Array]:
    """The function that makes a new array of a form whose strides are not negative."""
    shape, strides, dtype = form
    kind, allocate, size = cupy().ndarray, cupy().cuda.alloc, reach_of(form)[1]
    if not size or form == dense_form(shape, dtype):
        return partial(kind, shape, dtype)
    return lambda: kind(shape, dtype, allocate(size), strides)


def reach_of(form: Form) -> tuple[int, int]:
    """The range of bytes in which an array lies, counted from its first element."""
    shape, strides, dtype = form
    if 0 in shape:
        return 0, 0
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(x, 0) for x in spans), sum(max(x, 0) for x in spans) + dtype.itemsize


def stretched(form: Form, shape: Shape) -> list[int]:
    """An array's strides in elements, once it is broadcast to `shape`."""
    lengths, strides, dtype = form
    own = (step // dtype.itemsize if n > 1 else 0 for n, step in zip(lengths, strides, strict=True))
    return [*[0] * (len(shape) - len(lengths)), *own]


def merged(axes: Iterable[Axis], arrays: int) -> list[Axis]:
    """From axes that go inwards, the fewest that walk the same elements, going outwards."""
    found: list[Axis] = []
    for length, *strides in reversed([axis for axis in axes if axis[0] != 1]):
        if found and strides == [found[-1][0] * stride for stride in found[-1][1:]]:
            found[-1] = found[-1][0] * length, *found[-1][1:]
        else:
            found.append((length, *strides))
    return found or [(1, *[0] * arrays)]


def in_vectors(axes: list[Axis], lanes: int) -> list[Axis]:
    """The axes for a thread that takes `lanes` elements along the first."""
    length, *strides = axes[0]
    return [(length // lanes, *(stride * lanes for stride in strides)), *axes[1:]]


def is_vectorised(axes: Sequence[Axis], array: int, lanes: int) -> bool:
    """Whether an array is dense along the first axis, in whole vectors that are aligned alike."""
    first, *others = (axis[1 + array] for axis in axes)
    return first == 1 and not any(each % lanes for each in (axes[0][0], *others))


def count_of(axes: Iterable[Axis]) -> int:
    """The number of places that they walk."""
    return prod(axis[0] for axis in axes)


def packed(axes: Sequence[Axis]) -> bytes:
    """A `Geometry` of `source/loops.cuh`."""
    words = [count_of(axes), *(word for column in zip(*axes, strict=True) for word in column)]
    return struct.pack(f"{len(words)}q", *words)


def counter_type(count: int) -> str:
    """The C type in which to divide a position. 32 bits are several times as fast as 64."""
    return "unsigned" if count < 1 << 32 else "Index"
