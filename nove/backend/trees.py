"""Trees: values nested in mappings, lists and tuples, as batches and a model's outputs are."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any


def like(container: Any, items: Any) -> Any:
    """A new container of `container`'s type that holds `items`: a dict for a mapping, else a list.

    A mapping that is no dict and cannot be made from one becomes a dict.
    """
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))(items)  # a namedtuple has `_make`
    if isinstance(container, list | dict | UserDict):
        result: Any = copy.copy(container)  # keeps what a subclass holds beside its items
        result.clear()
        if isinstance(container, list):
            result.extend(items)
        else:
            for key, item in items.items():
                result[key] = item
        return result
    try:
        return type(container)(items)
    except TypeError:
        return items


def map_leaves(
    function: Callable[[Any], Any], tree: Any, rebuild: Callable[[Any, Any], Any] = like
) -> Any:
    """`tree` with `function` applied to each leaf, in containers that `rebuild` makes."""
    if isinstance(tree, Mapping):
        return rebuild(tree, {key: map_leaves(function, tree[key], rebuild) for key in tree})
    if isinstance(tree, list | tuple):
        return rebuild(tree, [map_leaves(function, item, rebuild) for item in tree])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """The leaves of `tree`, in order."""
    found: list[Any] = []
    map_leaves(found.append, tree, lambda container, items: None)
    return found
