"""Convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, INT64
from nove.kernels.windows import Window
from nove.onnx.forms.layout import pad, permute, select
from nove.onnx.graph import Graph, Value
from nove.onnx.sizes import Inexpressible, Varying
from nove.ops.resize import Resizing


def _overhang(window: Window) -> list[Any]:
    """How far the last window reaches beyond the input, along each axis."""
    each = zip(*window, strict=True)
    return [(out - 1) * s + (k - 1) * d + 1 - p - n for k, s, p, d, n, out in each]


def _sliding(g: Graph, x: Value, window: Window, fill: float) -> tuple[Value, dict[str, Any]]:
    """The input and the attributes of a convolution or a pool.

    ONNX rounds the number of windows down, so `ceil_mode` and "same" are padded beforehand.
    """
    before, after = window.padding, _overhang(window)
    options = {"kernel_shape": window.size, "strides": window.stride, "pads": before * 2}
    spare = zip(before, after, window.stride, strict=True)
    if not all((p - reach) // stride == 0 for p, reach, stride in spare):
        x = pad(g, x, [(0, 0), (0, 0), *zip(before, after, strict=True)], "constant", fill)
        options["pads"] = (0, 0) * len(before)
    if any(step != 1 for step in window.dilation):
        options["dilations"] = window.dilation
    return x, options


def _conv(g: Graph, x: Value, w: Value, bias: Value | None, window: Window, groups: int) -> Any:
    x, options = _sliding(g, x, window, 0)
    return g.op("Conv", x, w, *[bias] * (bias is not None), group=groups, **options)


def _conv_transpose(g: Graph, x: Value, w: Value, bias: Any, window: Window, groups: int) -> Any:
    extra = [p - reach for p, reach in zip(window.padding, _overhang(window), strict=True)]
    return g.op(
        "ConvTranspose",
        *(each for each in (x, w, bias) if each is not None),
        kernel_shape=window.size,
        strides=window.stride,
        pads=[*window.padding] * 2,
        dilations=window.dilation,
        output_padding=extra,
        group=groups,
    )


def _is_global(window: Window) -> bool:
    return window.size == window.input and all(p == 0 for p in window.padding)


def _max_pool(g: Graph, x: Value, window: Window) -> Any:
    """The maxima, and which tap of its window gave each."""
    if _is_global(window):
        taps = g.op("ArgMax", g.op("Reshape", x, [0, 0, -1]), axis=2, dtype=INT64)
        return [g.op("GlobalMaxPool", x), g.op("Reshape", taps, [0, 0, *[1] * len(window.size)])]
    x, options = _sliding(g, x, window, -math.inf)
    y = g.op("MaxPool", x, **options)
    places: Any = Value(g, g.op("MaxPool", x, outputs=2, **options)[1].name, INT64)
    taps, count = 0, len(window.size)
    for at in reversed(range(count)):
        length, size = (select(g, g.op("Shape", each, dtype=INT64), 0, at + 2) for each in (x, y))
        starts = g.arange(size, count - 1 - at) * window.stride[at] - options["pads"][at]
        taps += (places % length - starts) // window.dilation[at] * math.prod(window.size[at + 1 :])
        places = places // length
    return [y, taps]


def _sum_pool(g: Graph, x: Value, window: Window, scale: Any) -> Any:
    if _is_global(window):
        mean = g.op("GlobalAveragePool", x)
    else:
        x, options = _sliding(g, x, window, 0)
        mean = g.op("AveragePool", x, count_include_pad=1, **options)
    factor = scale * math.prod(window.size)
    return mean if np.allclose(getattr(factor, "values", factor), 1, 1e-12, 0) else mean * factor


def _averaged(g: Graph, x: Value) -> Any:
    """Adaptive average pooling."""
    pairs = [*zip(x.shape[2:], g.shape[2:], strict=True)]
    if all(size == 1 for _, size in pairs):
        return g.op("GlobalAveragePool", x)
    if all(size != 0 and n % size == 0 and type(n // size) is int for n, size in pairs):
        window = [n // size for n, size in pairs]
        return g.op("AveragePool", x, kernel_shape=window, strides=window)
    y = x.wide()
    for length, size in pairs:  # each pass moves the axis that it pools to the end
        bins, places = g.arange(size), g.arange(length, 1)
        inside = ((places + 1) * size > bins * length) & (places * size < (bins + 1) * length)
        weights = inside.to(y.dtype)
        y = permute(g, y, [0, 1, *range(3, x.ndim), 2]) @ (weights / g.reduce("Sum", weights, [0]))
    return y


def _nearest(g: Graph, x: Value, resizing: Resizing) -> Any:
    pairs, is_exact = [*zip(x.shape[2:], g.shape[2:], strict=True)], resizing.mode != "nearest"
    factors = [size // n for n, size in pairs if size % n == 0 and type(size // n) is int]
    if len(factors) == len(pairs) and resizing.scales in (None, tuple(factors)):
        options: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return g.op("Resize", x, None, g.sizes([1, 1, *factors], FLOAT32), **options)
    # `Resize` rounds in its own way, and would pick a neighbour at some sizes.
    y = x
    for axis, (n, size) in enumerate(pairs, 2):
        length, count = g.tensor(n, INT64), g.tensor(size, INT64)
        step = length / count
        if resizing.scales is not None:
            given = g.tensor(1 / resizing.scales[axis - 2], FLOAT32)
            is_disregarded = (count == length) | (count == length * 2)
            step = given if is_exact else g.where(is_disregarded, step, given)
        places = ((g.arange(size) + 0.5 * is_exact) * step).to(INT64)
        y = g.op("Gather", y, g.op("Min", places, length - 1), axis=axis)
    return y


def _resample(g: Graph, x: Value, blends: Any, resizing: Resizing) -> Any:
    mode, scales, align_corners, antialias = resizing
    if mode == "area":
        return _averaged(g, x)
    if mode.startswith("nearest"):
        return _nearest(g, x, resizing)
    options: dict[str, Any] = {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if antialias:
        g.needs(18)
        if align_corners:
            raise Inexpressible("ONNX does not combine antialias and align_corners as PyTorch does")
        options |= {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    if scales is None or align_corners:
        return g.op("Resize", x, None, None, g.shape, **options)
    if not any(isinstance(scale, Varying) for scale in scales):
        # A runtime finds the size in float32, in which 0.7 * 10 may fall short of 7.
        scales = tuple(_rounded_up(scale) for scale in scales)
    return g.op("Resize", x, None, g.sizes([1, 1, *scales], FLOAT32), **options)


def _rounded_up(scale: float) -> float:
    single = np.float32(scale)
    return float(single if float(single) >= scale else np.nextafter(single, np.float32("inf")))


FORMS: dict[str, Callable[..., Any]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "resample": _resample,
    "sum_pool": _sum_pool,
}
