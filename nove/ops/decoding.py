"""Attention over KV-cache buffers, `(1, heads, capacity, width)`. It has no gradient."""

from typing import Any

from nove.autograd.primitive import Primitive, parameters_of
from nove.backend.dtypes import Array
from nove.kernels import decoding as kernels


def _attend_next(query: Array, key: Array, value: Array, *rest: Any) -> Array:
    new = query[0].swapaxes(0, 1), key[0].swapaxes(0, 1), value[0].swapaxes(0, 1)
    return kernels.attend_next(*new, *rest).swapaxes(0, 1)[None]


_PARAMETERS = parameters_of(kernels.attend_next)
attend_next = Primitive(
    "attend_next", _attend_next, writes=("keys", "values"), parameters=_PARAMETERS, launch_only=True
)
"""`nove.kernels.decoding.attend_next`, with new tokens and result `(1, heads, sequences, width)`.

`lengths` is a tensor on the host, so that one trace serves until the buffers are full.
"""
