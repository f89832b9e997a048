"""`torch.utils._pytree`, which many libraries import, over nove's one tree map."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from nove.backend.trees import leaves, map_leaves
from nove.errors import ArgumentError


class TreeSpec(NamedTuple):
    """A tree's containers, with None for each leaf."""

    skeleton: Any
    num_leaves: int


def tree_flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    """The leaves, and what `tree_unflatten` needs to put them back."""
    found: list[Any] = []
    skeleton = map_leaves(found.append, tree)
    return found, TreeSpec(skeleton, len(found))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    """The tree that has these leaves."""
    stack = [*leaves][::-1]
    if len(stack) != treespec.num_leaves:
        raise ArgumentError(f"The tree has {treespec.num_leaves} leaves, not {len(stack)}.")
    return map_leaves(lambda _: stack.pop(), treespec.skeleton)


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """`tree` with `func` applied to each leaf, and to those in the same place in `rests`."""
    columns, specs = zip(*map(tree_flatten, (tree, *rests)), strict=True)
    if len({repr(spec) for spec in specs}) > 1:  # equal dicts may differ in order
        raise ArgumentError("tree_map needs trees of one structure, with their keys in one order.")
    return tree_unflatten(map(func, *columns), specs[0])


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map` for the leaves of a type."""
    return map_leaves(lambda leaf: func(leaf) if isinstance(leaf, kind) else leaf, tree)


tree_leaves = leaves
