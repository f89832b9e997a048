"""A store, or any dotted names with shapes, as an indented tree."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from nove.autograd.tensor import array_of
from nove.store.files.format import MAX_NESTING
from nove.store.patterns import join
from nove.store.tree import Store, own_tensors, walk

_INDEX = re.compile("0|[1-9][0-9]{0,8}")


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

    def form(self) -> Hashable:
        """What two branches have in common if they differ only in their names and values."""
        below = frozenset((key, branch.form()) for key, branch in self.branches.items())
        return self.note, frozenset(self.leaves.items()), below

    def folded(self) -> Iterator[tuple[str, _Branch, int]]:
        """The branches, with numbered ones of one form as one: its name, and how many they are."""
        groups: dict[Hashable, list[int]] = {}
        for number in sorted(map(int, filter(_INDEX.fullmatch, self.branches))):
            groups.setdefault(self.branches[str(number)].form(), []).append(number)
        for key, branch in self.branches.items():
            if not _INDEX.fullmatch(key):
                yield key, branch, 1
        for numbers in groups.values():
            yield _ranges(numbers), self.branches[str(numbers[0])], len(numbers)

    def lines(self, name: str, indent: str, fold: bool, times: int = 1) -> Iterator[str]:
        counts = f"{_count(self.tensors, 'tensor')}, {_count(self.values, 'value')}"
        if times > 1:
            counts = f"{times:,} blocks, each of {counts}"
        yield f"{indent}{printable(name)}  [{counts}]  {self.note}".rstrip()
        names = max(map(len, self.leaves), default=0)
        shapes = max((len(str(leaf.shape)) for leaf in self.leaves.values()), default=0)
        for key, leaf in self.leaves.items():
            tie = "" if leaf.tied_to is None else f"tied to {printable(leaf.tied_to)}"
            notes = ", ".join(filter(None, [leaf.note, tie]))
            row = f"{printable(key):<{names}}  {leaf.shape!s:<{shapes}}  {leaf.dtype}  {notes}"
            yield f"{indent}  {row}".rstrip()
        each = ((key, branch, 1) for key, branch in self.branches.items())
        for key, branch, count in self.folded() if fold else each:
            yield from branch.lines(key, indent + "  ", fold, count)


def _ranges(numbers: list[int]) -> str:
    """Such as "0-3, 5"."""
    parts = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(parts)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(name: str) -> str:
    """`name`, with control characters escaped so that it cannot command a terminal."""
    return name if name.isprintable() else repr(name)[1:-1]


def render(
    title: str, leaves: Mapping[str, Leaf], branches: Mapping[str, str], fold: bool = False
) -> str:
    """The tree of `leaves`. `branches` gives notes by path, and adds those that hold no leaf.

    With `fold`, numbered blocks that are alike are shown once.
    """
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
    return "\n".join(root.lines(title, "", fold))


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
