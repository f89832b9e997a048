"""Putting arrays into the memory order and dtype that a kernel reads."""

from __future__ import annotations

from collections.abc import Sequence

from nove.backend.dtypes import FLOAT32, LOW_PRECISION, Array, NumpyDType
from nove.backend.table import cast
from nove.kernels.elementwise import contiguous
from nove.kernels.windows import channels_last
from nove_cuda.launch import Unsupported


def row_major(x: Array) -> Array:
    """`x`, or a copy if it is not row-major without gaps."""
    return x if x.flags.c_contiguous else contiguous(x)


def pixels(x: Array) -> Array:
    """`(N, C, *size)` as a row-major `(N, *size, C)`."""
    return row_major(channels_last(x))


def floats(x: Array | None) -> Array | None:
    """Weights or statistics, if there are any, as row-major float32."""
    if x is None:
        return None
    x = cast(x, FLOAT32) if x.dtype in LOW_PRECISION else x
    if x.dtype != FLOAT32:
        raise Unsupported
    return row_major(x)


def empty(
    like: Array, shape: Sequence[int] | None = None, dtype: NumpyDType | None = None
) -> Array:
    """A new row-major array, with the shape and dtype of `like` unless they are given."""
    return type(like)(
        like.shape if shape is None else shape, like.dtype if dtype is None else dtype
    )


def zeros(
    like: Array, shape: Sequence[int] | None = None, dtype: NumpyDType | None = None
) -> Array:
    """`empty`, and cleared."""
    result = empty(like, shape, dtype)
    result.data.memset_async(0, result.nbytes)
    return result
