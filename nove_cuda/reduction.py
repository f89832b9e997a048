"""Folds over any axes, by generated kernels. The order of a sum depends only on the layout."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np

from nove.backend.dtypes import (
    BOOL,
    INT64,
    Array,
    NumpyDType,
    compute_type,
    is_floating,
    widest_type,
)
from nove.kernels import reduction as portable
from nove.kernels.program import Steps, program_for
from nove_cuda import geometry
from nove_cuda.codegen import TYPES, Formula, compiled, formula_of, formula_struct, macros
from nove_cuda.geometry import Axis, Form, form_of
from nove_cuda.launch import THREADS, VECTOR_BYTES, cupy, generated, source
from nove_cuda.loops import WORTH_VECTORS

_COMBINE = {
    "add": "a + b", "multiply": "a * b", "maximum": "maximum(a, b)", "minimum": "minimum(a, b)",
    "logical_and": "a && b", "logical_or": "a || b", "argmax": "a > b", "argmin": "a < b",
}  # fmt: skip
_PLACES = "argmax", "argmin"
_PLACE_BYTES = 16
_BLOCKS = 1024  # which fill a large GPU
_LEAST_SHARE = 16  # terms for a thread, below which a second launch costs more than it saves
_UNCHANGED = program_for(lambda m, total: total, [None])


def _start(combine: str, dtype: NumpyDType) -> str:
    """The total of no terms."""
    if combine not in ("maximum", "minimum"):
        return str(int(combine in ("multiply", "logical_and")))
    if is_floating(dtype):
        return "MINUS_INFINITY" if combine == "maximum" else "-MINUS_INFINITY"
    limits = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return f"(V){limits[combine == 'minimum'] % 2**64}ull"


@cache
def _kernel(
    combine: str,
    steps: Steps,
    computed_in: NumpyDType,
    dtype: NumpyDType,
    is_second: bool,
    **settings: object,
) -> Callable[..., None]:
    places = combine in _PLACES
    code = formula_struct(steps, computed_in, [computed_in]) + macros(
        NAME=f"fold_{combine}",
        IN="Total" if is_second else TYPES[dtype],
        TERM="Total" if is_second else "V",
        OUT=TYPES[INT64 if places else dtype],
        PLACES=int(places),
        START=_start(combine, computed_in),
        **{"COMBINE(a, b)": f"({_COMBINE[combine]})"},
        **settings,
    )
    return compiled(code + source("reduction.cuh"), f"fold_{combine}", "qqqs")


def _power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1


def _stage(
    combine: str,
    finish: Formula,
    dtype: NumpyDType,
    kept: list[Axis],
    folded: list[Axis],
    is_aligned: bool,
    is_second: bool = False,
) -> tuple[Callable[[int, int, int], None], int]:
    """A launch of the addresses of the result, the parts and the terms, and how many parts."""
    across = kept[0][0] == 1 or abs(folded[0][1]) < abs(kept[0][1])
    axes, lanes = folded + kept if across else kept + folded, min(VECTOR_BYTES // dtype.itemsize, 8)
    is_large = geometry.count_of(axes) >= WORTH_VECTORS
    if not (is_aligned and is_large and geometry.is_vectorised(axes, 0, lanes)):
        lanes = 1
    kept = geometry.in_vectors(kept, 1 if across else lanes)
    folded = geometry.in_vectors(folded, lanes if across else 1)
    results, terms = geometry.count_of(kept), geometry.count_of(folded)
    # Unless it is across, a warp's threads should read neighbours, which belong to other teams.
    room = THREADS if across else THREADS // min(_power_of_two(2 * results - 1), 32)
    team = min(room, _power_of_two(terms // 2))
    blocks = -(-results // (THREADS // team))
    parts = 1 if is_second else max(1, min(_BLOCKS // blocks, terms // (team * _LEAST_SHARE)))
    start = _kernel(
        *(combine, finish.steps, finish.computed_in, dtype, is_second),
        KEPT=len(kept),
        FOLDED=len(folded),
        LANES=lanes,
        ACROSS=int(across),
        COUNTER=geometry.counter_type(max(results, terms)),
    )
    plan = struct.pack("q", team) + geometry.packed(kept) + geometry.packed(folded)
    grid, plan = (blocks, parts), plan + finish.constants
    return (lambda *addresses: start(grid, THREADS, *addresses, plan)), parts


@lru_cache(maxsize=1024)
def _folder(
    form: Form, chosen: tuple[int, ...], keepdim: bool, combine: str, finish: Any, is_aligned: bool
) -> Callable[[int], Array] | None:
    shape, strides, dtype = form
    if dtype not in TYPES or 0 in shape:
        return None
    count = prod(shape[axis] for axis in chosen)
    program = _UNCHANGED if finish is None else program_for(finish, [None, count])
    is_long = combine == "add" and count > portable.LONG_SUM
    if (formula := formula_of(program, (widest_type if is_long else compute_type)(dtype))) is None:
        return None
    order, steps = geometry.memory_order(shape, strides), geometry.stretched(form, shape)
    kept, folded = (
        geometry.merged(((shape[at], steps[at]) for at in order if (at in chosen) == flag), 1)
        for flag in (False, True)
    )
    axes = [at for at in range(len(shape)) if keepdim or at not in chosen]
    allocate = geometry.allocator(
        geometry.dense_form(
            tuple(1 if at in chosen else shape[at] for at in axes),
            INT64 if combine in _PLACES else dtype,
            [axes.index(at) for at in order if at in axes],
        )
    )
    first, parts = _stage(combine, formula, dtype, kept, folded, is_aligned)
    size = geometry.count_of(kept)
    if parts > 1:
        second, _ = _stage(combine, formula, dtype, [(size, 1)], [(parts, size)], False, True)
    each = _PLACE_BYTES if combine in _PLACES else formula.computed_in.itemsize

    def run(address: int) -> Array:
        result = allocate()
        if parts == 1:
            first(result.data.ptr, 0, address)
        else:
            totals = cupy().cuda.alloc(parts * size * each)
            first(0, totals.ptr, address)
            second(result.data.ptr, 0, totals.ptr)
        return result

    return run


@generated(portable.fold)
def fold(x: Array, axes: tuple[int, ...], keepdim: bool, combine: str, finish: Any) -> Any:
    """It also takes "argmax" and "argmin" for `combine`, with one axis."""
    address = x.data.ptr
    run = _folder(form_of(x), tuple(axes), keepdim, combine, finish, not address % VECTOR_BYTES)
    return NotImplemented if run is None else run(address)
