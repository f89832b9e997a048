"""Attention while decoding, over KV-cache buffers that it writes to. It has no gradient."""

from __future__ import annotations

from nove.autograd.primitive import Primitive
from nove.backend.dtypes import Array
from nove.kernels import decoding as kernels


def _attend_next(
    query: Array,
    key: Array,
    value: Array,
    keys: list[Array],
    values: list[Array],
    lengths: Array,
    scale: float,
) -> Array:
    new = query[0].swapaxes(0, 1), key[0].swapaxes(0, 1), value[0].swapaxes(0, 1)
    return kernels.attend_next(*new, keys, values, lengths, scale).swapaxes(0, 1)[None]


attend_next = Primitive("attend_next", _attend_next, writes=("keys", "values"))
"""`nove.kernels.decoding.attend_next`, with new tokens and result `(1, heads, sequences, width)`.

`lengths` is a tensor on the host, so that one trace serves until the buffers are full.
"""
