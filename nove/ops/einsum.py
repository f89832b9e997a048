"""Einstein summation, as contractions of pairs that are planned once for each equation and form."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, array_of, dtype_of
from nove.backend.dtypes import BY_NUMPY, int64, promote
from nove.errors import ArgumentError, ShapeError
from nove.ops.contraction import Axes, Contraction, Label, Shape, contract, labelled
from nove.ops.op import op_in

__all__ = ["einsum"]


class _Plan(NamedTuple):
    diagonals: list[tuple[int, int, int]]
    """An operand's number, and two of its axes."""
    sums: list[tuple[int, list[int]]]
    """An operand's number, and the axes that nothing else needs."""
    pairs: list[tuple[int, int, Contraction]]
    """The first of two operands is replaced by their contraction, and the second is removed."""
    order: list[int]
    """The permutation of a lone operand."""


def _labels(subscripts: str, ndim: int, equation: str) -> list[Label]:
    """Letters, and for the dimensions under an ellipsis, their places counted from its end."""
    before, dots, after = subscripts.partition("...")
    hidden = ndim - len(before) - len(after)
    if not re.fullmatch("[a-zA-Z]*", before + after):
        raise ArgumentError(f'einsum: "{subscripts}" in "{equation}" is not letters and one "...".')
    if hidden < 0 or (hidden and not dots):
        raise ShapeError(f'einsum: "{subscripts}" in "{equation}" does not fit {ndim} dimensions.')
    return [*before, *range(-hidden, 0), *after]


def _output(subscripts: str | None, terms: list[list[Label]], equation: str) -> list[Label]:
    counts = Counter(label for labels in terms for label in labels)
    if subscripts is None:
        once = sorted(label for label, n in counts.items() if isinstance(label, str) and n == 1)
        subscripts = "..." + "".join(once)
    hidden = sum(isinstance(label, int) for label in counts) if "..." in subscripts else 0
    output = _labels(subscripts, len(subscripts.replace("...", "")) + hidden, equation)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ArgumentError(f'einsum: "{equation}" repeats an output letter or uses a new one.')
    return output


def _sizes(terms: list[list[Label]], shapes: Sequence[Shape], equation: str) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for labels, shape in zip(terms, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or size != shape[labels.index(label)]:
                shown = " and ".join(map(str, shapes))
                raise ShapeError(f'einsum: "{equation}" does not fit shapes {shown}.')
    return sizes


def _pairs(
    terms: list[Axes], output: list[Label], sizes: dict[Label, int]
) -> list[tuple[int, int, Contraction]]:
    """At each step, the pair that takes the fewest multiplications."""

    def cost(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in {*terms[pair[0]].order, *terms[pair[1]].order})

    pairs = []
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost)
        b, a = terms.pop(j), terms.pop(i)
        needed = {*output, *(label for term in terms for label in term.order)}
        both = dict.fromkeys([*(x for x in a.order if x in b.order), *a.order, *b.order])
        labels = [label for label in both if label in needed] if terms else output
        terms.insert(i, labelled(labels, tuple(sizes[label] for label in labels)))
        pairs.append((i, j, (a, b, terms[i])))
    return pairs


@lru_cache(maxsize=1024)
def _plan(equation: str, *forms: tuple[Shape, Shape]) -> _Plan:
    """`forms` has each operand's shape and strides."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(forms):
        raise ArgumentError(f'einsum: "{equation}" does not describe {len(forms)} tensors.')
    shapes = [shape for shape, _ in forms]
    terms = [_labels(x, len(s), equation) for x, s in zip(left.split(","), shapes, strict=True)]
    output, sizes = (
        _output(right if arrow else None, terms, equation),
        _sizes(terms, shapes, equation),
    )
    named = Counter(label for labels in terms for label in set(labels))
    full = Counter(x for pair in zip(terms, shapes, strict=True) for x in {*labelled(*pair).order})
    diagonals, sums, reduced = [], [], []
    for number, (labels, (shape, strides)) in enumerate(zip(terms, forms, strict=True)):
        lengths, steps = (dict(zip(labels, each, strict=True)) for each in (shape, strides))
        while repeated := [label for label, n in Counter(labels).items() if n > 1]:
            a, b = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
            diagonals.append((number, a, b))
            labels = [x for axis, x in enumerate(labels) if axis not in (a, b)] + repeated[:1]
        alone = [x for x in labels if (named if lengths[x] == 1 else full)[x] == 1]
        if spare := [label for label in alone if label not in output]:
            sums.append((number, [labels.index(label) for label in spare]))
        labels = [label for label in labels if label not in spare]
        reduced.append(labelled(labels, *(tuple(d[x] for x in labels) for d in (lengths, steps))))
    order = [labels.index(label) for label in output] if len(terms) == 1 else []
    return _Plan(diagonals, sums, _pairs(reduced, output, sizes), order)


def _promoted(a: Tensor, b: Tensor, contraction: Contraction) -> list[Tensor]:
    """As in PyTorch, a sum of products takes one dtype, but for the int64 that a sum has left."""
    is_summed = not set(contraction[0].order) <= set(contraction[2].order)
    common = BY_NUMPY[promote(dtype_of(a), dtype_of(b))]
    are_whole = int64 in (a.dtype, b.dtype) and common is int64
    return [x if is_summed and not are_whole else x.to(common) for x in (a, b)]


@op_in(Cast.HALF)
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """The sum of products that `equation` describes, such as "bij,bjk->bik"."""
    tensors = [x for item in operands for x in ([item] if isinstance(item, Tensor) else item)]
    plan = _plan(equation, *[(x.shape, x.strides) for x in map(array_of, tensors)])
    for number, first, second in plan.diagonals:
        tensors[number] = tensors[number].diagonal(0, first, second)
    for number, axes in plan.sums:
        tensors[number] = tensors[number].sum(axes)
    for i, j, contraction in plan.pairs:
        a, b = tensors[i], tensors.pop(j)
        if dtype_of(a) is not dtype_of(b):
            a, b = _promoted(a, b, contraction)
        tensors[i] = contract(a, b, contraction)
    return tensors[0] if plan.pairs else tensors[0].permute(plan.order)
