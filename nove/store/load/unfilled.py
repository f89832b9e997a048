"""Buffers that no load can fill, since they are not saved, and that have no values yet."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from nove.autograd.tensor import Storage, Tensor, array_of, stamp_of
from nove.store.patterns import join
from nove.store.tree import Store, all_tensors, transient_names, walk

_SHOWN = 4
_unset: WeakKeyDictionary[Storage, tuple[int, int]] = WeakKeyDictionary()
"""The memory that `to_empty` gave to buffers, with the rest of their stamps at that moment."""


def mark_unset(buffers: Iterable[Tensor]) -> None:
    """Note that these buffers hold no values until they are next written to."""
    for buffer in buffers:
        stamp = stamp_of(buffer)
        _unset[stamp[0]] = stamp[1:]


def _is_unfilled(buffer: Tensor | None) -> bool:
    if buffer is None or not array_of(buffer).size:
        return False
    stamp = stamp_of(buffer)
    return buffer.is_meta or _unset.get(stamp[0]) == stamp[1:]


def warn_of_unfilled(root: Store) -> None:
    """After a load, name such buffers. The load's report has the saved tensors that it left."""
    names = [
        join(path, name)
        for path, store in walk(root, once=True)
        for name in sorted(transient_names(store))
        if _is_unfilled(store._buffers.get(name))
    ]
    if names and not all(tensor.is_meta for tensor in all_tensors(root).values()):
        more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
        warnings.warn(
            f"These buffers are not persistent, so the load left them without values: "
            f"{', '.join(names[:_SHOWN])}{more}. Compute and assign them before using the model, "
            'or make them with device="cpu" in __init__.',
            stacklevel=5,
        )
