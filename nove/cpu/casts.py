"""Conversions to float32, bfloat16 and float16."""

from nove.backend import table
from nove.backend.dtypes import Array, NumpyDType
from nove.cpu.formats import KINDS
from nove.cpu.jit.tasks import stand_in
from nove.cpu.loops import COPY, DTYPES, computed


@stand_in(table.cast, DTYPES)
def _cast(x: Array, dtype: NumpyDType) -> Array:
    """A copy in one of `KINDS`, in the same memory order."""
    return computed(COPY, dtype, x, [x]) if dtype in KINDS else NotImplemented
