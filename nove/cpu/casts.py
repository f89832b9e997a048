"""Conversions between float32, bfloat16 and float16."""

from nove.backend import table
from nove.backend.dtypes import Array, NumpyDType
from nove.cpu.formats import KINDS, read, write
from nove.cpu.jit.language import Raw
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.vectorize import inverse, memory_order

_FEW = 1 << 12  # elements; NumPy converts these before a task has begun


@task
def _convert(part: Part, x: Raw, x_kind: int, y: Raw, y_kind: int, size: int) -> None:
    start, stop = span(part, size, 2 * LANES)
    for i in range(start, stop, LANES):
        write(y_kind, y.address, i, read(x_kind, x.address, i, stop - i), stop - i)


@stand_in(table.cast, KINDS)
def converted(x: Array, dtype: NumpyDType) -> Array:
    """A copy in another of `KINDS`, in the same memory order."""
    if x.size < _FEW or dtype not in KINDS:
        return table.cast.portable(x, dtype)
    if not x.flags.c_contiguous:
        order = memory_order(x)
        dense = x.transpose(order)
        dense = dense if dense.flags.c_contiguous else dense.copy()
        return converted(dense, dtype).transpose(inverse(order))
    y = empty(x.shape, dtype)
    _convert(parts_for(x.size), x, KINDS[x.dtype], y, KINDS[dtype], x.size)
    return y
