"""Conversions between float32, bfloat16 and float16."""

from nove.backend import table
from nove.backend.dtypes import Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import COPY, computed

_FEW = 1 << 12  # elements; NumPy converts these before a task has begun


@stand_in(table.cast, KINDS)
def converted(x: Array, dtype: NumpyDType) -> Array:
    """A copy in another of `KINDS`, in the same memory order."""
    if x.size < _FEW or dtype not in KINDS:
        return table.cast.portable(x, dtype)
    return computed(COPY, dtype, x, [x])
