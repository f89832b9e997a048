"""Primitives that write to KV-cache buffers, `(1, heads, capacity, width)`. None has a gradient."""

from typing import Any

from nove.autograd.primitive import Primitive, Spec, parameters_of
from nove.autograd.views import View
from nove.backend.dtypes import Array
from nove.kernels import decoding as kernels


def _append(buffer: Array, new: Array, start: int) -> Array:
    buffer[:, :, start : start + new.shape[2]] = new
    return buffer[:, :, : start + new.shape[2]]


cache_append = View(
    "cache_append",
    _append,
    lambda _, new, start: Spec((*new.shape[:2], start + new.shape[2], new.shape[3]), new.dtype),
    writes=("buffer",),
)
"""Write the `new` tokens from `start` on, and give a view of the buffer up to their end."""


def _attend_next(query: Array, key: Array, value: Array, *rest: Any) -> Array:
    new = query[0].swapaxes(0, 1), key[0].swapaxes(0, 1), value[0].swapaxes(0, 1)
    return kernels.attend_next(*new, *rest).swapaxes(0, 1)[None]


_PARAMETERS = parameters_of(kernels.attend_next)
attend_next = Primitive(
    "attend_next", _attend_next, writes=("keys", "values"), parameters=_PARAMETERS
)
"""`nove.kernels.decoding.attend_next`, with new tokens and result `(1, heads, sequences, width)`.

`lengths` is a tensor on the host, so that one trace serves until the buffers are full.
"""
