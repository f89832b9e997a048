"""Padding, as copies of blocks: the array itself, and a block for each edge and corner."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import TypeAlias

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import WORTH_A_TASK, exact_kernel, expects, kernel
from nove.kernels.elementwise import assign, duplicate

Shape: TypeAlias = tuple[int, ...]
Key: TypeAlias = tuple[slice, ...]
Sides: TypeAlias = tuple[tuple[int, int], ...]
"""What goes before and after each dimension. No amount is negative."""

_ALL = slice(None)


def padded_shape(shape: Shape, sides: Sides) -> Shape:
    """The shape of `pad`'s result."""
    return tuple([size + sum(pair) for size, pair in zip(shape, sides, strict=True)])


def _pieces(size: int, before: int, after: int, mode: str) -> list[tuple[slice, slice]]:
    """Along one axis: where the middle and each margin go, and where they come from."""
    if mode == "reflect":
        front = slice(before, 0, -1)
        back = slice(size - 2, size - 2 - after if after < size - 1 else None, -1)
    elif mode == "replicate":
        front, back = slice(1), slice(size - 1, size)
    else:
        front, back = slice(size - before, size), slice(after)
    margins = [(slice(before), front)] * (before > 0)
    margins += [(slice(before + size, None), back)] * (after > 0)
    return [(slice(before, before + size), _ALL), *margins]


@lru_cache(maxsize=256)
def _blocks(shape: Shape, sides: Sides, mode: str) -> list[tuple[Key, Key]]:
    """The place and the source of each block, with the array itself first."""
    each = (_pieces(size, *pair, mode) for size, pair in zip(shape, sides, strict=True))
    return [
        (tuple(place for place, _ in block), tuple(source for _, source in block))
        for block in itertools.product(*each)
    ]


def pad_into(result: Array, x: Array, sides: Sides, mode: str, fill: Array | int) -> Array:
    """`pad`, in memory that is given."""
    (middle, _), *margins = _blocks(x.shape, sides, mode)
    assign(result[(*middle, ...)], x)
    for place, source in margins:
        if mode == "constant" and isinstance(fill, int):
            result[place] = fill
        else:
            assign(result[place], fill if mode == "constant" else x[source])
    return result


@expects(x="*S", where=lambda S, sides: len(S) == len(sides), tuned_from=WORTH_A_TASK)
@exact_kernel
def pad(x: Array, sides: Sides, mode: str, fill: Array | int) -> Array:
    """A copy in the same memory order, with margins of `fill` or as PyTorch's `mode` has them."""
    result = namespace(x).empty_like(x, shape=padded_shape(x.shape, sides))
    return pad_into(result, x, sides, mode, fill)


@kernel
def pad_backward(grad: Array, shape: Shape, sides: Sides, mode: str) -> Array:
    """The gradient of an array of this shape, which `pad` extended from its own elements."""
    (middle, _), *margins = _blocks(shape, sides, mode)
    total = duplicate(grad[(*middle, ...)])
    for place, source in margins:
        part, target = grad[place], total[source]
        if part.shape != target.shape:
            repeated = tuple(at for at, size in enumerate(target.shape) if size != part.shape[at])
            part = part.sum(axis=repeated, keepdims=True)
        target += part
    return total
