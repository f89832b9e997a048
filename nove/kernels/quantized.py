"""Products with a quantised weight, and the layout that holds one.

A packed weight is a uint8 matrix with a row for each output. A row is a run of records, each for
`BLOCK` weights: a float32 scale and then the codes. Files hold this layout and depend on `LEVELS`,
so neither may ever change; docs/quantization.md spells them out.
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
_PIECE = 1 << 16  # weights that are packed at a time, so that the temporaries stay in the cache


def record_bytes(kind: str) -> int:
    """The size of one block's scale and codes."""
    return SCALE_BYTES + BLOCK * BITS[kind] // 8


def row_bytes(width: int, kind: str) -> int:
    """The size of a packed row of `width` weights."""
    return -(-width // BLOCK) * record_bytes(kind)


def pack(weight: Array, kind: str) -> Array:
    """A NumPy `(N, K)` weight that is finite in float32, with each value at its nearest level."""
    rows, width = weight.shape
    packed = np.empty((rows, row_bytes(width, kind)), np.uint8)
    step = _PIECE // max(width, 1) + 1
    for top in range(0, rows, step):
        piece = weight[top : top + step]
        padded = np.zeros((len(piece), width + -width % BLOCK), FLOAT32)
        padded[:, :width] = piece
        records = _records(padded.reshape(-1, BLOCK), kind)
        packed[top : top + step] = records.reshape(len(piece), packed.shape[1])
    return packed


def _records(blocks: Array, kind: str) -> Array:
    scales = np.abs(blocks).max(axis=1, keepdims=True)
    units = blocks / np.where(scales > 0, scales, 1)
    if kind == "int8":
        codes, scales = np.rint(units * _LARGEST_INT8).astype(np.int8), scales / _LARGEST_INT8
    else:
        levels = np.array(LEVELS[kind], FLOAT32)
        nearest = np.zeros(units.shape, np.uint8)
        for border in (levels[:-1] + levels[1:]) / 2:
            nearest += (units > border).view(np.uint8)
        codes = np.zeros((len(blocks), WORDS), np.uint32)
        for first in range(0, BLOCK, WORDS):
            codes |= nearest[:, first : first + WORDS].astype(np.uint32) << 4 * first // WORDS
    return np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], axis=1)


@cache
def _levels_on(where: device, kind: str) -> Array:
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
        levels = _levels_on(device_of(packed), kind)[indices]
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
