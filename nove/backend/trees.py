"""Trees: values nested in mappings, lists and tuples, as batches and a model's outputs are."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nove.errors import ArgumentError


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


def with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    """`tree` with `values` in the place of its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)


def matched(name: str, prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that is in its place or above it."""
    if not isinstance(prefix, Mapping | list | tuple):
        return [prefix] * len(leaves(tree))
    keys: Iterable[Any]
    if isinstance(prefix, Mapping):
        keys, fits = tree, isinstance(tree, Mapping) and prefix.keys() == tree.keys()
    else:
        keys, fits = range(len(prefix)), isinstance(tree, list | tuple) and len(prefix) == len(tree)
    if not fits:
        ours, theirs = (map_leaves(lambda _: "*", each, _outline) for each in (prefix, tree))
        raise ArgumentError(f"{name} has the structure {ours}, which does not fit {theirs}.")
    return [leaf for key in keys for leaf in matched(name, prefix[key], tree[key])]


def _outline(container: Any, items: Any) -> str:
    if isinstance(items, dict):
        return "{" + ", ".join(f"{key}: {item}" for key, item in items.items()) + "}"
    return f"({', '.join(items)})"
