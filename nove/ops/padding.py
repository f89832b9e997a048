"""Padding and cropping the last dimensions."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.kernels import padding as kernels
from nove.kernels.padding import Shape, Sides
from nove.ops.op import op


def _inside(g: Tensor, x_shape: Shape, sides: Sides, mode: str) -> Tensor:
    if mode != "constant":
        return _unpad(g, x_shape, sides, mode)
    inside = [slice(at, at + size) for size, (at, _) in zip(x_shape, sides, strict=True)]
    return g[tuple(inside)].clone()  # dense, as the layer before it wants


_pad: Primitive = Primitive(
    "pad",
    kernels.pad,
    lambda x, sides, mode, fill: Spec(kernels.padded_shape(x.shape, sides), x.dtype),
    {"x": _inside},
)
_unpad: Primitive = Primitive(
    "pad_backward",
    kernels.pad_backward,
    lambda grad, shape, sides, mode: Spec(shape, grad.dtype),
    {"grad": lambda g, sides, mode: _pad(g, sides, mode, 0)},
)
allow_complex(_pad, _unpad)


def _extended(x: Tensor, sides: Sides, mode: str, value: float | None) -> Tensor:
    for axis, size in enumerate(shape_of(x) if mode != "constant" else ()):
        most = max(sides[axis])
        if most and (not size or (mode != "replicate" and most > size - (mode == "reflect"))):
            raise ShapeError(
                f'pad: dimension {axis} of shape {shape_of(x)} is too small for mode "{mode}" '
                f"with a padding of {sides[axis]}."
            )
    return _pad(x, sides, mode, x.new_full((), value) if value else 0)


def _cropped(x: Tensor, sides: Sides) -> Tensor:
    """A view without what the negative amounts take off."""
    pairs = zip(shape_of(x), sides, strict=True)
    return x[tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in pairs)]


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
    if min(amounts, default=0) >= 0:
        return _extended(input, sides, mode, value)
    if any(size + min(a, 0) + min(b, 0) < 0 for size, (a, b) in zip(shape, sides, strict=True)):
        raise ShapeError(f"pad: {amounts} crops more than there is of shape {shape}.")
    margins = tuple((max(before, 0), max(after, 0)) for before, after in sides)
    if mode in ("constant", "circular"):  # it wraps around what is left, not what was there
        return _extended(_cropped(input, sides), margins, mode, value)
    return _cropped(_extended(input, margins, mode, value), sides).clone()
