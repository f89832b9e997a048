"""Reading a large array piece by piece, so that neither it nor a cast of it is resident whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nove.backend import devices
from nove.backend.dtypes import Array, NumpyDType, upcast_array
from nove.backend.meta import MetaArray
from nove.store.files.system import release_pages

_PIECE = 1 << 18  # elements


def pieces(array: Array) -> Iterator[tuple[Any, Array]]:
    """Runs of rows that cover an array, each as its index and its values."""
    if array.size <= _PIECE:
        yield ..., array
    else:
        step = max(_PIECE * len(array) // array.size, 1)
        for start in range(0, len(array), step):
            yield slice(start, start + step), array[start : start + step]
            release_pages(array)


def cast(values: Array, dtype: NumpyDType) -> Array:
    """The values in `dtype`. If that takes a cast, they are on the host."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        return upcast_array(devices.to_host(values)).astype(dtype, copy=False)


def copy_into(target: Array, values: Array) -> None:
    """`target[...] = values`, from any device and dtype."""
    where = devices.device_of(target)
    for index, piece in pieces(values):
        target[index] = devices.move(cast(piece, target.dtype), where)


def copy_of(values: Array, dtype: NumpyDType, where: devices.device) -> Array:
    """A new row-major array of the values."""
    if where == devices.META:
        return MetaArray(values.shape, dtype)
    array = devices.create(where, lambda xp: xp.empty(values.shape, dtype))
    copy_into(array, values)
    return array
