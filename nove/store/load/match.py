"""The third stage of a load: pairing names with the store's, and values with its tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nove.autograd.parameter import Uninitialized, open_sizes
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.backend.devices import to_host
from nove.backend.dtypes import CATEGORY, INTEGRAL, Array, NumpyDType, is_inexact, upcast_array
from nove.store.files.format import raw_bytes
from nove.store.flags import group_names, refuse_split_ties
from nove.store.load.pieces import cast, pieces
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
    """For `misfit`: an array like the one that the tensor becomes if it is offered this shape."""
    sizes = open_sizes(tensor)
    if sizes is not None and shape != (0,):  # which is how one was saved that had no shape either
        offered = shape if len(shape) == len(sizes) else (0,) * len(sizes)
        shape = tuple(m if n is None else n for n, m in zip(sizes, offered, strict=True))
    return np.broadcast_to(np.empty((), dtype_of(tensor)), shape)


def misfit(name: str, value: Array, target: Array, side: str) -> Misfit | None:
    """Why `value`, once cast, cannot stand for `target`, if so. `side` names its source."""
    if value.shape != target.shape:
        transposed = value.ndim == 2 and value.shape[::-1] == target.shape
        detail = f"{side} {value.shape}, store {target.shape}"
        return Misfit(name, "wrong shape", detail, transposed)
    if value.dtype == target.dtype:
        return None
    detail = f"{side} {value.dtype}, store {target.dtype}"
    if max(CATEGORY[value.dtype], INTEGRAL) != max(CATEGORY[target.dtype], INTEGRAL):
        return Misfit(name, "wrong dtype", detail)
    # NumPy also calls some casts between small floats safe, which are not.
    widens = target.itemsize >= 4 and np.can_cast(value.dtype, target.dtype)
    if widens or all(_survives(piece, target.dtype) for _, piece in pieces(value)):
        return None
    return Misfit(name, "overflow", detail)


def _survives(values: Array, dtype: NumpyDType) -> bool:
    values = upcast_array(to_host(values))
    if not is_inexact(dtype):
        return np.array_equal(cast(values, dtype), values)
    with np.errstate(all="ignore"):
        finite = np.isfinite(cast(values, dtype))
        return finite.all() or np.array_equal(finite, np.isfinite(values))


def same_values(one: Array, other: Array) -> bool:
    """Whether two arrays of one dtype and shape have the same bits."""
    if one is other:
        return True
    first, second = raw_bytes(one), raw_bytes(other)
    if first.ctypes.data == second.ctypes.data:
        return True
    return all(np.array_equal(piece, second[index]) for index, piece in pieces(first))
