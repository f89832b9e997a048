"""The forms in which the layers' kernels read their arrays, reached without a copy if possible."""

from functools import lru_cache

from nove.backend.dtypes import FLOAT32, Array
from nove.kernels.elementwise import contiguous
from nove.kernels.windows import channels_first, channels_last
from nove_cuda.launch import ELEMENTS, VECTOR_BYTES, Unsupported
from nove_cuda.layout import empty, floats, row_major

MULTIPROCESSORS = 132
"""An H100's. Grids are sized for it on every card, so that sums have the same order on all."""

_WIDE = 1 << 14  # columns: a vocabulary, and not a hidden layer
_MANY = 64  # rows


def by_rows(x: Array) -> tuple[Array, int]:
    """A matrix whose rows are dense, though there may be gaps between them, and their stride."""
    if not x.flags.c_contiguous:
        (down, across), size = x.strides, x.itemsize
        if across == size and down >= x.shape[1] * size:
            return x, down // size
        x = row_major(x)
    return x, x.shape[1]


def needs_padding(rows: int, width: int, itemsize: int) -> bool:
    """Whether this is a large matrix of logits, whose dense rows would miss the fast GEMMs."""
    return width >= _WIDE and rows >= _MANY and width * itemsize % VECTOR_BYTES != 0


def empty_rows(like: Array, rows: int, width: int) -> tuple[Array, int]:
    """A new matrix and its rows' stride, which is padded to 16 bytes if it `needs_padding`."""
    if not needs_padding(rows, width, like.itemsize):
        return empty(like, (rows, width)), width
    stride = width + -width % (VECTOR_BYTES // like.itemsize)
    return empty(like, (rows, stride))[:, :width], stride


@lru_cache(1024)
def _is_channels_last(shape: tuple[int, ...], strides: tuple[int, ...], step: int) -> bool:
    """Whether `(N, C, *size)` is dense as `(N, *size, C)`, with elements of `step` bytes."""
    for axis in 1, *range(len(shape) - 1, 1, -1), 0:
        if shape[axis] > 1 and strides[axis] != step:
            return False
        step *= shape[axis]
    return True


def image(x: Array) -> Array:
    """`(N, C, *size)`, or a copy of it, that is channels-last without gaps."""
    if _is_channels_last(x.shape, x.strides, x.itemsize):
        return x
    return channels_first(row_major(channels_last(x)))


def parameters(weight: Array | None, bias: Array | None) -> tuple[str, Array | None, Array | None]:
    """A weight and a bias in one dtype, after the macro that tells a kernel which."""
    if weight is not None and bias is not None and weight.dtype != bias.dtype:
        weight, bias = floats(weight), floats(bias)
    either = bias if weight is None else weight
    element = ELEMENTS.get(FLOAT32 if either is None else either.dtype)
    if element is None:
        raise Unsupported
    return f"PARAMETER={element}", _aligned(weight), _aligned(bias)


def _aligned(x: Array | None) -> Array | None:
    if x is None or (x.flags.c_contiguous and not x.data.ptr % VECTOR_BYTES):
        return x
    return contiguous(x)


@lru_cache(1024)
def row_threads(rows: int, vectors: int) -> int:
    """The whole warps for a block that takes one row. With many rows, a thread reads 4 vectors."""
    each = 4 if rows >= 4 * MULTIPROCESSORS else 1
    return 32 * min(-(-vectors // (32 * each)), 16)


def by_head(x: Array) -> tuple[Array, int, int, int]:
    """`(B, H, L, D)` with dense features, and its other strides in elements, or 0 if unused."""
    (batch, heads, length, depth), size = x.shape, x.itemsize
    if depth > 1 and x.strides[3] != size:
        x = row_major(x)
    a, b, c, _ = x.strides
    return x, a // size * (batch > 1), b // size * (heads > 1), c // size * (length > 1)


def broadcast_steps(x: Array) -> list[int]:
    """The strides in elements, with 0 for each axis of length 1."""
    size = x.itemsize
    return [step // size if n > 1 else 0 for n, step in zip(x.shape, x.strides, strict=True)]
