"""An embedding's gradient, summed in a fixed order so that it repeats bit for bit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import embedding as portable
from nove_cuda.launch import lanes, launch, stand_in
from nove_cuda.layout import empty, row_major, zeros

_CHUNK, _WARPS = 32, 8  # as in the source


@stand_in(portable.embedding_backward)
def _embedding_backward(grad: Array, ids: Array, rows: int) -> Array:
    grad, ids, (count, width) = row_major(grad), row_major(ids), grad.shape
    out = zeros(grad, (rows, width))
    chunks, vector = -(-count // _CHUNK), lanes(width, grad)
    partials, warps = empty(grad, (2 * chunks, width), FLOAT32), -(-width // (32 * vector))
    args = out, partials, ids, namespace(ids).argsort(ids, kind="stable"), count, rows, width
    launch(f"embedding.sum_chunks LANES={vector}", grad, chunks, 32 * min(warps, 16), *args, grad)
    if chunks > 1:
        launch(f"embedding.sum_runs LANES={vector}", grad, (chunks - 1, warps), 32 * _WARPS, *args)
    return out


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Runs of one id within a chunk, and one over several."""
    ids = np.arange(150) ** 2 % 31 * (np.arange(150) % 3 == 0)
    return {"embedding_backward": (draw(150, 40), ids, 31)}
