"""Conversions between float32, bfloat16 and float16."""

from nove.backend import table
from nove.backend.dtypes import Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import COPY, computed


@stand_in(table.cast, KINDS)
def _cast(x: Array, dtype: NumpyDType) -> Array:
    """A copy in another of `KINDS`, in the same memory order."""
    return computed(COPY, dtype, x, [x]) if dtype in KINDS else NotImplemented
