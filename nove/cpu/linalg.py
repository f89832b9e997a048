"""Matrix products, cut into a grid of blocks for the threads."""

from collections.abc import Callable
from functools import lru_cache
from math import prod

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import as_dtype
from nove.cpu import formats
from nove.cpu.formats import BFLOAT16, FLOAT16, KINDS
from nove.cpu.jit.compiler import routine
from nove.cpu.jit.language import MAX_DIMENSIONS, Floats, Matrix, View, inline, matrix, nothing
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import BFLOAT16_PAIRS
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, stand_in, task
from nove.cpu.layout import row_major
from nove.cpu.matmul.bfloat16 import pair_product
from nove.cpu.matmul.gemm import GEMM_SCRATCH, corner, gemm, transposed, zero
from nove.cpu.matmul.microkernel import PANEL, ROWS
from nove.cpu.matmul.packed_weights import DEEPEST, FEW, few_rows, many_rows
from nove.kernels import linalg as portable
from nove.kernels.reduction import fold

_TINY = 48  # multiplications, which take less time than a call of `gemm`
_CALL = 128  # the work of starting one product of a stack
_WORTH_STREAMING = 1 << 16  # float32 weights; fewer stay in the cache
_LARGE_BLOCK = 256 * 256  # results, beside which the copying of operands is slight
_LONG_BLOCK = 1 << 24  # multiplications
_PAIRS_PAY = 64  # rows from which copying a bfloat16 operand into pairs is repaid

_FEW_ROWS = {
    FLOAT32: few_rows(formats.decode_float32, 32),
    BFLOAT16: few_rows(formats.decode_bfloat16, 16),
    FLOAT16: few_rows(formats.decode_float16, 16),
}
_MANY_ROWS = {
    BFLOAT16: many_rows(formats.decode_bfloat16),
    FLOAT16: many_rows(formats.decode_float16),
}


@inline
def _as_matrix(x: View) -> Matrix:
    return matrix(x.data, x.strides[0], x.strides[1])


@routine
def _grid_block(
    part: Part,
    across: int,
    rows: int,
    width: int,
    depth: int,
    a: Matrix,
    b: Matrix,
    bias: Floats,
    c: Floats,
) -> None:
    """One part's block of `c = a @ b + bias`, in a grid of parts that has `across` columns."""
    top, bottom = span(Part(part.number // across, part.total // across, c), rows, ROWS)
    left, right = span(Part(part.number % across, across, c), width, PANEL)
    if top < bottom and left < right:
        a, b, result = corner(a, top, 0), corner(b, 0, left), corner(matrix(c, width, 1), top, left)
        start = matrix(bias + left, 0, 1) if bias else zero()
        gemm(bottom - top, right - left, depth, a, b, result, start, part.scratch)


@task
def _product(part: Part, a: View, b: View, bias: Floats, c: Floats, across: int) -> None:
    rows, depth, width = a.shape[0], a.shape[1], b.shape[1]
    _grid_block(part, across, rows, width, depth, _as_matrix(a), _as_matrix(b), bias, c)


@task
def _linear_grads(
    part: Part,
    grad: View,
    x: View,
    weight: View,
    x_grad: Floats,
    weight_grad: Floats,
    bias_grad: Floats,
    x_parts: int,
    x_across: int,
    weight_parts: int,
    weight_across: int,
) -> None:
    """All three gradients in one launch. That of the bias is a row of ones times `grad`.

    The weight's grid has the first parts, since its blocks take longest, and the input's the last.
    """
    rows, outputs, dy, no_bias = grad.shape[0], grad.shape[1], _as_matrix(grad), nothing()
    if x_grad and part.number >= part.total - x_parts:
        own = Part(part.number - (part.total - x_parts), x_parts, part.scratch)
        inputs, right = weight.shape[1], _as_matrix(weight)
        _grid_block(own, x_across, rows, inputs, outputs, dy, right, no_bias, x_grad)
    if part.number >= weight_parts:
        return
    own = Part(part.number, weight_parts, part.scratch)
    if weight_grad:
        inputs, left, right = x.shape[1], transposed(dy), _as_matrix(x)
        _grid_block(own, weight_across, outputs, inputs, rows, left, right, no_bias, weight_grad)
    if bias_grad:
        ones = matrix(part.scratch + GEMM_SCRATCH, 0, 0)
        ones.data[0] = 1
        _grid_block(own, weight_parts, 1, outputs, rows, ones, dy, no_bias, bias_grad)


@inline
def _member(x: View, i: int, j: int, k: int) -> Matrix:
    """One matrix of a stack with three leading axes, of which those of length 1 are broadcast."""
    at = i % x.shape[0] * x.strides[0] + j % x.shape[1] * x.strides[1]
    return matrix(x.data + (at + k % x.shape[2] * x.strides[2]), x.strides[3], x.strides[4])


@inline
def _next(x: View, member: Matrix) -> Matrix:
    return matrix(member.data + x.strides[2] * (x.shape[2] > 1), member.row, member.column)


@inline
def _multiply_scalars(rows: int, width: int, depth: int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for i in range(rows):
        for j in range(width):
            total = 0.0
            for k in range(depth):
                total += corner(a, i, k).data[0] * corner(b, k, j).data[0]
            corner(c, i, j).data[0] = total


@task
def _products(part: Part, a: View, b: View, c: View) -> None:
    outer, middle, inner, rows, width = c.shape
    start, stop = span(part, outer * middle * inner * rows, 1)
    while start < stop:
        index, top = start // rows, start % rows
        i, j, k = index // (middle * inner), index // inner % middle, index % inner
        left, right, result = _member(a, i, j, k), _member(b, i, j, k), _member(c, i, j, k)
        while k < inner and start < stop:  # dividing again would take as long as a small product
            height, depth = min(rows - top, stop - start), a.shape[4]
            band, own = corner(left, top, 0), corner(result, top, 0)
            if rows * width * depth <= _TINY:
                _multiply_scalars(height, width, depth, band, right, own)
            else:
                gemm(height, width, depth, band, right, own, zero(), part.scratch)
            left, right, result = _next(a, left), _next(b, right), _next(c, result)
            start, top, k = start + height, 0, k + 1


def column_sums(x: Array) -> Array:
    """The sum of the rows of a matrix."""
    return fold(x, (0,), False, "add", None)


def _work(rows: int, width: int, depth: int) -> int:
    """A product's cost in the units of `parts_for`. A thin one is bound by reading memory."""
    return (rows * width + 16 * max(rows, width)) * depth // 32 + _CALL


@lru_cache(maxsize=1024)
def _parts_across(rows: int, width: int, parts: int) -> int:
    """The columns of the grid whose largest block is quickest, counting what it must copy."""

    def cost(across: int) -> int:
        height = -(-rows // (parts // across))
        columns = min(width, -(-width // (across * PANEL)) * PANEL)
        return height * columns + 16 * columns + 8 * height

    return min((across for across in range(1, parts + 1) if parts % across == 0), key=cost)


@lru_cache(maxsize=1024)
def _finer(rows: int, width: int, depth: int, parts: int) -> int:
    """Several blocks for each thread if they stay large, so that a slow core takes fewer."""
    blocks = min(rows * width // _LARGE_BLOCK, rows * width * depth // _LONG_BLOCK) // parts
    return parts * (1 if parts == 1 or blocks < 2 else 2 if blocks < 4 else 4)


def product(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias` for two matrices of any strides, in row-major order."""
    (rows, depth), width = a.shape, b.shape[1]
    result = empty((rows, width))
    parts, across = parts_for(_work(rows, width, depth)), 1
    if parts > 1:
        parts = _finer(rows, width, depth, parts)
        across = _parts_across(rows, width, parts)
    _product(parts, a, b, bias, result, across)
    return result


def _has_rows(x: Array) -> bool:
    return x.strides[-1] == x.itemsize


def _narrow_product(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`product` in the dtype of `a`, for a half-precision `b` that is never upcast as a whole."""
    if b.dtype not in KINDS or b.dtype == FLOAT32:
        raise Unsupported
    (rows, depth), width = a.shape, b.shape[1]
    parts = parts_for(_work(rows, width, depth))
    across, flip = _parts_across(rows, width, parts), not _has_rows(b)
    bias = row_major(as_dtype(bias, FLOAT32))
    if BFLOAT16_PAIRS and a.dtype == b.dtype == BFLOAT16 and (flip or rows >= _PAIRS_PAY):
        return as_dtype(pair_product(parts, across, a, b, bias), a.dtype)
    stored = b.T if flip else b
    stored = stored if _has_rows(stored) else stored.copy()
    return coded_product(_MANY_ROWS[b.dtype], a, stored, flip, bias, width)


def coded_product(
    run: Callable[..., None], a: Array, stored: Array, flip: bool, bias: Array | None, width: int
) -> Array:
    """The `width` columns that a task from `many_rows` computes, in the dtype of `a`."""
    rows, depth = a.shape
    parts = parts_for(_work(rows, width, depth))
    wide, bias = row_major(as_dtype(a, FLOAT32)), row_major(as_dtype(bias, FLOAT32))
    result, across = empty((rows, width)), _parts_across(rows, width, parts)
    run(parts, wide, stored, flip, bias, result, rows, width, depth, across)
    return as_dtype(result, a.dtype)


@stand_in(portable.matmul, KINDS)
def _matmul(a: Array, b: Array) -> Array:
    if a.ndim == b.ndim == 2:
        return _linear(a, b.T, None)
    if a.dtype != FLOAT32:
        raise Unsupported
    batch = a.shape[:-2]
    if batch != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
    (rows, depth), width = a.shape[-2:], b.shape[-1]
    if b.ndim == 2 and a.flags.c_contiguous:
        return product(a.reshape(-1, depth), b).reshape(*batch, rows, width)
    result = empty((*batch, rows, width))
    stacks = [x[(None,) * (MAX_DIMENSIONS - x.ndim)] for x in (a, b, result)]
    _products(parts_for(prod(batch) * _work(rows, width, depth)), *stacks)
    return result


@stand_in(portable.linear, KINDS)
def _linear(x: Array, weight: Array, bias: Array | None) -> Array:
    (rows, depth), dtype, stored = x.shape, x.dtype, weight.dtype
    plain = stored == dtype == FLOAT32
    streams = rows <= FEW and depth <= DEEPEST and not (plain and weight.size < _WORTH_STREAMING)
    if streams and stored in KINDS and _has_rows(weight):
        if bias is not None and (bias.dtype != dtype or not _has_rows(bias)):
            bias = bias.astype(dtype)
        x, y = x if _has_rows(x) else x.copy(), empty((rows, len(weight)), dtype)
        _FEW_ROWS[stored](parts_for(weight.size // 2), x, weight, bias, y, KINDS[dtype])
        return y
    return product(x, weight.T, row_major(bias)) if plain else _narrow_product(x, weight.T, bias)


@lru_cache(maxsize=1024)
def _backward_grids(
    rows: int, inputs: int, outputs: int, parts: int, for_x: bool, for_others: bool
) -> tuple[int, ...]:
    """The parts of `_linear_grads` in all, and then the parts and columns of its two grids."""
    x_parts, weight_parts = (
        _finer(rows, inputs, outputs, parts),
        _finer(outputs, inputs, rows, parts),
    )
    total = 1 if parts == 1 else x_parts * for_x + weight_parts * for_others
    x_grid = x_parts, _parts_across(rows, inputs, x_parts)
    return total, *x_grid, weight_parts, _parts_across(outputs, inputs, weight_parts)


@stand_in(portable.linear_backward, KINDS)
def _linear_backward(
    grad: Array, x: Array | None, weight: Array | None, with_bias: bool
) -> tuple[Array | None, Array | None, Array | None]:
    if grad.dtype != FLOAT32 or (weight is not None and weight.dtype != FLOAT32):
        return (
            None if weight is None else _narrow_product(grad, weight),
            None if x is None else _linear(grad.T, x.T, None),
            as_dtype(column_sums(as_dtype(grad, FLOAT32)), grad.dtype) if with_bias else None,
        )
    rows, outputs = grad.shape
    inputs = x.shape[1] if x is not None else weight.shape[1] if weight is not None else 1
    x_grad = None if weight is None else empty((rows, inputs))
    weight_grad = None if x is None else empty((outputs, inputs))
    bias_grad = empty((outputs,)) if with_bias else None
    parts = parts_for(_work(rows, outputs, inputs))
    grids = _backward_grids(
        rows, inputs, outputs, parts, weight is not None, x is not None or with_bias
    )
    _linear_grads(grids[0], grad, x, weight, x_grad, weight_grad, bias_grad, *grids[1:])
    return x_grad, weight_grad, bias_grad
