"""Sampling images and volumes at a grid of points, as spatial transformers and warps do.

A point is `(x, y)` or `(x, y, z)`, with x along the last dimension. -1 and 1 are the input's outer
edges, or with `align_corners` the centres of its corner elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add, mul

import numpy as np

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.ops.activation import hardtanh
from nove.ops.arguments import check_floating, integers
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.op import op_in
from nove.ops.padding import pad
from nove.ops.resize import cubic_far, cubic_near


@op_in(Cast.FLOAT32)
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for a result of `size`, `(N, C, H, W)`, under the maps `theta`, `(N, 2, 3)`.

    For `(N, C, D, H, W)`, `theta` is `(N, 3, 4)`.
    """
    check_floating("affine_grid", theta)
    size = integers([size])
    dims = len(size) - 2
    if dims not in (2, 3) or min(size) < 1 or theta.shape != (size[0], dims, dims + 1):
        raise ShapeError(
            "affine_grid needs theta (N, 2, 3) for a size (N, C, H, W), or (N, 3, 4) for "
            f"(N, C, D, H, W), not {shape_of(theta)} for {size}."
        )
    axes = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    maps = upcast(theta)
    grid = maps.new_tensor(points.reshape(-1, dims + 1)) @ maps.mT
    return grid.unflatten(1, size[2:]).to(theta.dtype)


def _inside(at: Tensor, size: int, padding_mode: str, aligned: bool) -> Tensor:
    """Positions along an axis, with those beyond its ends taken to where their values are."""
    if padding_mode == "zeros":
        return at
    if padding_mode == "reflection" and size > 1:
        low, span = (0.0, size - 1) if aligned else (-0.5, size)
        at = (low + span) - ((at - low).abs().fmod(2 * span) - span).abs()
    return hardtanh(at, 0, size - 1)


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, aligned: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the whole positions that each point reads, with their weights."""
    at = (coordinate + 1) * ((size - 1) / 2) if aligned else ((coordinate + 1) * size - 1) / 2
    at = at if mode == "bicubic" else _inside(at, size, padding_mode, aligned)
    if mode == "nearest":
        return [(at.detach().round(), at.clamp(1, 1))]  # a weight of 1, but for a NaN
    below = at.detach().floor()
    part = at - below
    if mode == "bilinear":
        return [(below, 1 - part), (below + 1, part)]
    weights = cubic_far(1 + part), cubic_near(part), cubic_near(1 - part), cubic_far(2 - part)
    places = (_inside(below + offset, size, padding_mode, aligned) for offset in range(-1, 3))
    return list(zip(places, weights, strict=True))


def _check(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    check_floating("grid_sample", input, grid)
    shape, dims = shape_of(input), input.ndim - 2
    ends = grid.shape[:1] + grid.shape[-1:]
    if dims not in (2, 3) or 0 in shape[2:] or grid.ndim != input.ndim or ends != (shape[0], dims):
        raise ShapeError(
            "grid_sample needs an input (N, C, H, W) and a grid (N, h, w, 2), or (N, C, D, H, W) "
            f"and (N, d, h, w, 3), not {shape} and {shape_of(grid)}."
        )
    modes = ["bilinear", "nearest", *(["bicubic"] if dims == 2 else [])]
    paddings = ["zeros", "border", "reflection"]
    for what, given, known in ("mode", mode, modes), ("padding_mode", padding_mode, paddings):
        if given not in known:
            raise ArgumentError(f"grid_sample: {what} must be in {known}, not {given!r}.")


@op_in(Cast.FLOAT32)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of `(N, C, H, W)` at the `(x, y)` points of `(N, h, w, 2)`, as `(N, C, h, w)`.

    The input spans -1 to 1, and may also be a volume. `mode` is "bilinear", "nearest" or "bicubic".
    What lies outside is "zeros", the "border" or a "reflection".
    """
    _check(input, grid, mode, padding_mode)
    batch, channels, *sizes = shape_of(input)
    # Each place is a row of a table. A frame of zeros stands for all that lies outside.
    table = pad(upcast(input).movedim(1, -1), (0, 0, *[1, 1] * len(sizes))).flatten(0, -2)
    points = upcast(grid).flatten(1, -2).movedim(2, 0).contiguous()
    axes, stride = [], 1
    for coordinate, size in zip(points, reversed(sizes), strict=True):
        taps = _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        axes.append([((at.nan_to_num().clamp(-1, size) + 1).long() * stride, w) for at, w in taps])
        stride *= size + 2
    starts = arange(batch, device=input.device)[:, None] * stride

    def term(corner: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        offsets, weights = zip(*corner, strict=True)
        rows = table.index_select(0, sum(offsets, starts).flatten())
        return rows * reduce(mul, weights).flatten()[:, None]

    total = reduce(add, map(term, product(*axes)))
    return total.reshape(*grid.shape[:-1], channels).movedim(-1, 1).to(input.dtype)
