"""Patterns: dotted names that select an entry or a subtree, with `*` for any run of characters."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeAlias

from nove.errors import ArgumentError, DTypeError, StoreError

Patterns: TypeAlias = str | Iterable[str]

_MOST_CANDIDATES = 2000  # for a near miss, each of which costs a comparison of strings


def as_list(patterns: Patterns) -> list[str]:
    """One pattern or several, as a list."""
    several = isinstance(patterns, Iterable) and not isinstance(patterns, str)
    listed = list(patterns) if several else [patterns]
    if not all(isinstance(pattern, str) for pattern in listed):
        raise ArgumentError(f"A pattern is a dotted name or a list of them, not {patterns!r}.")
    return [str(pattern) for pattern in listed]


def matches(pattern: str, name: str) -> bool:
    """Whether `pattern` spells `name` or one of its ancestors."""
    # With a dot after both, an ancestor is any match that starts at the beginning.
    first, *rest = f"{pattern}.".split("*")
    name += "."
    if not name.startswith(first):
        return False
    position = len(first)
    for piece in rest:
        position = name.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True


def select(patterns: Patterns, names: Collection[str]) -> set[str]:
    """The names that any pattern selects. A pattern that selects none raises."""
    selected: set[str] = set()
    for pattern in as_list(patterns):
        found = [name for name in names if matches(pattern, name)]
        if not found:
            raise StoreError(f"The pattern {pattern!r} matches nothing.{hint(pattern, names)}")
        selected.update(found)
    return selected


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `name` may be a misspelling of."""
    import difflib

    candidates = [other for other in names if len(other) < 300][:_MOST_CANDIDATES]
    return next(iter(difflib.get_close_matches(name[:300], candidates, n=1, cutoff=0.7)), None)


def hint(name: str, names: Iterable[str]) -> str:
    """A sentence that offers a name or subtree like `name`, or nothing."""
    depth = name.count(".") + 1
    near = nearest(name, dict.fromkeys(".".join(other.split(".")[:depth]) for other in names))
    return f" Did you mean {near!r}?" if near else ""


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


def join(path: str, name: str) -> str:
    """The dotted name of `name` under `path`. The root's path is empty."""
    return f"{path}.{name}" if path and name else path or name
