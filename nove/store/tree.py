"""Walking a tree of stores: how the stages of a load, and other packages, see a `ParamStore`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, Protocol, Self, TypeVar, runtime_checkable

from nove.autograd.hooks import Hooks
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.store.patterns import join


@runtime_checkable
class Store(Protocol):
    """The state of a `ParamStore`, for the files that it imports."""

    _name: str | None
    _params: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _children: dict[str, Self | None]
    _transient: set[str]
    _frozen: bool
    _loaded: bool
    _load_hooks: Hooks[Any]

    @property
    def name(self) -> str: ...


S = TypeVar("S", bound=Store)


def walk(root: S, once: bool = False) -> Iterator[tuple[str, S]]:
    """Each store and its path, parents first. With `once`, a shared one has its first path."""
    pending, seen = [("", root)], set()
    while pending:
        path, store = pending.pop()
        if once and id(store) in seen:
            continue
        seen.add(id(store))
        yield path, store
        for name, child in reversed(store._children.copy().items()):
            if child is not None:
                pending.append((join(path, name), child))


def own_tensors(store: Store, transient: bool = False) -> dict[str, Tensor]:
    """A store's direct tensors: those that are saved, and with `transient` the others too."""
    return {
        name: tensor
        for name, tensor in {**store._params, **store._buffers}.items()
        if tensor is not None and (transient or name not in store._transient)
    }


def all_tensors(root: Store, transient: bool = False) -> dict[str, Tensor]:
    """`own_tensors` for the whole tree, by dotted name."""
    return {
        join(path, name): tensor
        for path, store in walk(root)
        for name, tensor in own_tensors(store, transient).items()
    }


def registries(store: Store) -> tuple[dict[str, Any], ...]:
    """The live dicts of a store's direct parameters, buffers and children."""
    return store._params, store._buffers, store._children


def transient_names(store: Store) -> set[str]:
    """The live set of a store's direct buffers that are not saved."""
    return store._transient


def kind_of(store: Store, name: str) -> Literal["parameter", "buffer", "child"] | None:
    """What a store holds directly under `name`."""
    if name in store._params:
        return "parameter"
    return "buffer" if name in store._buffers else "child" if name in store._children else None


def is_named(store: Store) -> bool:
    """Whether a store has been given a name."""
    return store._name is not None


def was_loaded(store: Store) -> bool:
    """Whether a load has filled any of a store's direct tensors."""
    return store._loaded


def mark_frozen(store: Store, frozen: bool) -> None:
    """Set one store's `frozen`, and leave its tensors and children as they are."""
    store._frozen = frozen
