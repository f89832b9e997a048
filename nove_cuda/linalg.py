"""Matrix products and linear layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nove.backend.devices import namespace
from nove.backend.dtypes import FLOAT32, Array
from nove.kernels import linalg as portable
from nove.kernels.elementwise import assign
from nove_cuda import columns
from nove_cuda.cublas import Matrix, gemm
from nove_cuda.launch import VECTOR_BYTES, lanes, launch, stand_in
from nove_cuda.layout import empty, row_major
from nove_cuda.operands import MULTIPROCESSORS, empty_rows, needs_padding, parameters

GEMV_ROWS = 4
"""With up to this many rows, reading the weight is all the cost, so tensor cores do not help."""


def _readable(x: Array) -> tuple[Array, Matrix]:
    """A matrix or a stack, or a copy that cuBLAS can read. The caller must keep it alive."""
    if not x.flags.c_contiguous:
        *between, down, across = x.strides
        (rows, width), size = x.shape[-2:], x.itemsize
        if not between or between[0] >= 0:
            if across == size and down >= width * size:
                return x, (x.data.ptr, down // size, False)
            if down == size and across >= rows * size:
                return x, (x.data.ptr, across // size, True)
        x = row_major(x)
    return x, (x.data.ptr, x.shape[-1], False)


def _transposed(matrix: Matrix) -> Matrix:
    return matrix[0], matrix[1], not matrix[2]


def _from(matrix: Matrix, row: int, column: int, itemsize: int) -> Matrix:
    """The part of a matrix that begins at this element."""
    address, leading, transposed = matrix
    offset = column * leading + row if transposed else row * leading + column
    return address + offset * itemsize, leading, transposed


def _pieces(rows: int, width: int, itemsize: int) -> tuple[tuple[int, int], ...]:
    """The first output and the number of outputs of each GEMM for a layer's `(rows, width)` result.

    The fast GEMMs need sizes of whole vectors too, so a padded result's last few go by themselves.
    """
    if not needs_padding(rows, width, itemsize):
        return ((0, width),)
    rest = width % (VECTOR_BYTES // itemsize)
    return (0, width - rest), (width - rest, rest)


def _stack(x: Array, leading: tuple[int, ...]) -> Array:
    matrix = x.shape[-2:]
    if x.shape[:-2] != leading:
        x = namespace(x).broadcast_to(x, leading + matrix)
    return x.reshape(-1, *matrix)


@stand_in(portable.matmul, operands=2)
def _matmul(a: Array, b: Array) -> Array:
    (m, k), n, leading, stack = a.shape[-2:], b.shape[-1], a.shape[:-2], None
    if b.shape[:-2] != leading:
        leading = np.broadcast_shapes(leading, b.shape[:-2])
    if leading:
        a, b = _stack(a, leading), _stack(b, leading)
    (a, left), (b, right), out = _readable(a), _readable(b), empty(a, (*leading, m, n))
    if leading and len(a) > 1:
        stack = len(a), a.strides[0] // a.itemsize, b.strides[0] // b.itemsize
    gemm(a.dtype, (m, k, n), left, right, out.data.ptr, n, a.dtype, False, stack)
    return out


def gemv(name: str, x: Array, weight: Array, bias: Array | None, turns: int, *args: Any) -> Array:
    """Launch a kernel of `source/gemv.cu`. One thread would take `turns` to read a weight's row."""
    (rows, width), outputs, (macro, _, bias) = x.shape, len(weight), parameters(None, bias)
    out, threads = empty(x, (rows, outputs)), 32 * min(-(-turns // 32), 8)
    inputs = outputs, width, x, weight, bias, *args
    launch(f"gemv.{name} ROWS={rows} {macro}", x, -(-outputs // 4), threads, out, *inputs)
    return out


def _repeat_bias(out: Array, stride: int, bias: Array) -> None:
    (rows, width), (macro, _, bias), vector = out.shape, parameters(None, bias), lanes(stride, out)
    warps = -(-width // (32 * vector))
    across = -(-warps // 4)
    blocks = across, min(rows, 16 * MULTIPROCESSORS // across + 1)
    threads = 32 * -(-warps // across)
    name = f"linalg.repeat_bias {macro} LANES={vector}"
    launch(name, out, blocks, threads, out, rows, width, stride, bias)


@stand_in(portable.linear, operands=2)
def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    (m, k), n, dtype, size = x.shape, len(weight), x.dtype, x.itemsize
    if m <= GEMV_ROWS and weight.flags.c_contiguous:
        vector = lanes(k, x := row_major(x), weight)
        return gemv(f"gemv LANES={vector}", x, weight, bias, k // vector)
    (x, inputs), (weight, weights) = _readable(x), _readable(weight)
    out, stride = empty_rows(x, m, n)
    if bias is not None:
        _repeat_bias(out, stride, bias)
    for first, count in _pieces(m, n, size):
        part, target = _transposed(_from(weights, first, 0, size)), out.data.ptr + first * size
        gemm(dtype, (m, k, count), inputs, part, target, stride, dtype, bias is not None)
    return out


@stand_in(portable.linear_backward, operands=3)
def _linear_backward(
    grad: Array, x: Array | None, weight: Array | None, with_bias: bool
) -> tuple[Array | None, Array | None, Array | None]:
    (m, n), dtype, size = grad.shape, grad.dtype, grad.itemsize
    pieces, x_grad, weight_grad = _pieces(m, n, size), None, None
    if len(pieces) > 1 and grad.strides[0] % VECTOR_BYTES:  # a copy costs less than two slow GEMMs
        assign(padded := empty_rows(grad, m, n)[0], grad)
        grad = padded
    grad, grads = _readable(grad)
    if x is not None:
        (x, inputs), k = _readable(x), x.shape[1]
        weight_grad = empty(x, (n, k), FLOAT32)
        for first, count in pieces:
            part = _transposed(_from(grads, 0, first, size))
            target = weight_grad.data.ptr + first * k * FLOAT32.itemsize
            gemm(dtype, (count, m, k), part, inputs, target, k, FLOAT32)
    if weight is not None:
        (weight, weights), k = _readable(weight), weight.shape[1]
        x_grad = empty(grad, (m, k))
        for first, count in pieces:
            parts = _from(grads, 0, first, size), _from(weights, first, 0, size)
            gemm(dtype, (m, count, k), *parts, x_grad.data.ptr, k, dtype, first > 0)
    return x_grad, weight_grad, columns.sums(grad) if with_bias else None


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """Broadcast stacks, and odd sizes."""
    return {
        "matmul": (draw(3, 1, 17, 40), draw(2, 40, 9)),
        "linear": (draw(7, 601), draw(13, 601), draw(13)),
        "linear_backward": (draw(7, 13), draw(7, 601), draw(13, 601), True),
    }
