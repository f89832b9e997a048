import numpy as np

from nove.backend.devices import IndexRange
from nove.kernels.indexing import gathered_shape, resized

# A shape, an axis, and the number of indices along it.
SIZES = [
    ((7, 3), 0, 200), ((301, 131), 0, 500), ((50, 16), 0, 2500), ((90,), 0, 700), ((9, 70), 1, 80),
    ((5, 1, 40), 1, 3), ((3, 4, 9, 2, 5), 2, 400), ((5, 4), 0, 0), ((5, 0), 0, 3),
]  # fmt: skip


def _indexed(draw):
    for shape, axis, count in SIZES:
        length, full = shape[axis], resized(shape, axis, count)
        yield shape, draw.random.integers(-length, length, 2 * count)[::2], axis
        yield shape, draw.random.integers(-length, length, full), axis
        rows = draw.random.integers(length, size=full[: axis + 1] + (1,) * (len(full) - axis - 1))
        yield shape, np.broadcast_to(rows, full), axis


def gather(draw):
    for shape, ids, axis in _indexed(draw):
        allowed = IndexRange("index", 0, shape[axis]) if (ids >= 0).all() else None
        yield draw(*shape), ids, axis, allowed


def gather_backward(draw):
    for shape, ids, axis in _indexed(draw):
        yield draw(*gathered_shape(shape, ids.shape, axis)), ids, axis, shape[axis]


def scatter_add(draw):
    for number, (shape, ids, axis) in enumerate(_indexed(draw)):
        target = draw.plain(*shape[::-1]).T if number % 2 else draw.plain(*shape)
        yield target, ids, draw(*gathered_shape(shape, ids.shape, axis)), axis, None
