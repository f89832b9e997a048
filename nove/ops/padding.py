"""Padding and cropping the last dimensions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, ShapeError
from nove.ops.join import cat
from nove.ops.op import op

Sides = tuple[tuple[int, int], ...]
"""What goes before and after each dimension. A negative amount crops."""


def _padded_spec(x: Any, sides: Sides, *fill: Any) -> Spec:
    return Spec(tuple(size + sum(pair) for size, pair in zip(x.shape, sides, strict=True)), x.dtype)


def _padded(x: Array, sides: Sides, fill: Array | int) -> Array:
    kept, placed = [], []
    for size, (before, after) in zip(x.shape, sides, strict=True):
        start, length = max(-before, 0), size + min(before, 0) + min(after, 0)
        kept.append(slice(start, start + length))
        placed.append(slice(max(before, 0), max(before, 0) + length))
    result = namespace(x).full_like(x, fill, shape=_padded_spec(x, sides).shape)
    result[tuple(placed)] = x[tuple(kept)]
    return result


_constant: Primitive = Primitive(
    "pad",
    _padded,
    _padded_spec,
    {"x": lambda g, sides: _constant(g, tuple((-before, -after) for before, after in sides), 0)},
)


def _margins(x: Tensor, axis: int, before: int, after: int, mode: str) -> tuple[Tensor, Tensor]:
    size = x.shape[axis]
    limit = {"reflect": size - 1, "circular": size}.get(mode)
    if size == 0 or (limit is not None and max(before, after) > limit):
        raise ShapeError(
            f'pad: dimension {axis} of shape {shape_of(x)} is too small for mode "{mode}" '
            f"with a padding of {(before, after)}."
        )
    if mode == "circular":
        return x.narrow(axis, size - before, before), x.narrow(axis, 0, after)
    if mode == "reflect":
        first, last = x.narrow(axis, 1, before), x.narrow(axis, size - 1 - after, after)
        return first.flip(axis), last.flip(axis)
    front, back = x.shape[:axis], x.shape[axis + 1 :]
    first, last = x.narrow(axis, 0, 1), x.narrow(axis, size - 1, 1)
    return first.expand(*front, before, *back), last.expand(*front, after, *back)


def _extended(x: Tensor, sides: Sides, mode: str) -> Tensor:
    for axis, (before, after) in enumerate(sides):
        if before > 0 or after > 0:
            first, last = _margins(x, axis, max(before, 0), max(after, 0), mode)
            x = cat([first, x, last], axis)
    return x


@op
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by `(before, after)` for the last dimension, then the one before it, and so on.

    `mode` is "constant" (with `value`, by default 0), "reflect", "replicate" or "circular".
    A negative amount crops.
    """
    shape, amounts = shape_of(input), tuple(map(operator.index, pad))
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ArgumentError(
            f'pad: mode must be "constant", "reflect", "replicate" or "circular", not {mode!r}.'
        )
    if value and mode != "constant":
        raise ArgumentError(f'pad: mode "{mode}" takes no value.')
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise ShapeError(f"pad: {amounts} is not a pair for each last dimension of shape {shape}.")
    pairs = tuple(zip(amounts[::2], amounts[1::2], strict=True))
    sides = ((0, 0),) * (len(shape) - len(pairs)) + pairs[::-1]
    crops = tuple((min(before, 0), min(after, 0)) for before, after in sides)
    if any(size + sum(crop) < 0 for size, crop in zip(shape, crops, strict=True)):
        raise ShapeError(f"pad: {amounts} crops more than there is of shape {shape}.")
    if mode == "constant" or max(amounts, default=0) <= 0:
        return _constant(input, sides, input.new_full((), value) if value else 0)
    if min(amounts) >= 0:
        return _extended(input, sides, mode)
    if mode == "circular":  # it wraps around what is left, where the others use what was there
        return _extended(_constant(input, crops, 0), sides, mode)
    return _constant(_extended(input, sides, mode), crops, 0)
