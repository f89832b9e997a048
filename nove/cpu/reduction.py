"""Folds over any axes, by generated kernels.

A stage folds blocks along one axis, and leaves a smaller float32 array for the next. So a long sum
is added as a tree, and its result does not depend on the number of threads.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.codegen import FOLDS, Loop, task_for
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import parts_for, stand_in
from nove.cpu.layout import merged
from nove.cpu.loops import (
    COPY,
    Address,
    Form,
    access_along,
    address_of_constants,
    computed,
    dense_strides,
    geometry_of,
    inverse,
    memory_order,
)
from nove.kernels import reduction as portable
from nove.kernels.formulas import Formula
from nove.kernels.program import program_for

_ACROSS_BLOCK = 4096
_SHORT = 4  # terms; a vector of so few would be mostly empty
_DOWN_BLOCK = 128
_STREAMS = 16  # rows that lie far apart, which the processor can still fetch ahead in at once
_FAR = 1024  # bytes
_CACHED = 1 << 17  # elements


class _Stage(NamedTuple):
    start: Callable[..., None]
    geometry: Address
    constants: Address
    work: int
    shape: tuple[int, ...]
    dtype: NumpyDType


def _runs(
    lengths: Sequence[int], strides: Sequence[int], folded: Sequence[bool]
) -> list[tuple[int, int, bool]]:
    """The axes `merged`, going inwards. A second stride, 0 if folded, keeps the two kinds apart."""
    marks = [
        0 if is_folded else step
        for is_folded, step in zip(folded, dense_strides(lengths, 1), strict=True)
    ]
    axes = merged([*zip(lengths, strides, marks, strict=True)])
    return [(length, stride, not mark) for length, stride, mark in reversed(axes)]


@lru_cache(maxsize=1024)
def _plan(
    form: Form, chosen: tuple[int, ...], keepdim: bool, combine: str, finish: Formula | None
) -> tuple[list[_Stage], tuple[int, ...] | None]:
    shape, strides, dtype = form
    order, source = memory_order(shape, strides), dtype
    lengths, own = [shape[axis] for axis in order], [strides[axis] for axis in order]
    axes = _runs(lengths, own, [axis in chosen for axis in order])
    order = [axis for axis in order if keepdim or axis not in chosen]
    count = prod(shape[axis] for axis in chosen)
    ending = COPY if finish is None else program_for(finish, [None, count])
    long = combine == "add" and count > portable.LONG_SUM
    stages: list[_Stage] = []
    while folded := [at for at, axis in enumerate(axes) if axis[2]]:
        lengths = [axis[0] for axis in axes]
        size, innermost = prod(lengths), folded[-1] == len(axes) - 1
        at = folded[-1] if innermost else max(folded, key=lengths.__getitem__)
        depth, stride, _ = axes[at]
        across = innermost and (depth > _SHORT or len(axes) == 1)
        scattered = size > _CACHED and abs(stride) >= _FAR
        block = _ACROSS_BLOCK if across else _STREAMS if scattered else _DOWN_BLOCK
        lengths[at] = -(-depth // block)
        is_last = len(folded) == 1 and lengths[at] == 1
        dtypes = (dtype if is_last else FLOAT32, source)
        own = dense_strides(lengths, dtypes[0].itemsize)
        kept = [(n, step, axis[1], 0) for n, step, axis in zip(lengths, own, axes, strict=True)]
        kept[at] = (lengths[at], own[at], stride * block, -block)
        walked = [(depth, 0, stride, 0), *([(1, 0, 0, 0)] if across else []), *merged(kept)]
        program = ending if is_last else COPY
        access = access_along(walked[0 if across else 1], dtypes)
        start = task_for(Loop(COPY.steps, dtypes, access, combine, across, program.steps, long))
        result = [1 if axis in chosen else shape[axis] for axis in order] if is_last else lengths
        geometry, constants = geometry_of(walked, 3, block, depth), address_of_constants(program)
        stages.append(_Stage(start, geometry, constants, size, tuple(result), dtypes[0]))
        axes = _runs(lengths, own, [axis[2] for axis in axes])
        source = FLOAT32
    return stages, inverse(order)


@stand_in(portable.fold, KINDS)
def _fold(
    x: Array, axes: tuple[int, ...], keepdim: bool, combine: str, finish: Formula | None
) -> Any:
    if combine not in FOLDS:
        return NotImplemented
    stages, back = _plan((x.shape, x.strides, x.dtype), axes, keepdim, combine, finish)
    if not stages:  # each result has one term
        kept = [n for axis, n in enumerate(x.shape) if keepdim or axis not in axes]
        program = COPY if finish is None else program_for(finish, [None, 1])
        return computed(program, x.dtype, x := x.reshape(kept), [x])
    for start, geometry, constants, work, shape, dtype in stages:
        result = empty(shape, dtype)
        start(parts_for(work // 2), geometry, constants, result, x)
        x = result
    return x if back is None else x.transpose(back)
