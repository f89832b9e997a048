"""The sum or the mean of a batch's losses, in one launch each way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import labels as portable
from nove_cuda.launch import THREADS, launch, stand_in, tickets
from nove_cuda.layout import empty, row_major
from nove_cuda.operands import MULTIPROCESSORS


def _tally(name: str, out: Array, values: Array, labels: Array, mean: bool) -> Array:
    blocks = max(1, min(len(labels) // (4 * THREADS), 4 * MULTIPROCESSORS))
    shared = empty(out, (blocks, 2), FLOAT32), tickets()
    inputs = values, row_major(labels) if mean else None, len(labels)
    launch(f"labels.{name}", values, blocks, THREADS, out, *inputs, *shared)
    return out


@stand_in(portable.total_loss)
def _total_loss(losses: Array, labels: Array, mean: bool) -> Array:
    return _tally("total_loss", empty(losses, ()), row_major(losses), labels, mean)


@portable.total_loss_backward.stand_in("cuda")  # its first array is no float
def _total_loss_backward(labels: Array, grad: Array, mean: bool) -> Array:
    each = _tally("total_loss_backward", empty(grad, (), FLOAT32), grad, labels, mean)
    return namespace(each).broadcast_to(each, labels.shape)


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Enough losses for two blocks."""
    return {"total_loss": (draw(2100) + 3, np.arange(2100) % 7 - 1, True)}
