"""Nested state, reduced to what a file can hold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.trees import like, map_leaves


def plain(value: Any, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Any:
    """`value` in new containers of their types, with Python's numbers and `convert`ed tensors."""

    def reduced(leaf: Any) -> Any:
        if isinstance(leaf, np.generic) and leaf.dtype.kind not in "mM":
            return leaf.item()
        return convert(leaf) if isinstance(leaf, Tensor) else leaf

    return map_leaves(reduced, value, _with_plain_keys)


def _with_plain_keys(container: Any, items: Any) -> Any:
    if isinstance(container, dict):
        return like(container, {plain(key): item for key, item in items.items()})
    # Any other mapping stays as it is, for a save to refuse.
    return container if isinstance(items, dict) else like(container, items)


def copied(value: Any) -> Any:
    """`plain(value)`, sharing no memory with `value`."""
    return plain(value, lambda tensor: tensor.detach().clone())
