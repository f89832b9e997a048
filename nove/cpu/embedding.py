"""Looking rows up in a table."""

from math import nan

import numpy as np

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, Ints
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import copy, fill, load, store
from nove.cpu.layout import row_major
from nove.kernels import embedding as portable


@task
def _gather(
    part: Part, table: Floats, ids: Ints, result: Floats, rows: int, count: int, width: int
) -> None:
    start, stop = span(part, count, 1)
    for i in range(start, stop):
        row = ids[i]
        if 0 <= row < rows:
            copy(result + i * width, table + row * width, width)
        else:
            fill(result + i * width, nan, width)


@task
def _scatter(
    part: Part, grad: Floats, ids: Ints, table: Floats, count: int, rows: int, width: int
) -> None:
    """Each part owns a range of the table's rows, so an id that repeats needs no lock."""
    start, stop = span(part, rows, 1)
    fill(table + start * width, 0, (stop - start) * width)
    for i in range(count):
        if start <= ids[i] < stop:
            source, target = grad + i * width, table + ids[i] * width
            for j in range(0, width, LANES):
                store(
                    target + j, load(target + j, width - j) + load(source + j, width - j), width - j
                )


@stand_in(portable.embedding)
def _embedding(weight: Array, ids: Array) -> Array:
    result = empty((len(ids), weight.shape[1]))
    ids = np.ascontiguousarray(ids)
    _gather(parts_for(result.size), weight, ids, result, len(weight), *result.shape)
    return result


@stand_in(portable.embedding_backward)
def _embedding_backward(grad: Array, ids: Array, rows: int) -> Array:
    table = empty((rows, grad.shape[1]))
    parts = parts_for(table.size + grad.size)
    _scatter(parts, row_major(grad), np.ascontiguousarray(ids), table, len(ids), *table.shape)
    return table
