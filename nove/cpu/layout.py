"""Bringing arrays into the memory order that a task needs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.recorder import recorder
from nove.cpu.jit.language import MAX_DIMENSIONS, Floats, View, ceil_div, matrix
from nove.cpu.jit.memory import empty
from nove.cpu.jit.tasks import GRAIN, Part, parts_for, span, task
from nove.cpu.matmul.gemm import copy_matrix

Axis: TypeAlias = tuple[int, ...]
"""A length, and then each array's stride."""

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


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """From axes that go inwards, the fewest that reach the same elements, going outwards."""
    found: list[Axis] = []
    for axis in reversed(axes):
        if found and axis[1:] == tuple(found[-1][0] * stride for stride in found[-1][1:]):
            found[-1] = (found[-1][0] * axis[0], *found[-1][1:])
        elif axis[0] != 1:
            found.append(axis)
    return found


@lru_cache(maxsize=1024)
def _view_shape(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    lengths = [axis[0] for axis in merged([*zip(shape, strides, strict=True)])]
    return *[1] * (MAX_DIMENSIONS - len(lengths)), *reversed(lengths)


def copy_in_tiles(target: Array, x: Array) -> None:
    """Copy a float32 array into a row-major one of its shape."""
    _copy(parts_for(x.size), x.reshape(_view_shape(x.shape, x.strides)), target)


def copied(x: Array) -> Array:
    """A row-major copy of a float32 array."""
    if x.size < GRAIN and not (recorder.any_size and x.size and x.dtype == FLOAT32):
        return x.copy()
    copy_in_tiles(result := empty(x.shape), x)
    return result


def row_major(x: Array | None) -> Array:
    """The array itself if it is row-major or None, else a copy that is."""
    return x if x is None or x.flags.c_contiguous else copied(x)


def unit_stride(x: Array) -> Array:
    """The array itself if its last axis is contiguous, else a row-major copy."""
    return x if x.strides[-1] == x.itemsize else copied(x)
