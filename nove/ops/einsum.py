"""Einstein summation, as a chain of batched matrix products from left to right."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.dtypes import int64
from nove.errors import ArgumentError, ShapeError
from nove.ops.op import op_in

__all__ = ["einsum"]

Label: TypeAlias = str | int
"""A letter, or for the dimensions under an ellipsis, their place counted from its end."""

Term: TypeAlias = tuple[Tensor, list[Label]]


def _labels(subscripts: str, ndim: int, equation: str) -> list[Label]:
    before, dots, after = subscripts.partition("...")
    hidden = ndim - len(before) - len(after)
    if not re.fullmatch("[a-zA-Z]*", before + after):
        raise ArgumentError(f'einsum: "{subscripts}" in "{equation}" is not letters and one "...".')
    if hidden < 0 or (hidden and not dots):
        raise ShapeError(f'einsum: "{subscripts}" in "{equation}" does not fit {ndim} dimensions.')
    return [*before, *range(-hidden, 0), *after]


def _output(subscripts: str | None, terms: Sequence[Term], equation: str) -> list[Label]:
    counts = Counter(label for _, labels in terms for label in labels)
    if subscripts is None:
        once = sorted(label for label, n in counts.items() if isinstance(label, str) and n == 1)
        subscripts = "..." + "".join(once)
    hidden = sum(isinstance(label, int) for label in counts) if "..." in subscripts else 0
    output = _labels(subscripts, len(subscripts.replace("...", "")) + hidden, equation)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ArgumentError(f'einsum: "{equation}" repeats an output letter or uses a new one.')
    return output


def _reduced(term: Term, needed: set[Label]) -> Term:
    """With repeated labels made diagonals, and labels that nothing else needs summed out."""
    x, labels = term
    while repeated := [label for label, n in Counter(labels).items() if n > 1]:
        a, b = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        x = x.diagonal(0, a, b)
        labels = [label for axis, label in enumerate(labels) if axis not in (a, b)] + repeated[:1]
    spare = [axis for axis, label in enumerate(labels) if label not in needed]
    x = x.sum(spare) if spare else x
    return x, [label for label in labels if label in needed]


def _grouped(term: Term, groups: Sequence[list[Label]], sizes: dict[Label, int]) -> Tensor:
    """With each group of labels as one dimension."""
    x, labels = term
    order = [label for group in groups for label in group]
    x = x.permute([labels.index(label) for label in order]).expand([sizes[k] for k in order])
    return x.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _contract(a: Term, b: Term, needed: set[Label], sizes: dict[Label, int]) -> Term:
    a, b = _reduced(a, needed | set(b[1])), _reduced(b, needed | set(a[1]))
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label in b[1] and label not in needed]
    rows = [label for label in a[1] if label not in b[1]]
    columns = [label for label in b[1] if label not in a[1]]
    left, right = (
        _grouped(a, (batch, rows, inner), sizes),
        _grouped(b, (batch, inner, columns), sizes),
    )
    if not left.is_floating_point() and int64 in (left.dtype, right.dtype):
        left, right = (x if x.is_floating_point() else x.long() for x in (left, right))
    labels = batch + rows + columns
    return (left @ right if inner else left * right).reshape([sizes[k] for k in labels]), labels


@op_in(Cast.HALF)
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """The sum of products that `equation` describes, such as "bij,bjk->bik"."""
    tensors = [x for item in operands for x in ([item] if isinstance(item, Tensor) else item)]
    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(tensors):
        raise ArgumentError(f'einsum: "{equation}" does not describe {len(tensors)} tensors.')
    pairs = zip(tensors, left.split(","), strict=True)
    terms = [(x, _labels(subscripts, x.ndim, equation)) for x, subscripts in pairs]
    output = _output(right if arrow else None, terms, equation)
    sizes: dict[Label, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(shape_of(x)) for x in tensors)
                raise ShapeError(f'einsum: "{equation}" does not fit shapes {shapes}.')
    result, *rest = terms
    while rest:
        term, *rest = rest
        needed = {*output, *(label for _, labels in rest for label in labels)}
        result = _contract(result, term, needed, sizes)
    x, labels = _reduced(result, set(output))
    return x.permute([labels.index(label) for label in output])
