"""The contraction of two tensors: their product, summed over the axes that the result lacks.

It is a batched matrix product or an elementwise one, between views that need no graph nodes. Its
gradients are contractions too, so `einsum`, `matmul` and `linear` share it for every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, TypeAlias

from nove.autograd.primitive import Gradient, Primitive, Spec
from nove.backend.dtypes import Array, compute_type
from nove.backend.table import as_dtype
from nove.kernels.elementwise import contiguous
from nove.kernels.formulas import Elementwise
from nove.kernels.linalg import matmul
from nove.kernels.reduction import fold
from nove.ops.arguments import one_dtype

Label: TypeAlias = str | int
Shape: TypeAlias = tuple[int, ...]

_BATCH_AXES = 3  # the most that tuned products take
_LONG_SIDE = 64  # from here, a product for each index of an outer axis beats a copy that merges it
_SHORT_RUN = 16  # elements; a product that reads no more at each place waits for memory
_multiply = Elementwise(lambda m, a, b: a * b, 2)


class Axes(NamedTuple):
    """A label for each of a tensor's axes, or None for one of length 1."""

    labels: tuple[Label | None, ...]
    order: tuple[Label, ...]
    """From outermost in memory to innermost. A result follows it as far as that is free."""


Contraction: TypeAlias = tuple[Axes, Axes, Axes]
"""The axes of two operands and of their result. Each label is in at least two of them."""


def labelled(labels: Sequence[Label | None], shape: Shape, strides: Shape | None = None) -> Axes:
    """The axes of a tensor, which is row-major unless it has `strides`."""
    own = tuple(label if size != 1 else None for label, size in zip(labels, shape, strict=True))
    order = [label for label in own if label is not None]
    if strides and 0 not in (steps := dict(zip(own, strides, strict=True)) | {None: 1}).values():
        order.sort(key=lambda label: -abs(steps[label]))
    return Axes(own, tuple(order))


class _Grouping(NamedTuple):
    """How to give an array one axis for each group of labels."""

    axes: Shape
    shape: Shape
    copies: bool

    def of(self, x: Array) -> Array:
        x = x.transpose(self.axes)
        return (contiguous(x) if self.copies else x).reshape(self.shape)


class _Operand:
    def __init__(self, labels: tuple[Label | None, ...], shape: Shape, strides: Shape) -> None:
        self.labels, self.order = labelled(labels, shape, strides)
        self.sizes = dict(zip(labels, shape, strict=True))
        self.strides = dict(zip(labels, strides, strict=True))

    def merges(self, group: list[Label]) -> bool:
        """Whether these axes are evenly spaced, so that a view can make them one."""
        return all(self.strides[i] == self.sizes[j] * self.strides[j] for i, j in pairwise(group))

    def interleaves(self, batch: list[Label]) -> bool:
        """Whether the matrices of a batch take turns in memory, a few elements at a time."""
        last = max(map(self.order.index, batch))
        run = prod(self.sizes[label] for label in self.order[last + 1 :])
        return run == 1 or (run <= _SHORT_RUN and last >= len(batch))

    def grouping(self, groups: list[list[Label]]) -> _Grouping:
        """A group that this operand lacks is broadcast."""
        groups = [[label for label in group if label in self.labels] for group in groups]
        axes = [self.labels.index(label) for group in groups for label in group]
        axes += [axis for axis, label in enumerate(self.labels) if label is None]
        shape = tuple(prod(self.sizes[label] for label in group) for group in groups)
        return _Grouping(tuple(axes), shape, not all(map(self.merges, groups)))


class _Plan(NamedTuple):
    a: _Grouping
    b: _Grouping
    summed: Shape | None
    """The axes of an elementwise product to sum over, or None for a matrix product."""
    swapped: bool = False
    shape: Shape = ()
    axes: Shape = ()
    """With `shape`, what turns the matrix product into the result."""


@lru_cache(maxsize=2048)
def _plan(contraction: Contraction, *forms: Shape) -> _Plan:
    """`forms` has the shape and the strides of each operand."""
    a, b = _Operand(contraction[0].labels, *forms[:2]), _Operand(contraction[1].labels, *forms[2:])
    labels, order = contraction[2]
    larger = a if prod(forms[0]) >= prod(forms[2]) else b
    inner = [label for label in larger.order if label not in order]
    batch = [label for label in order if label in a.labels and label in b.labels]
    free = [label for label in order if label not in batch]
    is_matrix_by_matrix = any(x in a.labels for x in free) and any(x in b.labels for x in free)
    if not inner or (batch and not is_matrix_by_matrix and (not free or larger.interleaves(batch))):
        groups = [[] if label is None else [label] for label in (*labels, *inner)]
        return _Plan(a.grouping(groups), b.grouping(groups), (*range(len(labels), len(groups)),))

    swapped = bool(free) and free[-1] in a.labels
    left, right = (b, a) if swapped else (a, b)
    rows, columns = ([label for label in free if label in x.labels] for x in (left, right))
    for x, side in (left, rows), (right, columns):
        while len(batch) < _BATCH_AXES and not x.merges(side) and x.sizes[side[-1]] >= _LONG_SIDE:
            batch = sorted([*batch, side.pop(0)], key=order.index)
    merged = max(len(batch) - _BATCH_AXES + 1, 1)
    stack = [batch[:merged], *([label] for label in batch[merged:])] if batch else []
    found, sizes = [*batch, *rows, *columns], a.sizes | b.sizes
    units = iter(range(len(found), len(labels)))
    return _Plan(
        left.grouping([*stack, rows, inner]),
        right.grouping([*stack, inner, columns]),
        None,
        swapped,
        (*(sizes[label] for label in found), *[1] * labels.count(None)),
        tuple(next(units) if label is None else found.index(label) for label in labels),
    )


def _contracted(a: Array, b: Array, contraction: Contraction) -> Array:
    dtype = one_dtype("einsum", a, b)
    left, right, summed, swapped, shape, axes = _plan(
        contraction, a.shape, a.strides, b.shape, b.strides
    )
    a, b = (left.of(b), right.of(a)) if swapped else (left.of(a), right.of(b))
    if summed is None:
        return matmul(a, b).reshape(shape).transpose(axes)
    if not summed:
        return _multiply.run(a, b)
    terms = _multiply.run(as_dtype(a, compute_type(dtype)), b)
    return as_dtype(fold(terms, summed, False, "add", None), dtype)


def contraction_spec(a: Any, b: Any, contraction: Contraction) -> Spec:
    """The rule of a contraction's result."""
    left, right, result = (axes.labels for axes in contraction)
    sizes = dict(zip(left + right, (*a.shape, *b.shape), strict=True))
    return Spec(tuple(sizes.get(label, 1) for label in result), a.dtype)


CONTRACTION_GRADIENTS: dict[str, Gradient] = {
    "a": lambda g, b, contraction: contract(g, b, contraction[::-1]),
    "b": lambda g, a, contraction: contract(a, g, (contraction[0], *contraction[:0:-1])),
}

contract: Primitive = Primitive("contract", _contracted, contraction_spec, CONTRACTION_GRADIENTS)
"""`contract(a, b, contraction)`, for tensors of one dtype."""
