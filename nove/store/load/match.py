"""The third stage of a load: pairing names with the store's, and values with its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nove.autograd.parameter import Uninitialized, open_sizes
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.backend.devices import to_host
from nove.backend.dtypes import CATEGORY, INTEGRAL, Array, is_inexact, upcast_array
from nove.store.files.format import raw_bytes
from nove.store.flags import group_names, refuse_split_ties
from nove.store.patterns import Patterns, select


class Match(NamedTuple):
    """How the names of a source and of a store line up."""

    filled: list[list[str]]
    """For each tensor that the source has under any of its names, all of those names."""
    skipped: list[str]
    missing: list[str]
    unexpected: list[str]


class Misfit(NamedTuple):
    """A name that both sides have, with values that cannot be loaded."""

    name: str
    kind: str
    detail: str
    transposed: bool = False


def tie_groups(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    """The names, with those that hold the very same array together."""
    return group_names({name: id(array_of(tensor)) for name, tensor in tensors.items()})


def match_names(offered: Mapping[str, str], tensors: Mapping[str, Tensor], skip: Patterns) -> Match:
    """Compare the names both ways, leaving out on both sides what `skip` selects."""
    names = {**tensors, **offered}
    skipped, groups = select(skip, names), tie_groups(tensors)
    if skipped:
        refuse_split_ties(groups, skipped, "skip")
    filled, missing = [], []
    for group in groups:
        if group[0] in skipped:
            continue
        if any(name in offered for name in group):
            filled.append(group)
        else:
            missing += group
    unexpected = [name for name in offered if name not in tensors and name not in skipped]
    return Match(filled, [name for name in names if name in skipped], missing, unexpected)


def lazy_target(tensor: Uninitialized, shape: tuple[int, ...]) -> Array:
    """For `fit`: an array like the one that the tensor becomes if it is offered this shape."""
    sizes = open_sizes(tensor)
    if sizes is not None and shape != (0,):  # which is how one was saved that had no shape either
        offered = shape if len(shape) == len(sizes) else (0,) * len(sizes)
        shape = tuple(m if n is None else n for n, m in zip(sizes, offered, strict=True))
    return np.broadcast_to(np.empty((), dtype_of(tensor)), shape)


def fit(name: str, value: Array, target: Array, side: str) -> Array | Misfit:
    """`value` in the dtype of `target`, or why it cannot stand for it. `side` names its source."""
    if value.shape != target.shape:
        transposed = value.ndim == 2 and value.shape[::-1] == target.shape
        detail = f"{side} {value.shape}, store {target.shape}"
        return Misfit(name, "wrong shape", detail, transposed)
    if value.dtype == target.dtype:
        return value
    detail = f"{side} {value.dtype}, store {target.dtype}"
    if max(CATEGORY[value.dtype], INTEGRAL) != max(CATEGORY[target.dtype], INTEGRAL):
        return Misfit(name, "wrong dtype", detail)
    values = upcast_array(to_host(value))
    with np.errstate(all="ignore"):
        cast = values.astype(target.dtype)
        if is_inexact(cast.dtype):
            finite = np.isfinite(cast)
            survived = finite.all() or np.array_equal(finite, np.isfinite(values))
        else:
            survived = np.array_equal(cast, values)
    return cast if survived else Misfit(name, "overflow", detail)


def same_values(one: Array, other: Array) -> bool:
    """Whether two arrays of one dtype and shape have the same bits."""
    if one is other:
        return True
    first, second = raw_bytes(one), raw_bytes(other)
    if first.ctypes.data == second.ctypes.data:
        return True
    step = 1 << 22  # in pieces, so that the comparison is not itself the size of a tensor
    pieces = (slice(start, start + step) for start in range(0, first.size, step))
    return all(np.array_equal(first[piece], second[piece]) for piece in pieces)
