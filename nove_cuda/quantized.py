"""Quantised layers. A few rows meet the packed weight itself, and more its expansion in a GEMM."""

from collections.abc import Callable
from typing import Any

from nove.backend.devices import device_of
from nove.backend.dtypes import Array
from nove.kernels import quantized as portable
from nove.kernels.elementwise import contiguous
from nove.kernels.linalg import linear, matmul
from nove.kernels.quantized import BITS, BLOCK, LEVELS, levels_on, pack
from nove_cuda.launch import launch_each, stand_in
from nove_cuda.layout import empty, row_major
from nove_cuda.linalg import GEMV_ROWS, gemv


def _records(packed: Array, kind: str) -> tuple[Array, Array | None]:
    """The weight as dense words, and what any 4-bit codes stand for."""
    packed = packed if packed.flags.c_contiguous and not packed.data.ptr % 4 else contiguous(packed)
    return packed, levels_on(device_of(packed), kind) if kind in LEVELS else None


def _expanded(like: Array, packed: Array, kind: str, width: int) -> Array:
    out = empty(like, (len(packed), width + -width % BLOCK))
    packed, levels = _records(packed, kind)
    name = f"gemv.dequantize BITS={BITS[kind]}"
    launch_each(name, out, out.size // 8, out, packed, out.size // BLOCK, levels)
    return out[:, :width]


@stand_in(portable.quantized_linear)
def _quantized_linear(x: Array, packed: Array, kind: str, bias: Array | None) -> Any:
    if not packed.size:
        return NotImplemented
    if len(x) > GEMV_ROWS:
        return linear(x, _expanded(x, packed, kind, x.shape[1]), bias)
    (packed, levels), words = _records(packed, kind), -(-x.shape[1] * BITS[kind] // 32)
    return gemv(f"quantized_gemv BITS={BITS[kind]}", row_major(x), packed, bias, words, levels)


@stand_in(portable.quantized_linear_backward)
def _quantized_linear_backward(grad: Array, packed: Array, kind: str, width: int) -> Any:
    return matmul(grad, _expanded(grad, packed, kind, width)) if width else NotImplemented


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """A last record that is not full."""
    return {
        "quantized_linear": (draw(2, 601), pack(draw(13, 601), "nf4"), "nf4", draw(13)),
        "quantized_linear_backward": (draw(7, 13), pack(draw(13, 601), "int8"), "int8", 601),
    }
