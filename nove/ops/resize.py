"""Changing the size of `(N, C, *size)`: adaptive average pooling and interpolation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.autograd.primitive import Primitive, Spec, is_exporting
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend.dtypes import Array, is_floating
from nove.errors import ArgumentError, ShapeError
from nove.kernels.resize import Blend, resample
from nove.ops.arguments import check_floating
from nove.ops.op import in_dims, op
from nove.ops.pool import spread, sum_pool, tiling
from nove.ops.windows import Ints, Sizes, batched, batched_as, per_dimension

OutputSize: TypeAlias = int | Sequence[int | None]
"""The size of the result, where None keeps that of the input."""

Scales: TypeAlias = float | Sequence[float]

_SMOOTH_MODES = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
"""The modes that take `align_corners`, and how many dimensions each resizes."""

_CUBIC = -0.75  # the free parameter of Keys's kernel, as PyTorch and OpenCV set it


class Resizing(NamedTuple):
    """What blends stand for, in the terms of `interpolate`. It holds for every size."""

    mode: str
    scales: tuple[float, ...] | None = None
    align_corners: bool = False
    antialias: bool = False


_resample: Primitive = Primitive(
    "resample",
    lambda x, blends, resizing: resample(x, blends),
    lambda x, blends, resizing: Spec((*x.shape[:2], *(each.size for each in blends)), x.dtype),
    {"x": lambda g, blends: _resample(g, tuple([each.transposed for each in blends]), None)},
)
_remembered = lru_cache(maxsize=64)


@_remembered
def _bins(source: int, size: int) -> Blend:
    """Each output averages the inputs that its share of the range touches."""
    edges = np.arange(size + 1) * source
    starts, ends = edges[:-1] // max(size, 1), -(-edges[1:] // max(size, 1))
    lengths = ends - starts
    targets, offsets = np.nonzero(np.arange(lengths.max(initial=0)) < lengths[:, None])
    return Blend(targets, starts[targets] + offsets, 1 / lengths[targets], size, source)


def _averaged(x: Tensor, size: Ints) -> Tensor:
    source = shape_of(x)[2:]
    if is_exporting():
        return _resample(x, tuple(map(_bins, source, size)), Resizing("area"))
    if max(size) == min(size) == 1 and x.is_contiguous() and x.numel():
        return x.mean([*range(2, x.ndim)], keepdim=True)  # whose gradient is not channels-last
    if window := tiling(source, size):
        return sum_pool(x, window, 1 / math.prod(window.size))
    return _resample(x, tuple(map(_bins, source, size)), None)


def pooled_size(name: str, x: Tensor, output_size: OutputSize) -> Ints:
    """The size that an adaptive pool of `(N, C, ...)` is to give."""
    check_floating(name, x)
    dims = x.ndim - 2
    wanted = list(output_size) if isinstance(output_size, Iterable) else [output_size] * dims
    if len(wanted) != dims:
        raise ArgumentError(f"{name}: output_size needs {dims} sizes, not {output_size}.")
    full = [n if m is None else m for n, m in zip(shape_of(x)[2:], wanted, strict=True)]
    return per_dimension(name, "output_size", full, dims, 0)


def _adaptive_avg_pool(dims: int, input: Tensor, output_size: OutputSize) -> Tensor:
    name = f"adaptive_avg_pool{dims}d"
    x = batched(name, input, dims)
    return batched_as(_averaged(x, pooled_size(name, x, output_size)), input)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_dims(
    _adaptive_avg_pool,
    "adaptive_avg_pool",
    "Average `(N, C, {size})` over windows that are chosen to give `output_size`.",
)


@_remembered
def _nearest(source: int, size: int, step: float, exact: bool) -> Blend:
    if not exact and size in (source, 2 * source):  # here PyTorch disregards the scale factor
        step = source / size
    # In float32, so that a position on a boundary falls on the same side as it does in PyTorch.
    positions = (np.arange(size, dtype=np.float32) + (0.5 if exact else 0)) * np.float32(step)
    picks = np.minimum(positions.astype(np.int64), source - 1)
    return Blend(np.arange(size), picks, np.ones(size), size, source)


def _repeated(x: Tensor, size: Ints, steps: Sequence[float], resizing: Resizing) -> Tensor:
    source, exact = shape_of(x)[2:], resizing.mode == "nearest-exact"
    blends = [_nearest(*each, exact) for each in zip(source, size, steps, strict=True)]
    if not is_floating(dtype_of(x)):
        return x[(..., *np.ix_(*(blend.sources for blend in blends)))]
    window = tiling(size, source)
    if window and all(map(_repeats_evenly, blends)) and not is_exporting():
        return spread(x, window, 1.0)
    return _resample(x, tuple(blends), resizing)


@_remembered
def _repeats_evenly(blend: Blend) -> bool:
    return np.array_equal(blend.sources, blend.targets // (blend.size // blend.length))


def cubic_near(distance: Any, a: float = _CUBIC) -> Any:
    """Keys's kernel at distances up to 1, which may be an array or a tensor."""
    return ((a + 2) * distance - (a + 3)) * distance**2 + 1


def cubic_far(distance: Any, a: float = _CUBIC) -> Any:
    """Keys's kernel at distances from 1 to 2."""
    return a * (distance - 1) * (distance - 2) ** 2


def _cubic(distance: Array, a: float = _CUBIC) -> Array:
    return np.where(distance <= 1, cubic_near(distance, a), cubic_far(distance, a))


@_remembered
def _smooth(source: int, size: int, step: float, align_corners: bool, cubic: bool) -> Blend:
    targets = np.arange(size)
    if size == source and not cubic:
        return Blend(targets, targets, np.ones(size), size, source)
    if align_corners:
        positions = targets * ((source - 1) / max(size - 1, 1))
    else:
        positions = (targets + 0.5) * step - 0.5
    taps = np.floor(positions)[:, None] + (np.arange(-1, 3) if cubic else np.arange(2))
    distance = abs(taps - positions[:, None])
    weights = _cubic(distance) if cubic else 1 - distance
    sources = taps.astype(np.int64).clip(0, source - 1)
    return Blend(targets.repeat(taps.shape[1]), sources.ravel(), weights.ravel(), size, source)


@_remembered
def _filtered(source: int, size: int, step: float, align_corners: bool, cubic: bool) -> Blend:
    """Pillow's filters, which widen as the input shrinks, and are rescaled at its edges."""
    step = (source - 1) / (size - 1) if align_corners and size > 1 else step * (not align_corners)
    width, reach = max(step, 1), 2 if cubic else 1
    centres = (np.arange(size)[:, None] + 0.5) * step - 0.5
    taps = np.ceil(centres - reach * width) + np.arange(math.ceil(2 * reach * width) + 1)
    distance = abs(taps - centres) / width
    used = (distance < reach) & (taps >= 0) & (taps < source)
    weights = (_cubic(distance, -0.5) if cubic else 1 - distance) * used
    weights /= weights.sum(1, keepdims=True)
    return Blend(used.nonzero()[0], taps[used].astype(np.int64), weights[used], size, source)


def _check_mode(x: Tensor, mode: str, align_corners: bool | None) -> None:
    shape = shape_of(x)
    if mode not in (modes := ("nearest", "nearest-exact", "area", *_SMOOTH_MODES)):
        raise ArgumentError(f"interpolate: mode must be one of {', '.join(modes)}, not {mode!r}.")
    if align_corners is not None and mode not in _SMOOTH_MODES:
        raise ArgumentError(f'interpolate: mode "{mode}" does not take align_corners.')
    ranks = [_SMOOTH_MODES[mode] + 2] if mode in _SMOOTH_MODES else [3, 4, 5]
    if len(shape) not in ranks or 0 in shape[1:]:
        raise ShapeError(
            f'interpolate: mode "{mode}" needs (N, C, ...) with {" or ".join(map(str, ranks))} '
            f"dimensions, where only N may be 0, not shape {shape}."
        )
    if not mode.startswith("nearest"):
        check_floating("interpolate", x)


def _geometry(
    source: Ints, size: Sizes | None, scale_factor: Scales | None, recompute: bool | None
) -> tuple[Ints, list[float]]:
    """The size of the result, and how far apart its elements lie in the input."""
    if scale_factor is not None and size is None:
        scales = (
            list(scale_factor)
            if isinstance(scale_factor, Iterable)
            else [scale_factor] * len(source)
        )
        if len(scales) != len(source):
            raise ArgumentError(f"interpolate: scale_factor {scales} does not fit size {source}.")
        size = tuple(math.floor(n * float(scale)) for n, scale in zip(source, scales, strict=True))
        if min(size) < 1:
            raise ShapeError(f"interpolate: scale_factor {scales} leaves nothing of size {source}.")
        if not recompute:
            return size, [1 / float(scale) for scale in scales]
    elif size is None or scale_factor is not None or recompute:
        raise ArgumentError(
            "interpolate needs either size or scale_factor, "
            "and takes recompute_scale_factor only with scale_factor."
        )
    size = per_dimension("interpolate", "size", size, len(source))
    return size, [n / m for n, m in zip(source, size, strict=True)]


@op
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize `(N, C, ...)` to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    With `align_corners` the centres of the corner elements stay in place, and not their edges.
    With `antialias`, "bilinear" and "bicubic" filter as Pillow does when they shrink.
    """
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f'interpolate: antialias needs "bilinear" or "bicubic", not {mode!r}.')
    _check_mode(input, mode, align_corners)
    source = shape_of(input)[2:]
    size, steps = _geometry(source, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        return _averaged(input, size)
    is_scaled = scale_factor is not None and not recompute_scale_factor
    scales = tuple([1 / step for step in steps]) if is_scaled else None
    resizing = Resizing(mode, scales, bool(align_corners), bool(antialias))
    if mode not in _SMOOTH_MODES:
        return _repeated(input, size, steps, resizing)
    each = zip(source, size, steps, strict=True)
    blend = _filtered if antialias else _smooth
    blends = [blend(*one, bool(align_corners), mode == "bicubic") for one in each]
    return _resample(input, tuple(blends), resizing)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` with mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Scales | None = None
) -> Tensor:
    """`interpolate` with mode "bilinear" and `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", True)
