"""Row normalisation. RMS normalisation is layer normalisation with no means and no bias."""

from math import sqrt

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    RUN,
    Vector,
    dot,
    fill,
    first,
    load,
    splat,
    store,
    sum_lanes,
    sum_of,
    where,
)
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.kernels import norm as portable

_MOST_ROWS = 1024  # in one part, which bounds the rounding error of its sums over rows


@inline
def _weighted(values: Vector, weight: Floats, j: int, width: int) -> Vector:
    return values * load(weight + j, width - j) if weight else values


@task
def _normalise(
    part: Part,
    x: Floats,
    weight: Floats,
    bias: Floats,
    y: Floats,
    means: Floats,
    rstds: Floats,
    rows: int,
    width: int,
    eps: float,
) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        row, result, mean = x + i * width, y + i * width, 0.0
        if means:
            mean = means[i] = sum_of(row, width) / width
        for j in range(0, width, LANES):
            store(result + j, load(row + j, width - j) - mean, width - j)
        rstd = rstds[i] = 1 / sqrt(dot(result, result, width) / width + eps)
        for j in range(0, width, LANES):
            values = _weighted(load(result + j, width - j) * rstd, weight, j, width)
            if bias:
                values += load(bias + j, width - j)
            store(result + j, values, width - j)


@task
def _row_grads(
    part: Part,
    grad: Floats,
    x: Floats,
    means: Floats,
    rstds: Floats,
    weight: Floats,
    x_grad: Floats,
    weight_grads: Floats,
    bias_grads: Floats,
    rows: int,
    width: int,
) -> None:
    start, stop = span(part, rows, 1)
    weight_grad, bias_grad = weight_grads + part.number * width, bias_grads + part.number * width
    fill(weight_grad, 0, width)
    fill(bias_grad, 0, width)
    for i in range(start, stop):
        at, mean, rstd = i * width, means[i] if means else 0.0, rstds[i]
        products, along = splat(0), 0.0
        for j in range(0, width, LANES):
            n = width - j
            dy = load(grad + (at + j), n)
            normal = where(first(n), (load(x + (at + j), n) - mean) * rstd, 0)
            store(weight_grad + j, load(weight_grad + j, n) + dy * normal, n)
            store(bias_grad + j, load(bias_grad + j, n) + dy, n)
            scaled = _weighted(dy, weight, j, width)
            store(x_grad + (at + j), scaled, n)
            products += scaled * normal
            if n <= LANES or (j + LANES) % RUN == 0:
                products, along = splat(0), along + sum_lanes(products) / width
        shift = sum_of(x_grad + at, width) / width if means else 0.0
        for j in range(0, width, LANES):
            n = width - j
            scaled = load(x_grad + (at + j), n)
            normal = (load(x + (at + j), n) - mean) * rstd
            store(x_grad + (at + j), (scaled - shift - normal * along) * rstd, n)


def _forward(
    x: Array, weight: Array | None, bias: Array | None, means: Array | None, eps: float
) -> tuple[Array, Array]:
    y, rstds = empty(x.shape), empty(x.shape[:1])
    inputs = map(row_major, (x, weight, bias))
    _normalise(parts_for(2 * x.size, len(x)), *inputs, y, means, rstds, *x.shape, eps)
    return y, rstds


@stand_in(portable.layer_norm)
def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    means = empty(x.shape[:1])
    y, rstds = _forward(x, weight, bias, means, eps)
    return y, means, rstds


@stand_in(portable.rms_norm)
def _rms_norm(x: Array, weight: Array | None, eps: float) -> tuple[Array, Array]:
    return _forward(x, weight, None, None, eps)


@stand_in(portable.layer_norm_backward)
def _backward(
    grad: Array, x: Array, mean: Array | None, rstd: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    rows, width = x.shape
    parts = parts_for(4 * x.size, rows)
    parts *= -(-rows // (parts * _MOST_ROWS))
    x_grad, weight_grads, bias_grads = empty(x.shape), empty((parts, width)), empty((parts, width))
    inputs = map(row_major, (grad, x, mean, rstd, weight))
    _row_grads(parts, *inputs, x_grad, weight_grads, bias_grads, rows, width)
    return x_grad, column_sums(weight_grads), column_sums(bias_grads)


@stand_in(portable.rms_norm_backward)
def _rms_norm_backward(
    grad: Array, x: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array]:
    return _backward(grad, x, None, rstd, weight)[:2]
