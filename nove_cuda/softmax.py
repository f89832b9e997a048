"""Softmax and cross-entropy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import as_dtype
from nove.kernels import softmax as portable
from nove_cuda.launch import lanes, launch, stand_in
from nove_cuda.layout import empty, floats, row_major
from nove_cuda.operands import by_rows, empty_rows, row_threads


def _each_row(name: str, vector: int, x: Array, *args: Any) -> None:
    width = x.shape[-1]
    rows = x.size // width
    launch(f"softmax.{name} LANES={vector}", x, rows, row_threads(rows, -(-width // vector)), *args)


@stand_in(portable.softmax)
def _softmax(x: Array, logarithm: bool = False) -> Array:
    x, out, width = row_major(x), empty(x), x.shape[-1]
    _each_row("softmax", lanes(width, x), x, out, x, width, logarithm)
    return out


@stand_in(portable.softmax_backward, operands=2)
def _softmax_backward(grad: Array, y: Array, logarithm: bool = False) -> Array:
    grad, y, out, width = row_major(grad), row_major(y), empty(y), y.shape[-1]
    _each_row("softmax_backward", lanes(width, grad, y), y, out, grad, y, width, logarithm)
    return out


@stand_in(portable.log_softmax)
def _log_softmax(x: Array) -> Array:
    return _softmax(x, logarithm=True)


@stand_in(portable.log_softmax_backward, operands=2)
def _log_softmax_backward(grad: Array, y: Array) -> Array:
    return _softmax_backward(grad, y, logarithm=True)


@stand_in(portable.cross_entropy)
def _cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    results = empty(logits, target.shape, FLOAT32), empty(logits, target.shape, FLOAT32)
    logits, stride = by_rows(logits)
    inputs = logits, stride, row_major(target), logits.shape[1]
    _each_row("cross_entropy", lanes(stride, logits), logits, *results, *inputs)
    return results


@stand_in(portable.cross_entropy_backward)
def _cross_entropy_backward(logits: Array, grad: Array, target: Array, log_sum: Array) -> Array:
    (out, out_stride), (logits, stride) = empty_rows(logits, *logits.shape), by_rows(logits)
    grad, vector = as_dtype(grad, FLOAT32), lanes(stride | out_stride, logits)
    inputs = logits, stride, grad, grad.strides[0] // 4, row_major(target), floats(log_sum)
    _each_row("cross_entropy_backward", vector, logits, out, out_stride, *inputs, logits.shape[1])
    return out


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Rows of several warps, of whole vectors and of an odd width."""
    x, odd, labels = draw(7, 600), draw(7, 131), np.array([3, 0, -1, 599, 3, 0, 77])
    log_sum = portable.cross_entropy.portable(x, labels)[1]
    return {
        "softmax": (x,),
        "softmax_backward": (draw(7, 600), portable.softmax.portable(x)),
        "log_softmax": (odd,),
        "log_softmax_backward": (draw(7, 131), portable.log_softmax.portable(odd)),
        "cross_entropy": (x, labels),
        "cross_entropy_backward": (x, draw(7), labels, log_sum),
    }
