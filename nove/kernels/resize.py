"""Resampling an axis at a time, each as a product with a sparse matrix."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nove.backend.devices import device_of, move, namespace
from nove.backend.dtypes import FLOAT32, INT64, Array
from nove.backend.recorder import table
from nove.backend.table import expects, kernel


class Blend:
    """Output `targets[i]` of `size` gets `weights[i]` times input `sources[i]` of `length`.

    These are host vectors, which it keeps in the order of the targets.
    """

    def __init__(
        self, targets: Array, sources: Array, weights: Array, size: int, length: int
    ) -> None:
        for indices, limit in (targets, size), (sources, length):
            if len(indices) != len(weights) or ((indices < 0) | (indices >= limit)).any():
                raise IndexError(f"A blend needs {len(weights)} indices from 0 to {limit - 1}.")
        order = np.argsort(targets, kind="stable")
        self.targets, self.sources = targets[order], table(sources[order], INT64)
        self.weights, self.single_weights = weights[order], table(weights[order], FLOAT32)
        self.starts = table(np.searchsorted(self.targets, np.arange(size + 1)), INT64)
        self.size, self.length = size, length

    @cached_property
    def transposed(self) -> Blend:
        """The blend of the gradient."""
        return Blend(self.sources, self.targets, self.weights, self.length, self.size)

    @cached_property
    def rounds(self) -> list[Array]:
        """The entries in groups, within which targets rise and never repeat."""
        rank = np.arange(len(self.targets)) - self.starts[self.targets]
        return np.split(np.argsort(rank, kind="stable"), np.bincount(rank).cumsum()[:-1])


def _resample_axis(x: Array, axis: int, blend: Blend) -> Array:
    lines, where = x.swapaxes(0, axis), device_of(x)
    total = namespace(lines).zeros_like(lines, shape=(blend.size, *lines.shape[1:]))
    for entries in blend.rounds:
        weights = blend.weights[entries].astype(lines.dtype).reshape(-1, *[1] * (lines.ndim - 1))
        part = lines[move(blend.sources[entries], where)]
        part *= move(weights, where)
        whole = len(entries) == blend.size
        total[... if whole else move(blend.targets[entries], where)] += part
    return total.swapaxes(0, axis)


def passes(blends: tuple[Blend, ...]) -> list[tuple[int, Blend]]:
    """Each axis and its blend. The last axis costs most, so it goes while the array is smallest."""
    each = list(enumerate(blends, 2))
    return each[::-1] if blends[-1].size > blends[-1].length else each


@expects(x="N C *S", where=lambda S, blends: S and tuple(each.length for each in blends) == S)
@kernel
def resample(x: Array, blends: tuple[Blend, ...]) -> Array:
    """Along each axis after the channels, each slice becomes a weighted sum of slices of `x`."""
    for axis, blend in passes(blends):
        x = _resample_axis(x, axis, blend)
    return x
