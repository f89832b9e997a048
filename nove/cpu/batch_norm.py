"""Batch normalisation of a row-major `(rows, C)`, which is how channels-last images lie."""

from nove.backend.dtypes import Array
from nove.cpu.convolution.windows import pixels
from nove.cpu.jit.language import Floats, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, stand_in, task
from nove.cpu.jit.vector import Vector, fill, load, prefetch, splat, store
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.kernels import batch_norm as portable
from nove.kernels.windows import channels_first

_RUN = 8  # rows that are taken together, a vector of columns at a time
_MOST_ROWS = 2048  # in one part, which bounds the rounding error of its sums


@task
def _partial_moments(part: Part, x: Floats, partials: Floats, rows: int, width: int) -> None:
    """Each part's sums, and sums of squares about its own means, merged a run at a time."""
    start, stop = span(part, rows, 1)
    sums = partials + 2 * part.number * width
    squares = sums + width
    fill(sums, 0, 2 * width)
    for top in range(start, stop, _RUN):
        before, count = top - start, min(_RUN, stop - top)
        to_mean, to_old_mean = 1 / count, 1 / max(before, 1)
        gap_weight = before * count / (before + count)
        for j in range(0, width, LANES):
            n, total = width - j, splat(0)
            for i in range(top, top + count):
                prefetch(x + ((i + 2 * _RUN) * width + j))
                total += load(x + (i * width + j), n)
            mean, earlier = total * to_mean, load(sums + j, n)
            gap = mean - earlier * to_old_mean
            spread = gap * gap_weight * gap
            for i in range(top, top + count):
                centred = load(x + (i * width + j), n) - mean
                spread += centred * centred
            store(sums + j, earlier + total, n)
            store(squares + j, load(squares + j, n) + spread, n)


@task
def _merge_moments(
    part: Part,
    partials: Floats,
    means: Floats,
    variances: Floats,
    parts: int,
    rows: int,
    width: int,
) -> None:
    for j in range(width):
        total = spread = 0.0
        for k in range(parts):
            total += partials[2 * k * width + j]
        for k in range(parts):
            start, stop = span(Part(k, parts, means), rows, 1)
            gap = partials[2 * k * width + j] / (stop - start) - total / rows
            spread += partials[(2 * k + 1) * width + j] + gap * gap * (stop - start)
        means[j], variances[j] = total / rows, spread / rows


@inline
def _scale(rstd: Floats, weight: Floats, j: int, n: int) -> Vector:
    return load(rstd + j, n) * load(weight + j, n) if weight else load(rstd + j, n)


@task
def _normalise(
    part: Part,
    x: Floats,
    means: Floats,
    rstds: Floats,
    weight: Floats,
    bias: Floats,
    y: Floats,
    rows: int,
    width: int,
) -> None:
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        for j in range(0, width, LANES):
            at, n = i * width + j, width - j
            values = (load(x + at, n) - load(means + j, n)) * _scale(rstds, weight, j, n)
            store(y + at, values + load(bias + j, n) if bias else values, n)


@task
def _partial_grads(
    part: Part,
    grad: Floats,
    x: Floats,
    means: Floats,
    rstds: Floats,
    partials: Floats,
    rows: int,
    width: int,
) -> None:
    """Each part's gradients of the weight, and then of the bias."""
    start, stop = span(part, rows, 1)
    weight_grad = partials + 2 * part.number * width
    bias_grad = weight_grad + width
    fill(weight_grad, 0, 2 * width)
    for top in range(start, stop, _RUN):
        for j in range(0, width, LANES):
            n, products, total = width - j, splat(0), splat(0)
            mean = load(means + j, n)
            for i in range(top, min(top + _RUN, stop)):
                prefetch(x + ((i + _RUN) * width + j))
                prefetch(grad + ((i + _RUN) * width + j))
                dy = load(grad + (i * width + j), n)
                products += dy * (load(x + (i * width + j), n) - mean)
                total += dy
            store(weight_grad + j, load(weight_grad + j, n) + products * load(rstds + j, n), n)
            store(bias_grad + j, load(bias_grad + j, n) + total, n)


@task
def _input_grad(
    part: Part,
    grad: Floats,
    x: Floats,
    means: Floats,
    rstds: Floats,
    weight: Floats,
    sums: Floats,
    x_grad: Floats,
    rows: int,
    width: int,
) -> None:
    """`sums` has the gradients of weight and bias if the statistics are those of the batch."""
    start, stop = span(part, rows, 1)
    for i in range(start, stop):
        for j in range(0, width, LANES):
            at, n = i * width + j, width - j
            dy = load(grad + at, n)
            if sums:
                normal = (load(x + at, n) - load(means + j, n)) * load(rstds + j, n)
                dy -= (normal * load(sums + j, n) + load(sums + (width + j), n)) * (1 / rows)
            store(x_grad + at, dy * _scale(rstds, weight, j, n), n)


def _parts_for_sums(rows: int, width: int) -> int:
    parts = parts_for(2 * rows * width, rows)
    return parts * -(-rows // (parts * _MOST_ROWS))


@stand_in(portable.batch_moments)
def _batch_moments(x: Array) -> tuple[Array, Array]:
    rows, width = x.size // x.shape[1], x.shape[1]
    parts = _parts_for_sums(rows, width)
    partials, means, variances = empty((parts, 2, width)), empty((width,)), empty((width,))
    _partial_moments(parts, pixels(x), partials, rows, width)
    _merge_moments(1, partials, means, variances, parts, rows, width)
    return means, variances


@stand_in(portable.batch_norm)
def _batch_norm(
    x: Array, mean: Array, rstd: Array, weight: Array | None, bias: Array | None
) -> Array:
    x, width = pixels(x), x.shape[1]
    y, vectors = empty(x.shape), map(row_major, (mean, rstd, weight, bias))
    _normalise(parts_for(x.size), x, *vectors, y, x.size // width, width)
    return channels_first(y)


@stand_in(portable.batch_norm_backward)
def _batch_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None, batch_statistics: bool
) -> tuple[Array, Array, Array]:
    rows, width = x.size // x.shape[1], x.shape[1]
    inputs = pixels(grad), pixels(x), row_major(mean), row_major(rstd)
    parts = _parts_for_sums(rows, width)
    partials, x_grad = empty((parts, 2 * width)), empty(inputs[1].shape)
    _partial_grads(parts, *inputs, partials, rows, width)
    sums = column_sums(partials)
    through = sums if batch_statistics else None
    _input_grad(parts_for(2 * x.size), *inputs, row_major(weight), through, x_grad, rows, width)
    return channels_first(x_grad), sums[:width].copy(), sums[width:].copy()
