"""Sums down the columns of matrices, in float32 and in a fixed order. Each is one launch."""

from functools import lru_cache
from typing import Any

from nove.backend.dtypes import FLOAT32, Array
from nove_cuda.launch import ELEMENTS, cupy, lanes, launch, tickets
from nove_cuda.layout import empty
from nove_cuda.operands import MULTIPROCESSORS, by_rows

_THREADS = 512
_LEAST_TURNS = 4  # rows for each thread, below which a second block is not worth its sum


@lru_cache(1024)
def _grid(rows: int, width: int, vector: int) -> tuple[tuple[int, int], int]:
    """The tiles and the blocks for each, and how many partial sums of one term they leave."""
    across = 32 if vector == 1 else 8
    tiles = -(-width // (across * vector))
    parts = min(2 * MULTIPROCESSORS // tiles, rows // (_LEAST_TURNS * _THREADS // across))
    return ((tiles, parts), tiles * parts * across * vector) if parts > 1 else ((tiles, 1), 0)


def _reduce(name: str, words: int, vector: int, width: int, x: Array, *args: Any) -> None:
    """A column's partial sums take `words` of 4 bytes."""
    rows = x.size // width
    blocks, count = _grid(rows, width, vector)
    partial = cupy().cuda.alloc(4 * words * count) if count else None
    shared = partial.ptr if partial is not None else 0, tickets()
    launch(f"columns.{name} LANES={vector}", x, blocks, _THREADS, *shared, rows, width, x, *args)


def sums(x: Array) -> Array:
    """The sum of a matrix's rows."""
    (x, stride), width = by_rows(x), x.shape[1]
    out = empty(x, (width,), FLOAT32)
    _reduce("sums", 1, lanes(width | stride, x), width, x, stride, out)
    return out


def moments(
    x: Array,
    width: int,
    eps: float | None = None,
    running: tuple[Array, Array] | None = None,
    batches: Array | None = None,
    share: float = 0.0,
) -> tuple[Array, Array]:
    """The mean of dense rows of `width`, and their biased variance or, given `eps`, their rstd.

    The `running` mean and unbiased variance move towards them by `share`, and `batches` gains 1.
    """
    results = empty(x, (width,), FLOAT32), empty(x, (width,), FLOAT32)
    dtype = running[0].dtype if running else FLOAT32
    name = "moments" if dtype == FLOAT32 else f"moments RUNNING={ELEMENTS[dtype]}"
    others = -1.0 if eps is None else float(eps), *(running or (None, None)), batches, float(share)
    _reduce(name, 4, lanes(width, x), width, x, *results, *others)
    return results


def affine_grads(
    grad: Array, x: Array, width: int, mean: Array | None, rstd: Array, of_rows: bool
) -> tuple[Array, Array]:
    """The gradients of a norm's weight and bias, from dense rows of `width`."""
    results = empty(x, (width,), FLOAT32), empty(x, (width,), FLOAT32)
    name = "row_norm_grads" if of_rows else "column_norm_grads"
    _reduce(name, 2, lanes(width, grad, x), width, grad, x, mean, rstd, *results)
    return results
