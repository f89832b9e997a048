"""Sums, products and copies of whole arrays."""

from math import prod

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import GRAIN, Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import Vector, copy
from nove.cpu.layout import copied, row_major
from nove.cpu.vectorize import binary, binary_task, memory_order
from nove.kernels import elementwise as portable


@inline
def _sum(a: Vector, b: Vector) -> Vector:
    return a + b


@inline
def _product(a: Vector, b: Vector) -> Vector:
    return a * b


stand_in(portable.add)(binary(_sum))
stand_in(portable.mul)(binary(_product))
stand_in(portable.contiguous)(copied)
_add_values = binary_task(_sum)


@stand_in(portable.add_into)
def _add_into(target: Array, source: Array) -> None:
    if not target.flags.c_contiguous:
        order = memory_order(target)
        target, source = target.transpose(order), source.transpose(order)
    _add_values(parts_for(target.size), target, row_major(source), target, target.size)


@task
def _place(part: Part, x: Floats, y: Floats, rows: int, width: int, left: int, row: int) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        copy(y + (i * row + left), x + i * width, width)


@stand_in(portable.concatenate)
def _concatenate(arrays: list[Array], axis: int) -> object:
    shape = arrays[0].shape
    others = shape[:axis], shape[axis + 1 :]
    for x in arrays:
        fits = x.ndim == len(shape) and (x.shape[:axis], x.shape[axis + 1 :]) == others
        if (
            type(x) is not type(arrays[0])
            or not fits
            or x.size < 2 * GRAIN
            or not x.flags.c_contiguous
        ):
            return NotImplemented
    result = empty((*others[0], sum(x.shape[axis] for x in arrays), *others[1]))
    rows, left = prod(others[0]), 0
    for x in arrays:
        _place(parts_for(x.size, rows), x, result, rows, x.size // rows, left, result.size // rows)
        left += x.size // rows
    return result
