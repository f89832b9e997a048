"""Batch normalisation. It works channels-last, which is how convolutions leave their results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.backend.table import as_dtype
from nove.kernels import batch_norm as portable
from nove.kernels.windows import channels_first
from nove_cuda import columns
from nove_cuda.launch import THREADS, Unsupported, lanes, launch, stand_in
from nove_cuda.layout import empty, floats
from nove_cuda.operands import MULTIPROCESSORS, image, parameters


def _each_pixel(name: str, vector: int, x: Array, *args: Any) -> Array:
    batch, channels, *size = x.shape
    out, span = empty(x, (batch, *size, channels)), THREADS * vector
    blocks = max(min(x.size // (4 * span), 8 * MULTIPROCESSORS), -(-channels // span))
    launch(f"batch_norm.{name} LANES={vector}", x, blocks, THREADS, out, x.size, channels, *args)
    return channels_first(out)


@stand_in(portable.batch_moments)
def _batch_moments(x: Array) -> tuple[Array, Array]:
    mean, variance = columns.moments(image(x), x.shape[1])
    return as_dtype(mean, x.dtype), variance


@stand_in(portable.batch_statistics)
def _batch_statistics(
    x: Array, mean: Array | None, var: Array | None, batches: Array | None, share: float, eps: float
) -> tuple[Array, Array]:
    running = None
    if (mean is None) != (var is None) or (batches is not None and batches.size != 1):
        raise Unsupported
    if mean is not None and var is not None:
        if mean.dtype != var.dtype or not (mean.flags.c_contiguous and var.flags.c_contiguous):
            raise Unsupported
        running = mean, var
    return columns.moments(image(x), x.shape[1], eps, running, batches, share)


@stand_in(portable.batch_norm)
def _batch_norm(
    x: Array, mean: Array, rstd: Array, weight: Array | None, bias: Array | None
) -> Array:
    x, (macro, weight, bias) = image(x), parameters(weight, bias)
    vectors = floats(mean), floats(rstd), weight, bias
    return _each_pixel(f"batch_norm {macro}", lanes(x.shape[1], x), x, x, *vectors)


@stand_in(portable.batch_norm_backward, operands=2)
def _batch_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None, batch_statistics: bool
) -> tuple[Array, Array, Array]:
    grad, x, channels = image(grad), image(x), x.shape[1]
    macro, weight, _ = parameters(weight, None)
    statistics = floats(mean), floats(rstd)
    sums = columns.affine_grads(grad, x, channels, *statistics, of_rows=False)
    inputs = grad, x, *statistics, weight, *(sums if batch_statistics else (None, None))
    return _each_pixel(f"batch_norm_backward {macro}", lanes(channels, grad, x), x, *inputs), *sums


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Enough pixels for several blocks to share a column."""
    x = draw(3, 8, 14, 13)
    mean, variance = portable.batch_moments.portable(x)
    return {
        "batch_moments": (x,),
        "batch_statistics": (x, draw(8), draw(8) ** 2, np.array(5), 0.3, 0.1),
        "batch_norm": (x, mean, variance**-0.5, draw(8), draw(8)),
        "batch_norm_backward": (draw(*x.shape), x, mean, variance**-0.5, draw(8), True),
    }
