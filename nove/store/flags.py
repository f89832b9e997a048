"""Freezing parts of a store, and the flags that record it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypedDict

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import array_of
from nove.backend.lock import exclusive
from nove.errors import StoreError
from nove.store.patterns import Patterns, join, select
from nove.store.tree import Store, all_tensors, own_tensors, walk


class Flags(TypedDict):
    """What is frozen in a store, as plain values."""

    frozen: list[str]
    """The paths of the frozen stores."""
    requires_grad: dict[str, bool]


def set_frozen(root: Store, patterns: Patterns | None, frozen: bool) -> None:
    """Freeze or unfreeze what `patterns` select, or everything."""
    with exclusive():
        stores, tensors = dict(walk(root)), all_tensors(root, transient=True)
        names = [*stores, *tensors]
        chosen = set(names) if patterns is None else select(patterns, names)
        groups = group_names({name: id(array_of(tensor)) for name, tensor in tensors.items()})
        refuse_split_ties(groups, chosen, "freeze" if frozen else "unfreeze")
        for path, store in stores.items():
            own = [join(path, name) for name in (*own_tensors(store), *store._children)]
            if path in chosen or (own and chosen.issuperset(own)):
                store._frozen = frozen
        for name, tensor in tensors.items():
            if name in chosen and isinstance(tensor, Parameter):
                _set_trainable(tensor, not frozen)


def _set_trainable(param: Parameter, trainable: bool) -> None:
    param.requires_grad_(trainable and (param.is_floating_point() or param.is_complex()))
    if not trainable:
        param.grad = None  # or the next step would still apply it


def group_names(identities: Mapping[str, Hashable]) -> list[list[str]]:
    """The names, with those of one identity together, in order of first appearance."""
    groups: dict[Hashable, list[str]] = {}
    for name, identity in identities.items():
        groups.setdefault(identity, []).append(name)
    return list(groups.values())


def refuse_split_ties(groups: Iterable[list[str]], chosen: Collection[str], verb: str) -> None:
    """Raise if some names of a tied tensor are chosen and others are not."""
    for names in groups:
        inside = [name for name in names if name in chosen]
        if inside and len(inside) < len(names):
            outside = next(name for name in names if name not in chosen)
            raise StoreError(
                f"Cannot {verb} {inside[0]!r} without {outside!r}: they are one tied tensor. "
                "Name both, or neither."
            )


def frozen_names(root: Store) -> set[str]:
    """The saved tensors that training leaves alone: idle parameters, and frozen stores' buffers."""
    return {
        join(path, name)
        for path, store in walk(root)
        for name, tensor in own_tensors(store).items()
        if (not tensor.requires_grad if name in store._params else store._frozen)
    }


def read_flags(root: Store) -> Flags:
    """The frozen and `requires_grad` flags of the whole tree."""
    params = {name: t for name, t in all_tensors(root).items() if isinstance(t, Parameter)}
    return {
        "frozen": [path for path, store in walk(root) if store._frozen],
        "requires_grad": {name: param.requires_grad for name, param in params.items()},
    }


def write_flags(root: Store, flags: Flags) -> None:
    """Put back what `read_flags` gave for a store with the same names."""
    frozen = set(flags["frozen"])
    for path, store in walk(root):
        store._frozen = path in frozen
    for name, tensor in all_tensors(root).items():
        if isinstance(tensor, Parameter) and name in flags["requires_grad"]:
            _set_trainable(tensor, flags["requires_grad"][name])
