"""Modules that hold other modules, by position or by key."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, overload

from nove.backend.lock import exclusive
from nove.errors import ArgumentError, DTypeError
from nove.nn.module import Module


def position(index: int, length: int) -> int:
    """An index that may be negative, counted from the start."""
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"Index {index} is out of range for {length} items.")
    return index % length


class _Sequence(Module):
    """What `Sequential` and `ModuleList` share: children that are found by position."""

    _names_children = False

    def _like(self, modules: dict[str, Module]) -> Self:
        """A container of this kind with some of its modules."""
        raise NotImplementedError

    def _key(self, index: int) -> str:
        keys = list(self.store.children)
        return keys[position(index, len(keys))]

    def _renumber(self, modules: list[Module]) -> None:
        with exclusive():
            for key in self.store.children:
                self.store.remove(key)
            self.extend(modules)

    def __len__(self) -> int:
        return len(self.store.children)

    def __iter__(self) -> Iterator[Module]:
        return map(self.__dict__.__getitem__, list(self.store.children))

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return self._like({key: vars(self)[key] for key in list(self.store.children)[index]})
        return vars(self)[self._key(index)]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._key(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        free = (key for key in map(str, itertools.count(len(self))) if key not in vars(self))
        self.add_module(next(free), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before position `index`, and number them all anew."""
        index = operator.index(index)
        *modules, new = self.append(module)  # which refuses a bad one before any is moved
        modules.insert(index, new)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Module:
        """Take out and return what is at `key`, and number the rest anew."""
        taken = self[key]
        del self[key]
        return taken


class Sequential(_Sequence):
    """Modules applied one after another. One dict in their place gives them names."""

    def __init__(self, *args: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            for index, item in enumerate(args):
                self._adopt(str(index), item)

    def _like(self, modules: dict[str, Module]) -> Any:
        return Sequential(modules)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        if times <= 0:
            raise ArgumentError(f"A Sequential is repeated a positive number of times: {times}.")
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Sequence):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _like(self, modules: dict[str, Module]) -> Any:
        return ModuleList(modules.values())

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            span = f"({start})" if count == 1 else f"({start}-{start + count - 1})"
            lines.append(f"{span}: {text}" if count == 1 else f"{span}: {count} x {text}")
            start += count
        return lines


class ModuleDict(Module):
    """A dict whose modules are registered, in order of insertion."""

    _names_children = False

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def _as_dict(self) -> dict[str, Module]:
        return {key: vars(self)[key] for key in self.store.children}

    def __getitem__(self, key: str) -> Module:
        if key not in self:
            raise KeyError(key)
        return vars(self)[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __len__(self) -> int:
        return len(self.store.children)

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.children)

    def __contains__(self, key: object) -> bool:
        return key in self.store.children

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._as_dict().keys()

    def values(self) -> ValuesView[Module]:
        """The modules."""
        return self._as_dict().values()

    def items(self) -> ItemsView[str, Module]:
        """The keys with their modules."""
        return self._as_dict().items()

    def pop(self, key: str) -> Module:
        """Take out and return the module under `key`."""
        module = self[key]
        self.store.remove(key)
        return module

    def clear(self) -> None:
        """Take out all the modules."""
        for key in self:
            self.store.remove(key)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules, from a mapping or from pairs."""
        if not isinstance(modules, Iterable):
            raise DTypeError(f"ModuleDict takes a mapping or pairs, not {type(modules).__name__}.")
        for key, module in dict(modules).items():
            self[key] = module
