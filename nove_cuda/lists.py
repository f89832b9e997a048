"""One launch for many tensors, whose addresses go to the kernel among its arguments."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain, repeat
from typing import Any

from nove.backend.dtypes import FLOAT32, Array
from nove.kernels.elementwise import copy_like
from nove_cuda.geometry import dense_order, form_of
from nove_cuda.launch import THREADS, Unsupported, launch

# These are as in `source/lists.cu`.
MOST_TENSORS = 72
_CHUNK = 8192
_NUMBERS, _STATES = 8, 3


@cache
def _table(count: int) -> struct.Struct:
    spare = 4 * (MOST_TENSORS - count)
    return struct.Struct(f"={'dq' * _NUMBERS}q{count}i{spare}x{count * (3 + _STATES)}q")


def blocks_of(size: int) -> int:
    """How many blocks work on a tensor."""
    return -(-size // _CHUNK)


def launch_table(
    name: str, like: Array, rows: Sequence[Sequence[int]], numbers: Sequence[float], *args: Any
) -> None:
    """Start a kernel that takes `args` and a `Table`, once for each `MOST_TENSORS` of the rows.

    A row is an `Entry`. The kernel reads a number from its `address`, if it has one.
    """
    padded = *numbers, *[0] * (_NUMBERS - len(numbers))
    head = [word for x in padded for word in (x, getattr(x, "address", 0))]
    done = 0
    for start in range(0, len(rows), MOST_TENSORS):
        part = rows[start : start + MOST_TENSORS]
        *firsts, blocks = accumulate([-(-row[0] // _CHUNK) for row in part], initial=0)
        table = _table(len(part)).pack(*head, len(part), *firsts, *chain.from_iterable(part))
        if blocks:
            launch(name, like, blocks, THREADS, *args, done, table)
        done += blocks


def can_update(values: Sequence[Any], *states: Sequence[Any] | None) -> bool:
    """Whether values of one dtype have no gaps, and float32 states lie as they do."""
    forms = [*map(form_of, values)]
    orders = [*map(dense_order, forms)]
    if None in orders or len(dtypes := {form[2] for form in forms}) > 1:
        return False
    for state in filter(None, states):
        if (own := [*map(form_of, state)]) == forms and dtypes == {FLOAT32}:
            continue
        if {form[2] for form in own} != {FLOAT32} or [*map(dense_order, own)] != orders:
            return False
    return True


def _laid_out_as(value: Array, other: Array) -> Array:
    if value.strides == other.strides and value.itemsize == other.itemsize:
        return other
    if dense_order(form_of(value)) == dense_order(form_of(other)):
        return other
    if value.dtype != other.dtype:
        raise Unsupported
    return copy_like(value, other)


def rows_for(
    values: list[Array], others: list[Array] | None = None, *states: list[Array] | None
) -> tuple[list[tuple[int, ...]], list[Array] | None]:
    """Each tensor's `Entry`, and the copies of `others` that must live until the launch."""
    if not can_update(values, *states) or (others and len({x.dtype for x in others}) > 1):
        raise Unsupported
    others = others and [*map(_laid_out_as, values, others)]
    arrays = values, others, *states, *[None] * (_STATES - len(states))
    columns = ([x.data.ptr for x in each] if each else repeat(0) for each in arrays)
    return [*zip([x.size for x in values], *columns, strict=False)], others


def update(
    rule: str,
    values: list[Array],
    others: list[Array] | None = None,
    states: Sequence[list[Array] | None] = (),
    numbers: Sequence[float] = (),
    factor: Array | None = None,
) -> None:
    """Change each element of `values` and `states` by a rule of `source/lists.cu`."""
    rows, _alive = rows_for(values, others, *states)
    launch_table(f"lists.update RULE={rule}", values[0], rows, numbers, factor)
