"""Maximum pooling over windows that are not evenly spaced: adaptive and fractional."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import check_floating
from nove.ops.conversion import upcast
from nove.ops.creation import arange, tensor
from nove.ops.op import in_dims
from nove.ops.pool import max_pool1d, max_pool2d, max_pool3d, tiling
from nove.ops.random import rand
from nove.ops.resize import OutputSize, Scales, pooled_size
from nove.ops.windows import Sizes, batched, batched_as, per_dimension


def _largest(input: Tensor, x: Tensor, windows: Sequence[Tensor], return_indices: bool) -> Any:
    """Pool `x`, which is `input` with a batch.

    For each dimension, `windows` has the places that each output reads: `([N, C,] size, taps)`.
    """
    dims, places = len(windows), windows[0].new_zeros(())
    for axis, (window, length) in enumerate(zip(windows, x.shape[2:], strict=True)):
        own = [1] * (2 * dims)
        own[axis], own[dims + axis] = window.shape[-2:]
        places = places * length + window.reshape(*window.shape[:-2], *own)
    flat, places = x.flatten(2), places.flatten(-dims)
    places = places.expand(*x.shape[:2], *places.shape[-dims - 1 :])
    candidates = flat.detach().gather(2, places.flatten(2)).reshape(places.shape)
    winners = places.gather(-1, candidates.argmax(-1, True))[..., 0]
    result = batched_as(flat.gather(2, winners.flatten(2)).reshape(winners.shape), input)
    return (result, batched_as(winners, input)) if return_indices else result


def _bins(source: int, size: int) -> np.ndarray[Any, Any]:
    """The places that each output's share of the range touches. Short rows repeat their last."""
    edges = np.arange(size + 1)[:, None] * source
    starts, ends = edges[:-1] // max(size, 1), -(-edges[1:] // max(size, 1))
    return np.minimum(starts + np.arange((ends - starts).max(initial=1)), ends - 1)


def _adaptive_max_pool(
    dims: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    name = f"adaptive_max_pool{dims}d"
    x = batched(name, input, dims)
    source, size = shape_of(x)[2:], pooled_size(name, x, output_size)
    if math.prod(size) == 1:
        best = [batched_as(y.reshape(*x.shape[:2], *size), input) for y in x.flatten(2).max(2)]
        return tuple(best) if return_indices else best[0]
    if window := tiling(source, size):
        pool = (max_pool1d, max_pool2d, max_pool3d)[dims - 1]
        return pool(input, window.size, return_indices=return_indices)
    windows = [tensor(_bins(*sizes), device=x.device) for sizes in zip(source, size, strict=True)]
    return _largest(input, x, windows, return_indices)


def _random_windows(shift: Tensor, source: int, taps: int, size: int) -> Tensor:
    """Windows at uneven whole steps from one end to the other, set by a `shift` in [0, 1)."""
    step, counts = (source - taps) / max(size - 1, 1), arange(size, device=shift.device)
    starts = ((counts + shift) * step).long() - (shift * step).long()
    starts = starts.masked_fill(counts == size - 1, source - taps)
    return starts[..., None] + arange(taps, device=shift.device)


def _fractional_max_pool(
    dims: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Scales | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    name = f"fractional_max_pool{dims}d"
    x = batched(name, input, dims)
    check_floating(name, x)
    source, taps = shape_of(x)[2:], per_dimension(name, "kernel_size", kernel_size, dims)
    if output_size is None:
        ratios = list(output_ratio) if isinstance(output_ratio, Iterable) else [output_ratio] * dims
        if output_ratio is None or len(ratios) != dims:
            raise ArgumentError(f"{name} needs an output_size, or 1 or {dims} of output_ratio.")
        output_size = [int(n * ratio) for n, ratio in zip(source, np.array(ratios), strict=True)]
    size = per_dimension(name, "output_size", output_size, dims)
    if any(m + k - 1 > n for m, k, n in zip(size, taps, source, strict=True)):
        raise ShapeError(f"{name}: {size} windows of {taps} do not fit shape {shape_of(input)}.")
    shape = (*shape_of(x)[:2], dims)
    samples = rand(shape, device=x.device) if _random_samples is None else _random_samples
    if samples.ndim != 3 or (samples := samples[: len(x)]).shape != shape:
        raise ShapeError(f"{name} needs samples of shape {shape}, not {shape_of(samples)}.")
    shifts = upcast(samples.detach()).split(1, 2)
    shifts = shifts[::-1] if dims == 2 else shifts  # PyTorch's order
    windows = list(map(_random_windows, shifts, source, taps, size))
    return _largest(input, x, windows, return_indices)


adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = in_dims(
    _adaptive_max_pool,
    "adaptive_max_pool",
    "The maxima of `(N, C, {size})` over windows that are chosen to give `output_size`.",
)
_, fractional_max_pool2d, fractional_max_pool3d = in_dims(
    _fractional_max_pool,
    "fractional_max_pool",
    "The maxima of `(N, C, {size})` over windows at random steps, which give `output_size`.",
)
