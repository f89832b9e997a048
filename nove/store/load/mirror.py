"""A store over tensors that belong to others, so that a load can fill just those."""

from __future__ import annotations

from collections.abc import Mapping

from nove.autograd.tensor import Tensor
from nove.store.paramstore import ParamStore


def mirror(tensors: Mapping[str, Tensor]) -> ParamStore:
    """A store that holds these very tensors under these dotted names."""
    root = ParamStore()
    for name, tensor in tensors.items():
        store, (*path, last) = root, name.split(".")
        for segment in path:
            if segment not in store.children:
                store.set_child(ParamStore(segment))
            store = store[segment]
        store.set_buffer(last, tensor)
    return root
