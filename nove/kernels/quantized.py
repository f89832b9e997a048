"""Products with a quantised weight, and the layout that holds one.

A packed weight is a uint8 matrix with a row for each output. A row is a run of records, each for
`BLOCK` weights: a float32 scale and then the codes. Files hold this layout and depend on `LEVELS`,
so neither may ever change; docs/file-format.md spells them out.
"""

from functools import cache

import numpy as np

from nove.backend.devices import create, device, device_of, namespace
from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import expects, kernel

BLOCK = 64
"""The weights that share a scale."""

SCALE_BYTES = 4
WORDS = 8
"""The uint32s that hold a block's 4-bit codes. Neighbours lie in different words, as lanes do."""

BITS = {"int8": 8, "nf4": 4, "sf4": 4}
"""The kinds, and the size of a code in each."""

LEVELS = {
    "nf4": (
        -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ),
    "sf4": (
        -1.0, -0.62778056, -0.454736, -0.33433074, -0.23743437, -0.15289871, -0.074982464, 0.0,
        0.065513074, 0.13296473, 0.20466101, 0.2838347, 0.37580484, 0.49107558, 0.65678114, 1.0,
    ),
}  # fmt: skip
"""What the 4-bit codes stand for: quantiles of the normal distribution, and of Student's t(5)."""

_LARGEST_INT8 = 127
_PIECE = 1 << 15  # weights that are packed at a time, so that the temporaries stay in the cache
_BINS = 96  # of a block's histogram, on each side of zero
_VOTES = 4096  # the importance of a block's columns, in all

_SIZES = sorted(range(48, 128), key=lambda size: abs(size - 64))
_FACTORS = np.array([sign * size / 64 for size in _SIZES for sign in (1, -1)], FLOAT32)
"""The scales that are tried, over a block's largest magnitude. A tie goes to the one nearest 1.

The levels are not symmetric, so a negative scale offers a second set of them.
"""


def record_bytes(kind: str) -> int:
    """The size of one block's scale and codes."""
    return SCALE_BYTES + BLOCK * BITS[kind] // 8


def row_bytes(width: int, kind: str) -> int:
    """The size of a packed row of `width` weights."""
    return -(-width // BLOCK) * record_bytes(kind)


def pack(weight: Array, kind: str, importance: Array | None = None, search: bool = True) -> Array:
    """A NumPy `(N, K)` weight that is finite in float32, with each value at its nearest level.

    A block's scale is its largest magnitude or, for 4 bits with `search`, that of the least squared
    error. `importance` is `K` positive numbers by which the columns' squared errors are multiplied.
    """
    rows, width = weight.shape
    packed = np.empty((rows, row_bytes(width, kind)), np.uint8)
    step = _PIECE // max(width, 1) + 1
    votes = np.tile(_votes(np.ones(width) if importance is None else importance), min(step, rows))
    for top in range(0, rows, step):
        piece = weight[top : top + step]
        padded = np.zeros((len(piece), width + -width % BLOCK), FLOAT32)
        padded[:, :width] = piece
        records = _records(
            padded.reshape(-1, BLOCK), kind, votes[: padded.size] if search else None
        )
        packed[top : top + step] = records.reshape(len(piece), packed.shape[1])
    return packed


def _records(blocks: Array, kind: str, votes: Array | None) -> Array:
    scales = np.abs(blocks).max(axis=1, keepdims=True)
    units = blocks / np.where(scales > 0, scales, 1)
    if kind == "int8":
        codes, scales = np.rint(units * _LARGEST_INT8).astype(np.int8), scales / _LARGEST_INT8
    else:
        factors = np.ones_like(scales) if votes is None else _best_factors(units, kind, votes)
        factors[scales > np.finfo(FLOAT32).max / 2] = 1  # a larger scale might overflow
        nearest, scales = _nearest(units / factors, kind), scales * factors
        codes = np.zeros((len(blocks), WORDS), np.uint32)
        for first in range(0, BLOCK, WORDS):
            codes |= nearest[:, first : first + WORDS].astype(np.uint32) << 4 * first // WORDS
    return np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], axis=1)


def _nearest(units: Array, kind: str) -> Array:
    levels, codes = np.array(LEVELS[kind], FLOAT32), np.zeros(units.shape, np.uint8)
    for border in (levels[:-1] + levels[1:]) / 2:
        codes += (units > border).view(np.uint8)
    return codes


def _votes(importance: Array) -> Array:
    """A padded row's importance in whole numbers, of which a block has about `_VOTES`."""
    blocks = np.pad(importance.astype(np.float64), (0, -len(importance) % BLOCK)).reshape(-1, BLOCK)
    return np.ceil(blocks / blocks.sum(axis=1, keepdims=True) * _VOTES).ravel()


@cache
def _errors(kind: str) -> Array:
    """The squared error of each bin's centre under each of `_FACTORS`, in whole numbers."""
    centres = np.arange(-_BINS, _BINS + 1)[:, None] / _BINS
    rounded = np.array(LEVELS[kind])[_nearest(centres / _FACTORS, kind)] * _FACTORS
    return np.rint(np.square((rounded - centres) * 256)).astype(FLOAT32)


def _best_factors(units: Array, kind: str, votes: Array) -> Array:
    """The best of `_FACTORS` for each block of values from -1 to 1.

    A block's histogram times `_errors` tries them all at once. The least sums are whole numbers
    below 2 ** 24, so they are exact, and the choice is the same with any BLAS.
    """
    errors = _errors(kind)
    size = len(units) * len(errors)
    bins = np.rint(units * _BINS).astype(np.intp) + np.arange(_BINS, size, len(errors))[:, None]
    histograms = np.bincount(bins.ravel(), votes, size).astype(FLOAT32)
    return _FACTORS[(histograms.reshape(-1, len(errors)) @ errors).argmin(axis=1), None]


@cache
def levels_on(where: device, kind: str) -> Array:
    """A 4-bit kind's `LEVELS` as an array on a device."""
    return create(where, lambda xp: xp.asarray(np.array(LEVELS[kind], FLOAT32)))


def unpack(packed: Array, kind: str, width: int) -> Array:
    """The `(N, width)` float32 weight that `packed` stands for."""
    xp, blocks = namespace(packed), -(-width // BLOCK)
    records = packed.reshape(len(packed) * blocks, record_bytes(kind))
    scales = xp.ascontiguousarray(records[:, :SCALE_BYTES]).view(FLOAT32)
    codes = xp.ascontiguousarray(records[:, SCALE_BYTES:])
    if kind == "int8":
        levels = codes.view(np.int8)
    else:
        words = codes.view(np.int32)
        indices = xp.concatenate([words >> shift & 15 for shift in range(0, 32, 4)], axis=1)
        levels = levels_on(device_of(packed), kind)[indices]
    return (levels * scales).reshape(len(packed), blocks * BLOCK)[:, :width]


@expects(x="M K", packed="uint8 N R", bias="N?", where=lambda K, R, kind: row_bytes(K, kind) == R)
@kernel
def quantized_linear(x: Array, packed: Array, kind: str, bias: Array | None) -> Array:
    """`(M, K) @ (N, K).T + (N,)`, for the weight that `packed` stands for."""
    y = x @ unpack(packed, kind, x.shape[1]).T
    if bias is not None:
        y += bias
    return y


@expects(grad="M N", packed="uint8 N R", where=lambda R, kind, width: row_bytes(width, kind) == R)
@kernel
def quantized_linear_backward(grad: Array, packed: Array, kind: str, width: int) -> Array:
    """The `(M, width)` gradient of x."""
    return grad @ unpack(packed, kind, width)
