"""Planning a generated task's loops from the shapes and strides of its arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.backend.dtypes import BOOL, FLOAT32, Array, NumpyDType
from nove.cpu.formats import INTEGERS, KINDS
from nove.cpu.jit.codegen import (
    BROADCAST,
    CONTIGUOUS,
    STRIDED,
    Loop,
    can_generate,
    geometry_words,
    task_for,
)
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import GRAIN, parts_for
from nove.cpu.layout import Axis, copied, copy_in_tiles, merged
from nove.kernels.program import Program, Steps, program_for

Form: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], NumpyDType]
"""An array's shape, strides and dtype."""

form_of: Callable[[Array], Form] = attrgetter("shape", "strides", "dtype")

_WRITTEN = frozenset({*KINDS, BOOL})
DTYPES = _WRITTEN | INTEGERS
"""What generated loops read."""

COPY = program_for(lambda m, x: x, [None])

_CACHE_LINE = 64  # bytes
_COST_OF_A_COPY = 6  # a formula's cost that takes about as long as its reads and writes


class Address(int):
    """The address of an array, which it keeps alive for a recording that holds on to it."""

    def __new__(cls, array: Array) -> Address:
        address = super().__new__(cls, array.ctypes.data)
        vars(address)["array"] = array
        return address


def address_of_constants(program: Program) -> Address:
    """Where a task finds a program's numbers."""
    if "cpu" not in program.uploaded:
        program.uploaded["cpu"] = Address(program.constants)
    return program.uploaded["cpu"]


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. Broadcast ones keep their places."""
    real = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
    ranked = iter(sorted(real, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if axis in real else axis for axis in range(len(shape))]


def inverse(order: Sequence[int]) -> tuple[int, ...] | None:
    """The order of axes that undoes this one, or None if it changes nothing."""
    undoing = sorted(range(len(order)), key=order.__getitem__)
    return None if undoing == sorted(undoing) else tuple(undoing)


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    """Those of a row-major array."""
    return [itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]


def is_dense(form: Form, order: Sequence[int]) -> bool:
    """Whether an array is row-major once its axes are in this order."""
    shape, strides, dtype = form
    axes = merged([(shape[axis], strides[axis]) for axis in order])
    return axes in ([], [(prod(shape), dtype.itemsize)])


def access_along(axis: Axis, dtypes: Sequence[NumpyDType]) -> tuple[str, ...]:
    """How each array's elements lie along an axis."""
    return tuple(
        CONTIGUOUS if stride == dtype.itemsize else STRIDED if stride else BROADCAST
        for stride, dtype in zip(axis[1:], dtypes, strict=False)
    )


def geometry_of(axes: list[Axis], width: int, block: int = 0, depth: int = 0) -> Address:
    """`geometry_words` in memory, with the axes that are missing made up."""
    padding = [(1, *[0] * width)] * (3 - len(axes))
    return Address(np.array(geometry_words(axes + padding, block, depth), np.int64))


def work_of(size: int, cost: int) -> int:
    """That of a formula on so many elements, in the units of `parts_for`."""
    return size * (1 + cost // _COST_OF_A_COPY)


class _Plan(NamedTuple):
    start: Callable[..., None]
    geometry: Address
    size: int
    shape: tuple[int, ...]
    """Of a new result, with its axes in the order of memory."""
    back: tuple[int, ...] | None
    transposed: tuple[int, ...]
    """The operands that are better copied into the result's memory order first."""


def _stretched(form: Form, shape: tuple[int, ...]) -> list[int]:
    own = (stride if length > 1 else 0 for length, stride in zip(form[0], form[1], strict=True))
    return [*[0] * (len(shape) - len(form[0])), *own]


@lru_cache(maxsize=2048)
def _plan(steps: Steps, dtype: NumpyDType, is_new: bool, like: Form, *forms: Form) -> _Plan | None:
    """`like` is the target or, for a new result, the array whose memory order is preferred."""
    shape = np.broadcast_shapes(*(form[0] for form in forms), *([] if is_new else [like[0]]))
    dtypes = (dtype, *(form[2] for form in forms))
    if not (
        dtype in _WRITTEN and DTYPES.issuperset(dtypes) and can_generate(steps) and prod(shape)
    ):
        return None
    strides = [_stretched(form, shape) for form in forms]
    if is_new:
        fullest = max(
            [_stretched(form, shape) for form in forms if form == like] + strides,
            key=lambda steps: prod(n for n, stride in zip(shape, steps, strict=True) if stride),
        )
        order = memory_order(shape, fullest)
        own = dense_strides([shape[axis] for axis in order], dtype.itemsize)
    else:
        if shape != like[0] or any(n > 1 and not step for n, step in zip(*like[:2], strict=True)):
            return None
        order = memory_order(shape, like[1])
        own = [like[1][axis] for axis in order]
    places = zip(order, own, strict=True)
    axes = merged([(shape[at], step, *(each[at] for each in strides)) for at, step in places])
    axes = axes or [(1, *(each.itemsize for each in dtypes))]
    transposed = tuple(
        at
        for at, (own_shape, own_strides, kind) in enumerate(forms)
        if own_shape == shape and kind == FLOAT32 and prod(shape) >= GRAIN and axes[0][0] >= LANES
        if abs(axes[0][2 + at]) >= _CACHE_LINE and kind.itemsize in own_strides
    )
    start = task_for(Loop(steps, dtypes, access_along(axes[0], dtypes)))
    geometry = geometry_of([axes[0], *axes], len(dtypes))
    return _Plan(
        start, geometry, prod(shape), tuple(shape[at] for at in order), inverse(order), transposed
    )


def _reordered(plan: _Plan, arrays: Sequence[Array]) -> list[Array]:
    """A copy in tiles is several times faster than reading each lane from another cache line."""
    back = plan.back or tuple(range(len(plan.shape)))
    return [
        copied(x.transpose(inverse(back) or back)).transpose(back) if at in plan.transposed else x
        for at, x in enumerate(arrays)
    ]


def launcher(
    program: Program, dtype: NumpyDType, like: Form, *forms: Form
) -> Callable[..., Array] | None:
    """The function that gives a program's results for arrays of these forms, which broadcast."""
    plan = _plan(program.steps, dtype, True, like, *forms)
    if plan is None:
        return None
    start, geometry, size, shape, back, transposed = plan
    constants, work = address_of_constants(program), work_of(size, program.cost)

    def launch(*arrays: Array) -> Array:
        if transposed:
            reordered = _reordered(plan, arrays)
            return computed(program, dtype, reordered[transposed[0]], reordered)
        result = empty(shape, dtype)
        start(parts_for(work), geometry, constants, result, *arrays)
        return result if back is None else result.transpose(back)

    return launch


def writer(program: Program, target: Form, *forms: Form) -> Callable[..., None] | None:
    """Like `launcher`, for a function that stores the results in its first argument.

    That must be writable. Each operand is that very array, or lies apart from it.
    """
    plan = _plan(program.steps, target[2], False, target, *forms)
    if plan is None:
        return None
    start, geometry, size, _, _, transposed = plan
    constants = address_of_constants(program)

    def write(target: Array, *arrays: Array) -> None:
        if not transposed:
            start(parts_for(size), geometry, constants, target, *arrays)
            return
        reordered = target, *_reordered(plan, arrays)
        rewrite: Any = writer(program, *map(form_of, reordered))
        rewrite(*reordered)

    return write


def computed(program: Program, dtype: NumpyDType, like: Array, arrays: Sequence[Array]) -> Any:
    """A program's results, preferably in the memory order of `like`; or `NotImplemented`."""
    launch = launcher(program, dtype, form_of(like), *map(form_of, arrays))
    return NotImplemented if launch is None else launch(*arrays)


@lru_cache(maxsize=2048)
def _copier(target: Form, source: Form) -> Callable[..., None] | None:
    plan = _plan(COPY.steps, target[2], False, target, source)
    if plan is not None and plan.transposed and target[2] == FLOAT32:
        order = memory_order(*target[:2])
        if is_dense(target, order):
            return lambda y, x: copy_in_tiles(y.transpose(order), x.transpose(order))
    return writer(COPY, target, source)


def copy_into(target: Array, source: Array) -> Any:
    """`target[...] = source` in separate memory, which must be writable; or `NotImplemented`."""
    copy = _copier(form_of(target), form_of(source))
    return NotImplemented if copy is None else copy(target, source)
