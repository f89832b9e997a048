"""Lists of callbacks, each of which its owner can take away again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

H = TypeVar("H")


class RemovableHandle:
    """Returned when a hook is registered. `remove()`, or leaving a `with` block, unregisters it."""

    def __init__(self, entries: list[tuple[RemovableHandle, H]]) -> None:
        self._entries = entries

    @property
    def id(self) -> int:
        """A number that no other registered hook has."""
        return id(self)

    def remove(self) -> None:
        """Unregister the hook, if it is still registered."""
        for entry in list(self._entries):
            if entry[0] is self:
                self._entries.remove(entry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks(Generic[H]):
    """Hooks in order of registration. They may be added or removed while they run."""

    def __init__(self) -> None:
        self.entries: list[tuple[RemovableHandle, H]] = []

    def add(self, hook: H, first: bool = False) -> RemovableHandle:
        """Register `hook`, after the others unless `first`."""
        handle = RemovableHandle(self.entries)
        self.entries.insert(0 if first else len(self.entries), (handle, hook))
        return handle

    def __iter__(self) -> Iterator[H]:
        return iter([hook for _, hook in self.entries])

    def __len__(self) -> int:
        return len(self.entries)


GLOBAL_HOOKS: list[list[Any]] = []
"""The entries of all `global_hooks`, which a compiled function guards."""


def global_hooks() -> Hooks[Any]:
    """Hooks that belong to no one object."""
    hooks: Hooks[Any] = Hooks()
    GLOBAL_HOOKS.append(hooks.entries)
    return hooks
