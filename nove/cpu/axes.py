"""Working along one axis of an array, whatever its memory order."""

from functools import lru_cache

from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.layout import row_major
from nove.cpu.loops import memory_order
from nove.kernels.indexing import Shape, around, resized


@lru_cache(maxsize=1024)
def _orders(shape: Shape, strides: Shape) -> tuple[Shape, Shape]:
    """The axes in the order of memory, and the order that undoes it."""
    order = memory_order(shape, strides)
    return tuple(order), tuple(map(order.index, range(len(order))))


def empty_like(x: Array, shape: Shape) -> Array:
    """An array of any shape, in the memory order of `x` if that has as many axes."""
    if x.flags.c_contiguous or x.ndim != len(shape):
        return empty(shape, x.dtype)
    order, back = _orders(x.shape, x.strides)
    return empty(tuple([shape[axis] for axis in order]), x.dtype).transpose(back)


class Folded:
    """An array as a row-major `(outer, length, width)` around one axis, in its own memory order."""

    def __init__(self, x: Array, axis: int) -> None:
        self._order, self._back = _orders(x.shape, x.strides)
        self.array, self._axis = self.arranged(x), self._back[axis]
        self.sizes = around(self.array.shape, self._axis)

    def arranged(self, other: Array) -> Array:
        """Another array of this shape, in the same order."""
        return row_major(other.transpose(self._order))

    def empty(self, length: int | None = None, dtype: NumpyDType = FLOAT32) -> Array:
        """Memory for a result in that order, perhaps with another length."""
        shape = self.array.shape
        return empty(shape if length is None else resized(shape, self._axis, length), dtype)

    def restored(self, result: Array) -> Array:
        """Such a result with its axes back in their places."""
        return result.transpose(self._back)

    def columns_each(self, parts: int, most: int) -> int:
        """How many columns to take at a time, in whole vectors, so that all parts have work."""
        outer, _, width = self.sizes
        blocks = max(-(-parts // outer), -(-width // most))
        return -(-width // (blocks * LANES)) * LANES
