"""Padding into reused memory."""

from nove.backend.dtypes import Array
from nove.cpu.axes import empty_like
from nove.cpu.jit.tasks import stand_in
from nove.kernels import padding as portable
from nove.kernels.elementwise import ZERO


@stand_in(portable.pad)
def _pad(x: Array, sides: portable.Sides, mode: str, fill: Array | int) -> Array:
    result = empty_like(x, portable.padded_shape(x.shape, sides))
    return portable.pad_into(
        result, x, sides, mode, ZERO if type(fill) is int and not fill else fill
    )
