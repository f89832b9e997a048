"""Gathering along an axis, which checks the indices as it goes."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from nove.backend.devices import IndexRange, backend_of
from nove.backend.dtypes import INT64, Array
from nove.kernels import indexing as portable
from nove_cuda import geometry
from nove_cuda.codegen import BITS, TYPES, compiled, macros
from nove_cuda.geometry import Form, form_of
from nove_cuda.launch import THREADS, VECTOR_BYTES, blocks_for, generated, source
from nove_cuda.loops import axes_for

_UNCHECKED = 0, 0, 0, 0


@cache
def _kernel(**settings: object) -> Callable[..., None]:
    return compiled(macros(**settings) + source("gather.cuh"), "gather", "qqqqqqqs")


@lru_cache(maxsize=1024)
def _gatherer(x: Form, ids: Form, axis: int, is_aligned: bool) -> Callable[..., Array] | None:
    shape, strides, dtype = x
    target = geometry.dense_form(portable.gathered_shape(shape, ids[0], axis), dtype)
    if ids[2] != INT64 or dtype.itemsize not in BITS or 0 in shape + target[0]:
        return None
    if len(ids[0]) == 1:
        after = len(shape) - axis - 1
        ids = (*ids[0], *[1] * after), (*ids[1], *[0] * after), INT64
    axes = axes_for(target, ids, (portable.resized(shape, axis, 1), strides, dtype))
    stride, lanes = geometry.stretched(x, shape)[axis], VECTOR_BYTES // dtype.itemsize
    are_rows = not axes[0][2] and geometry.is_vectorised(axes, 2, lanes) and not stride % lanes
    axes = geometry.in_vectors(axes, lanes := lanes if is_aligned and are_rows else 1)
    count, element = geometry.count_of(axes), TYPES[BITS[dtype.itemsize]]
    start = _kernel(E=element, RANK=len(axes), LANES=lanes, COUNTER=geometry.counter_type(count))
    plan = struct.pack("qq", shape[axis], stride) + geometry.packed(axes)
    allocate, blocks = geometry.allocator(target), blocks_for(count)

    def run(*arguments: int) -> Array:
        result = allocate()
        start(blocks, THREADS, result.data.ptr, *arguments, plan)
        return result

    return run


@generated(portable.gather)
def _gather(x: Array, ids: Array, axis: int, allowed: IndexRange | None) -> Any:
    address = x.data.ptr
    run = _gatherer(form_of(x), form_of(ids), axis, not address % VECTOR_BYTES)
    if run is None or type(ids) is not type(x):
        return NotImplemented
    backend: Any = backend_of(x)
    return run(ids.data.ptr, address, *(backend.index_check(allowed) if allowed else _UNCHECKED))
