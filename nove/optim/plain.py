"""Nested state, reduced to what a file can hold."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor


def plain(value: Any, convert: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Any:
    """`value` in new containers of their types, with Python's numbers and `convert`ed tensors."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return value.item()
    if isinstance(value, dict):
        entries = [(plain(key), plain(item, convert)) for key, item in value.items()]
        mapping = copy.copy(value)
        mapping.clear()
        for key, item in entries:
            mapping[key] = item
        return mapping
    if isinstance(value, list):
        items = copy.copy(value)
        items[:] = [plain(item, convert) for item in value]
        return items
    if isinstance(value, tuple):
        make = getattr(value, "_make", type(value))  # a namedtuple's
        return make([plain(item, convert) for item in value])
    return value


def copied(value: Any) -> Any:
    """`plain(value)`, sharing no memory with `value`."""
    return plain(value, lambda tensor: tensor.detach().clone())
