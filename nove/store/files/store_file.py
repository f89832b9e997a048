"""What a store puts in its file, and which file that is."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

from nove.autograd.tensor import array_of
from nove.store.files.format import Notes, checksum
from nove.store.files.shards import index_path
from nove.store.files.storage import AnyPath
from nove.store.files.writer import Contents
from nove.store.load.match import tie_groups
from nove.store.load.sources import store_file
from nove.store.tree import Store, all_tensors

_unnamed_files: WeakKeyDictionary[Store, set[AnyPath]] = WeakKeyDictionary()
"""The files that each store was saved to or loaded from while it had no name of its own."""


def contents_of(store: Store, leave_out: Collection[str] = (), extra: Any = None) -> Contents:
    """The store's live arrays under its root, tied ones once. Hold `exclusive()` while using them.

    A tensor whose names are all in `leave_out` gives only its checksum, for a load to compare.
    """
    root, tensors = store.name, all_tensors(store)
    arrays, tied, omitted = {}, {}, {}
    for group in tie_groups(tensors):
        array, keys = array_of(tensors[group[0]]), [f"{root}.{name}" for name in group]
        if all(name in leave_out for name in group):
            omitted.update({key: checksum(key, array) for key in keys})
        else:
            arrays[keys[0]] = array
            tied.update(dict.fromkeys(keys[1:], keys[0]))
    return Contents(arrays, Notes(root, tied, omitted, extra=extra))


def note_file(store: Store, path: AnyPath) -> None:
    """Remember a save or a load, since becoming an attribute may yet give the store a name."""
    if store._name is None:
        _unnamed_files.setdefault(store, set()).add(store_file(path, store.name).resolve())


def warn_if_renamed(store: Store, path: AnyPath) -> None:
    """After a save to a folder, warn if the store's earlier file there has been left behind."""
    old, new = store_file(path, "model"), store_file(path, store.name)
    used = old != new and old.resolve() in _unnamed_files.get(store, ())
    if used and (old.exists() or index_path(old).exists()):
        warnings.warn(
            f"This store was saved to {new}, and {old} still has its earlier values, which a new "
            f"model would load. It has been named {store.name!r} since, as happens when a Module "
            'becomes an attribute. Set store.name = "model", or give the path of the file.',
            stacklevel=3,
        )
