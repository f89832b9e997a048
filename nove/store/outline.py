"""A store, or any dotted names with shapes, as an indented tree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nove.autograd.tensor import array_of
from nove.store.files.format import MAX_NESTING
from nove.store.patterns import join
from nove.store.tree import Store, own_tensors, walk


class Leaf(NamedTuple):
    """A tensor's line."""

    shape: tuple[int, ...]
    dtype: str
    note: str = ""
    tied_to: str | None = None
    """An earlier name of the same tensor, under which its values are counted."""


class _Branch:
    def __init__(self) -> None:
        self.leaves: dict[str, Leaf] = {}
        self.branches: dict[str, _Branch] = {}
        self.tensors = self.values = 0
        self.note = ""

    def trail(self, segments: list[str]) -> list[_Branch]:
        """The branches from this one down to `segments`, made where needed."""
        trail = [self]
        for segment in segments:
            if segment not in trail[-1].branches:
                trail[-1].branches[segment] = _Branch()
            trail.append(trail[-1].branches[segment])
        return trail

    def lines(self, name: str, indent: str) -> Iterator[str]:
        counts = f"{_count(self.tensors, 'tensor')}, {_count(self.values, 'value')}"
        yield f"{indent}{printable(name)}  [{counts}]  {self.note}".rstrip()
        names = max(map(len, self.leaves), default=0)
        shapes = max((len(str(leaf.shape)) for leaf in self.leaves.values()), default=0)
        for key, leaf in self.leaves.items():
            tie = "" if leaf.tied_to is None else f"tied to {printable(leaf.tied_to)}"
            notes = ", ".join(filter(None, [leaf.note, tie]))
            row = f"{printable(key):<{names}}  {leaf.shape!s:<{shapes}}  {leaf.dtype}  {notes}"
            yield f"{indent}  {row}".rstrip()
        for key, branch in self.branches.items():
            yield from branch.lines(key, indent + "  ")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(name: str) -> str:
    """`name`, with control characters escaped so that it cannot command a terminal."""
    return name if name.isprintable() else repr(name)[1:-1]


def render(title: str, leaves: Mapping[str, Leaf], branches: Mapping[str, str]) -> str:
    """The tree of `leaves`. `branches` gives notes by path, and adds those that hold no leaf."""
    root = _Branch()
    for path, note in branches.items():
        root.trail(path.split(".", MAX_NESTING) if path else [])[-1].note = note
    for name, leaf in leaves.items():
        *segments, last = name.split(".", MAX_NESTING)
        trail = root.trail(segments)
        trail[-1].leaves[last] = leaf
        for branch in trail:
            branch.tensors += 1
            branch.values += math.prod(leaf.shape) if leaf.tied_to is None else 0
    return "\n".join(root.lines(title, ""))


def render_store(root: Store) -> str:
    """The tree of a store's saved tensors."""
    leaves, branches = {}, {}
    first: dict[int, str] = {}
    for path, store in walk(root):
        branches[path] = "frozen" if store._frozen else ""
        for key, tensor in own_tensors(store).items():
            name, array = join(path, key), array_of(tensor)
            notes = [] if tensor.device.type == "cpu" else [str(tensor.device)]
            if key in store._buffers:
                notes.append("buffer")
            elif not tensor.requires_grad:
                notes.append("no grad")
            original = first.setdefault(id(array), name)
            tied_to = None if original == name else original
            leaves[name] = Leaf(array.shape, array.dtype.name, ", ".join(notes), tied_to)
    return render(root.name, leaves, branches)
