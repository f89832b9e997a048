"""LayerNorm and RMSNorm. To the kernels, RMSNorm is LayerNorm without a mean."""

from collections.abc import Callable
from typing import Any

from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import norm as portable
from nove_cuda import columns
from nove_cuda.launch import lanes, launch, stand_in
from nove_cuda.layout import empty, floats, row_major
from nove_cuda.operands import parameters, row_threads


def _normalize(
    x: Array, mean: Array | None, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array]:
    x, (rows, width), (macro, weight, bias) = row_major(x), x.shape, parameters(weight, bias)
    out, rstd, vector = empty(x), empty(x, (rows,), FLOAT32), lanes(width, x)
    name, threads = f"norm.normalize {macro} LANES={vector}", row_threads(rows, width // vector)
    launch(name, x, rows, threads, out, mean, rstd, x, weight, bias, width, float(eps))
    return out, rstd


@stand_in(portable.layer_norm)
def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    mean = empty(x, x.shape[:1], FLOAT32)
    out, rstd = _normalize(x, mean, weight, bias, eps)
    return out, mean, rstd


@stand_in(portable.layer_norm_backward, operands=2)
def _layer_norm_backward(
    grad: Array, x: Array, mean: Array | None, rstd: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    grad, x, (rows, width) = row_major(grad), row_major(x), x.shape
    statistics, (macro, weight, _) = (floats(mean), floats(rstd)), parameters(weight, None)
    out, vector = empty(x), lanes(width, grad, x)
    name = f"norm.normalize_backward {macro} LANES={vector}"
    launch(
        name, x, rows, row_threads(rows, width // vector), out, grad, x, *statistics, weight, width
    )
    return out, *columns.affine_grads(grad, x, width, *statistics, of_rows=True)


@stand_in(portable.rms_norm)
def _rms_norm(x: Array, weight: Array | None, eps: float) -> tuple[Array, Array]:
    return _normalize(x, None, weight, None, eps)


@stand_in(portable.rms_norm_backward, operands=2)
def _rms_norm_backward(
    grad: Array, x: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array]:
    return _layer_norm_backward(grad, x, None, rstd, weight)[:2]


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Rows of several warps: of whole vectors for LayerNorm, and of an odd width for RMSNorm."""
    x, odd = draw(7, 600), draw(7, 131)
    _, mean, rstd = portable.layer_norm.portable(x, None, None, 1e-5)
    _, odd_rstd = portable.rms_norm.portable(odd, None, 1e-5)
    return {
        "layer_norm": (x, draw(600), draw(600), 1e-5),
        "layer_norm_backward": (draw(7, 600), x, mean, rstd, draw(600)),
        "rms_norm": (odd, draw(131), 1e-5),
        "rms_norm_backward": (draw(7, 131), odd, odd_rstd, draw(131)),
    }
