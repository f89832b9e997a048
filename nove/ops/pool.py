"""Pooling over a window that slides by even steps, and putting maxima back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nove.autograd.graph import Partial
from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, shape_of
from nove.autograd.views import accumulate
from nove.backend.dtypes import float64
from nove.errors import ArgumentError, ShapeError
from nove.kernels import pool as kernels
from nove.kernels.windows import Window
from nove.ops.arguments import check_floating, integers
from nove.ops.conv import transposed_size
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.op import in_dims
from nove.ops.windows import (
    Ints,
    Sizes,
    batched,
    batched_as,
    exactly,
    holds_integers,
    per_dimension,
    slide,
)


def _window(
    name: str,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Window:
    check_floating(name, x)
    dims = x.ndim - 2
    size = per_dimension(name, "kernel_size", kernel_size, dims)
    stride = size if stride is None or (isinstance(stride, tuple | list) and not stride) else stride
    padding = per_dimension(name, "padding", padding, dims, 0)
    if any(2 * p > k for p, k in zip(padding, size, strict=True)):
        raise ArgumentError(f"{name}: padding {padding} is over half of kernel_size {size}.")
    stride = per_dimension(name, "stride", stride, dims)
    dilation = per_dimension(name, "dilation", dilation, dims)
    return slide(name, x, size, stride, padding, dilation, ceil_mode)


def _positions(winner: Tensor, window: Window) -> Tensor:
    """Where each winning tap lies in its channel of the input, counted in row-major order."""
    taps = winner.long()
    positions = taps.new_zeros(())
    for axis, (k, s, p, d, n, out) in enumerate(zip(*window, strict=True)):
        later = window.size[axis + 1 :]
        starts = (arange(out, device=taps.device) * s - p).reshape(out, *[1] * len(later))
        positions = positions * n + starts + taps // math.prod(later) % k * d
    return positions


def _pick(g: Tensor, winner: Tensor, window: Window) -> Tensor:
    positions = _positions(winner, window)
    return g.flatten(2).gather(2, positions.flatten(2)).reshape(positions.shape)


def _resized(x: Any, size: Ints) -> Spec:
    return Spec((*x.shape[:2], *size), x.dtype)


def _with_winners(x: Any, window: Window) -> list[Spec]:
    taps = np.dtype(np.uint8 if math.prod(window.size) <= 256 else np.int32)
    return [y := _resized(x, window.output), Spec(y.shape, taps)]


_route = Primitive(
    "max_pool_backward",
    kernels.max_pool_backward,
    lambda grad, winner, window: _resized(grad, window.input),
    {"grad": _pick},
)
_maxima = Primitive(
    "max_pool", kernels.max_pool, _with_winners, {"x": _route}, outputs=("y", "winner")
)


def _shared_out(g: Tensor, x_shape: Ints, window: Window, scale: float) -> Tensor | Partial:
    if mode.grad or not kernels.is_global(window):
        return spread(g, window, scale)
    return Partial(
        lambda: spread(g, window, scale),
        lambda total: accumulate(total, (g * scale).expand(x_shape)),
    )


sum_pool: Primitive = Primitive(
    "sum_pool",
    kernels.sum_pool,
    lambda x, window, scale: _resized(x, window.output),
    {"x": _shared_out},
)
"""Each window's sum, times a scale."""

spread: Primitive = Primitive(
    "sum_pool_backward",
    kernels.sum_pool_backward,
    lambda grad, window, scale: _resized(grad, window.input),
    {"grad": sum_pool},
)
"""The transpose of `sum_pool`: each value, times a scale, added to all of its window."""


def _max_pool(
    dims: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    name = f"max_pool{dims}d"
    if holds_integers(input):
        options = kernel_size, stride, padding, dilation, ceil_mode
        result = exactly(name, lambda x: _max_pool(dims, x, *options), input)
        return (
            (result, _max_pool(dims, input.double(), *options, True)[1])
            if return_indices
            else result
        )
    x = batched(name, input, dims)
    window = _window(name, x, kernel_size, stride, padding, dilation, ceil_mode)
    values, winner = _maxima(x, window)
    result = batched_as(values, input)
    return (result, batched_as(_positions(winner, window), input)) if return_indices else result


def tiling(large: Ints, small: Ints) -> Window | None:
    """The window whose `small` positions tile `large` exactly, if there is one."""
    if 0 in small or any(map(int.__mod__, large, small)):
        return None
    size = tuple(map(int.__floordiv__, large, small))
    return Window(size, size, (0,) * len(size), (1,) * len(size), large, small)


def _counts(like: Tensor, window: Window, include_padding: bool) -> Tensor:
    """How many elements each window covers."""
    if include_padding:
        padded = tuple([n + 2 * p for n, p in zip(window.input, window.padding, strict=True)])
        window = window._replace(input=padded, padding=(0,) * len(padded))
    return sum_pool(like.new_ones(1, 1, *window.input), window, 1.0)


def _avg_pool(
    dims: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    name, divisor = f"avg_pool{dims}d", divisor_override
    if holds_integers(input):
        options = kernel_size, stride, padding, ceil_mode, count_include_pad
        sums = exactly(name, lambda x: _avg_pool(dims, x, *options, 1), input.long())
        ones = input.new_ones(input.shape[-dims:], dtype=float64)[None]
        sizes = _avg_pool(dims, ones, *options, 1) / _avg_pool(dims, ones, *options, divisor)
        return sums.div(sizes.round().long(), rounding_mode="trunc").to(input.dtype)
    x = batched(name, input, dims)
    window = _window(name, x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor == 0:
        raise ArgumentError(f"{name}: divisor_override must not be 0.")
    if divisor or not (ceil_mode or (any(window.padding) and not count_include_pad)):
        return batched_as(sum_pool(x, window, 1 / float(divisor or math.prod(window.size))), input)
    total = sum_pool(upcast(x), window, 1.0)
    return batched_as((total / _counts(total, window, count_include_pad)).to(x.dtype), input)


def _lp_pool(
    dims: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    name = f"lp_pool{dims}d"
    check_floating(name, input)
    if norm_type == 0:
        raise ArgumentError(f"{name}: norm_type must not be 0.")
    if math.isinf(norm_type):
        sign = 1 if norm_type > 0 else -1
        return sign * _max_pool(dims, sign * input.abs(), kernel_size, stride, 0, 1, ceil_mode)
    means = _avg_pool(dims, upcast(input) ** norm_type, kernel_size, stride, 0, ceil_mode)
    sums = means * math.prod(per_dimension(name, "kernel_size", kernel_size, dims))
    # A root is infinitely steep at 0. The fill gives it a gradient of 0 there.
    return (sums.masked_fill(sums == 0, 0) ** (1 / norm_type)).to(input.dtype)


def _max_unpool(
    dims: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    name = f"max_unpool{dims}d"
    x = batched(name, input, dims)
    if indices.shape != input.shape:
        raise ShapeError(
            f"{name} needs indices of shape {shape_of(input)}, not {shape_of(indices)}."
        )
    taps = per_dimension(name, "kernel_size", kernel_size, dims)
    stride = per_dimension(name, "stride", taps if stride is None else stride, dims)
    padding = per_dimension(name, "padding", padding, dims, 0)
    usual = transposed_size(shape_of(x)[2:], taps, stride, padding, (1,) * dims)
    size = usual if output_size is None else integers([output_size])
    if len(size) not in (dims, input.ndim, x.ndim) or not all(
        m > 0 and abs(m - n) < s for m, n, s in zip(size[-dims:], usual, stride, strict=True)
    ):
        raise ShapeError(
            f"{name}: the output's size must be within a stride of {usual}, not {size}."
        )
    places = indices.reshape(x.shape).flatten(2)
    result = x.new_zeros(*x.shape[:2], math.prod(size[-dims:])).scatter_(2, places, x.flatten(2))
    return batched_as(result.unflatten(2, size[-dims:]), input)


max_pool1d, max_pool2d, max_pool3d = in_dims(
    _max_pool,
    "max_pool",
    "Each window's maximum in `(N, C, {size})`; with `return_indices`, also its flat position.",
)
avg_pool1d, avg_pool2d, avg_pool3d = in_dims(
    _avg_pool,
    "avg_pool",
    "Each window's mean in `(N, C, {size})`. The stride defaults to the window's size.",
)
lp_pool1d, lp_pool2d, lp_pool3d = in_dims(
    _lp_pool, "lp_pool", "Each window's `sum(x ** p) ** (1 / p)` in `(N, C, {size})`."
)
max_unpool1d, max_unpool2d, max_unpool3d = in_dims(
    _max_unpool,
    "max_unpool",
    "Zeros, with the maxima `(N, C, {size})` at the `indices` that a maximum pool returned.",
)
