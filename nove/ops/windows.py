"""Checking the arguments of convolutions and pools, and the `Window` that they describe."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.kernels.windows import Window
from nove.ops.arguments import check_indices, check_same_dtype

Sizes: TypeAlias = int | Sequence[int]
"""One value for all spatial dimensions, or one for each."""

Ints: TypeAlias = tuple[int, ...]

_EXACT = 1 << 53


def per_dimension(name: str, what: str, value: Sizes, dims: int, least: int = 1) -> Ints:
    """The argument `what` as `dims` integers, none of them below `least`."""
    if type(value) is int and value >= least:
        return (value,) * dims
    if type(value) is tuple and len(value) == dims:
        for each in value:
            if type(each) is not int or each < least:
                break
        else:
            return value
    try:
        values = tuple(map(operator.index, value if isinstance(value, Iterable) else (value,)))
    except TypeError:
        values = ()
    if len(values) not in (1, dims) or min(values) < least:
        raise ArgumentError(
            f"{name}: {what} must be an integer of at least {least}, or a sequence of {dims} such, "
            f"not {value!r}."
        )
    return values if len(values) == dims else values * dims


def batched(name: str, x: Tensor, dims: int) -> Tensor:
    """`(N, C, *size)` with `dims` sizes, from that or from a single `(C, *size)`."""
    shape = shape_of(x)
    if len(shape) - dims not in (1, 2) or 0 in shape[-dims - 1 :]:
        sizes = ("L", "H, W", "D, H, W")[dims - 1]
        raise ShapeError(
            f"{name} needs an input of shape (N, C, {sizes}) or (C, {sizes}), "
            f"where only N may be 0, not {shape}."
        )
    return x if len(shape) == dims + 2 else x[None]


def batched_as(result: Tensor, input: Tensor) -> Tensor:
    """`result` without the batch dimension, if `batched` had to add one to `input`."""
    return result if result.ndim == input.ndim else result.squeeze(0)


@lru_cache(maxsize=1024)
def _window(
    source: Ints, size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Window:
    output = []
    for n, k, s, p, d in zip(source, size, stride, padding, dilation, strict=True):
        span = n + 2 * p - d * (k - 1) - 1
        steps = -(-span // s) if ceil_mode else span // s
        # A last window that would start in the padding is left out.
        output.append(steps if ceil_mode and steps * s >= n + p else steps + 1)
    return Window(size, stride, padding, dilation, source, tuple(output))


def slide(
    name: str,
    x: Tensor,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool = False,
) -> Window:
    """The window that covers `(N, C, *size)` with equal padding on both sides."""
    window = _window(shape_of(x)[2:], size, stride, padding, dilation, bool(ceil_mode))
    if min(window.output) < 1:
        raise ShapeError(
            f"{name}: a window of {size} with dilation {dilation} does not fit an input of shape "
            f"{shape_of(x)} with padding {padding}."
        )
    return window


def exactly(
    name: str, function: Callable[..., Tensor], x: Tensor, *others: Tensor | None
) -> Tensor:
    """A convolution or a pool of integers, in float64. Sums that it may round are refused."""
    check_same_dtype(name, x, *others)
    floats = [None if each is None else each.double() for each in (x, *others)]
    bound = function(*(None if each is None else each.abs() for each in floats))
    check_indices(name, "sum of integers", bound.clamp_max(_EXACT).long(), _EXACT)
    return function(*floats).to(x.dtype)


def holds_integers(x: Tensor) -> bool:
    """Whether an op must go by `exactly`."""
    return dtype_of(x).kind in "iu"
