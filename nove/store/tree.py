"""The tree of names under a `ParamStore`: registration, look-up and walking."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any, Self, TypeVar

from nove.autograd.modes import mode
from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend.lock import updating
from nove.errors import DTypeError, StoreError
from nove.store.patterns import hint, join

V = TypeVar("V")

_ANCESTRY = object()  # claimed by each new child, so that two threads cannot close a cycle


def check_name(name: object) -> str:
    """`name`, if it can be one segment of a dotted name and the name of a file."""
    if not isinstance(name, str):
        raise DTypeError(f"A name must be a string, not {type(name).__name__}.")
    if not name or "." in name or "/" in name or "\\" in name or "\0" in name:
        raise StoreError(
            f"{name!r} cannot be a name: it must be non-empty, with no dot, slash, "
            "backslash or NUL."
        )
    return name


class View(Mapping[str, V]):
    """A read-only view of a dict, safe to iterate over while another thread registers."""

    def __init__(self, entries: dict[str, V]) -> None:
        self._entries = entries

    def __getitem__(self, name: str) -> V:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries.copy())

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> ItemsView[str, V]:
        return self._entries.copy().items()

    def values(self) -> ValuesView[V]:
        return self._entries.copy().values()

    def __repr__(self) -> str:
        return repr(self._entries.copy())


class Tree:
    """Parameters, buffers and children, each under a name that is unique among all three."""

    _attributes: dict[str, Any] | None = None
    """The `__dict__` of the owner, if any, kept up to date so that reading it costs nothing."""
    _loaded = False
    """Whether a load has filled any of the direct tensors."""

    def __init__(self, name: str | None = None) -> None:
        self._name = None if name is None else check_name(name)
        self._params: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._children: dict[str, Self | None] = {}
        self._transient: set[str] = set()

    @property
    def name(self) -> str:
        """What this store's file and that file's root are called: "model" until it is named."""
        return self._name or "model"

    @name.setter
    def name(self, name: str) -> None:
        self._name = check_name(name)

    @property
    def params(self) -> Mapping[str, Parameter | None]:
        """The direct parameters, in order of registration."""
        return View(self._params)

    @property
    def buffers(self) -> Mapping[str, Tensor | None]:
        """The direct buffers, in order of registration."""
        return View(self._buffers)

    @property
    def children(self) -> Mapping[str, Self | None]:
        """The direct children, in order of registration."""
        return View(self._children)

    def set_param(self, name: str, param: Parameter | None) -> None:
        """Register a parameter, in the place of whatever has that name."""
        if param is not None and not isinstance(param, Parameter):
            raise DTypeError(
                f"Parameter {name!r} must be an nn.Parameter or None, not {type(param).__name__}."
            )
        with updating((self,)):
            self._put(self._params, name, param, param)

    def set_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Register a tensor that is not trained. It is saved only if `persistent`."""
        if tensor is not None and not isinstance(tensor, Tensor):
            raise DTypeError(
                f"Buffer {name!r} must be a Tensor or None, not {type(tensor).__name__}."
            )
        if mode.undo is not None and name in self._buffers:
            old = self._buffers[name]
            mode.undo.callback(self.set_buffer, name, old, name not in self._transient)
        with updating((self,)):
            self._put(self._buffers, name, tensor, tensor)
            if not persistent:
                self._transient.add(name)

    def set_child(self, child: Self, name: str | None = None) -> None:
        """Hold another store under `name`, by default its own."""
        if not isinstance(child, Tree):
            raise DTypeError(f"A child must be a ParamStore, not {type(child).__name__}.")
        self._set_child(child.name if name is None else name, child, child)

    def _set_child(self, name: str, child: Self | None, attribute: object) -> None:
        with updating((self, _ANCESTRY)):
            if child is not None and any(store is self for _, store in child._walk(once=True)):
                raise StoreError(f"Child {name!r} would make a cycle: it holds this store.")
            self._put(self._children, name, child, attribute)

    def _put(self, kind: dict[str, V], name: str, value: V, attribute: object) -> None:
        kind[check_name(name)] = value
        self._transient.discard(name)
        for other in self._kinds():
            if other is not kind:
                other.pop(name, None)
        if self._attributes is not None:
            self._attributes[name] = attribute

    def remove(self, name: str) -> None:
        """Take away the direct entry or child called `name`."""
        with updating((self,)):
            if not self._holds(name):
                raise KeyError(f"Store {self.name!r} has no direct entry {name!r}.")
            for kind in self._kinds():
                kind.pop(name, None)
            self._transient.discard(name)
            if self._attributes is not None:
                self._attributes.pop(name, None)

    def _kinds(self) -> tuple[dict[str, Any], ...]:
        return self._params, self._buffers, self._children

    def _holds(self, name: str) -> bool:
        return name in self._params or name in self._buffers or name in self._children

    def _find(self, name: str) -> Any:
        found: Any = self
        for segment in name.split("."):
            kinds = found._kinds() if isinstance(found, Tree) else ()
            found = next((kind for kind in kinds if segment in kind), {})[segment]
        return found

    def __getitem__(self, name: str) -> Any:
        """The parameter, buffer or child with this dotted name."""
        if not isinstance(name, str):
            raise DTypeError(f"A store is indexed by dotted name, not by {type(name).__name__}.")
        try:
            return self._find(name)
        except KeyError:
            near = hint(name, self._tensors())
            raise KeyError(f"Store {self.name!r} has nothing called {name!r}.{near}") from None

    def __contains__(self, name: object) -> bool:
        try:
            self._find(str(name))
        except KeyError:
            return False
        return True

    def _walk(self, once: bool = False) -> Iterator[tuple[str, Self]]:
        """Each store and its path, parents first. With `once`, a shared one has its first path."""
        pending, seen = [("", self)], set()
        while pending:
            path, store = pending.pop()
            if once and id(store) in seen:
                continue
            seen.add(id(store))
            yield path, store
            for name, child in reversed(store._children.copy().items()):
                if child is not None:
                    pending.append((join(path, name), child))

    def _direct(self, transient: bool = False) -> dict[str, Tensor]:
        """This store's own tensors: those that are saved, and with `transient` the others too."""
        return {
            name: tensor
            for name, tensor in {**self._params, **self._buffers}.items()
            if tensor is not None and (transient or name not in self._transient)
        }

    def _tensors(self, transient: bool = False) -> dict[str, Tensor]:
        """`_direct` for the whole tree, by dotted name."""
        return {
            join(path, name): tensor
            for path, store in self._walk()
            for name, tensor in store._direct(transient).items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        # Empty but usable from the start: a hook may lead back to an owner that is built first.
        return blank, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        # Copies of the containers, so that a shallow copy registers on its own.
        with updating((self,)):
            return {
                key: value.copy() if isinstance(value, (dict, set)) else value
                for key, value in vars(self).items()
                if key != "_attributes"
            }


def blank(kind: type[Tree]) -> Tree:
    """An empty store for a copy to fill. Pickles refer to this name, so it must not move."""
    store = object.__new__(kind)
    Tree.__init__(store)
    return store
