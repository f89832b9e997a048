"""Bringing arrays into the memory order that a task needs."""

from nove.backend.dtypes import Array
from nove.cpu.jit.language import MAX_DIMENSIONS, Floats, View, ceil_div, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import GRAIN, Part, parts_for, span, task
from nove.cpu.matmul.gemm import copy_matrix

_BAND = 64


@task
def _copy(part: Part, source: View, target: Floats) -> None:
    _, second, third, rows, width = source.shape
    bands = ceil_div(rows, _BAND)
    start, stop = span(part, source.shape[0] * second * third * bands, 1)
    for index in range(start, stop):
        plane, row = index // bands, index % bands * _BAND
        offset = plane // (second * third) * source.strides[0] + row * source.strides[3]
        offset += plane // third % second * source.strides[1] + plane % third * source.strides[2]
        band = matrix(source.data + offset, source.strides[3], source.strides[4])
        copy_matrix(
            min(_BAND, rows - row), width, band, target + (plane * rows + row) * width, width
        )


def _merged(x: Array) -> Array:
    """A view with neighbouring axes joined wherever their strides allow it."""
    shape: list[int] = []
    outer_stride = None
    for length, stride in zip(x.shape, x.strides, strict=True):
        if length != 1:
            shape.append(shape.pop() * length if outer_stride == length * stride else length)
            outer_stride = stride
    return x.reshape([1] * (MAX_DIMENSIONS - len(shape)) + shape)


def copied(x: Array) -> Array:
    """A row-major copy of a float32 array."""
    if x.size < GRAIN:
        return x.copy()
    result = empty(x.shape)
    _copy(parts_for(x.size), _merged(x), result)
    return result


def row_major(x: Array | None) -> Array:
    """The array itself if it is row-major or None, else a copy that is."""
    return x if x is None or x.flags.c_contiguous else copied(x)


def unit_stride(x: Array) -> Array:
    """The array itself if its last axis is contiguous, else a row-major copy."""
    return x if x.strides[-1] == x.itemsize else copied(x)
