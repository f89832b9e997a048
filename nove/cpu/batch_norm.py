"""Normalisation by batch and by group, of channels-last or row-major images as they lie.

Both sum each channel of each image, combine those sums, and make one more pass for the result.
Statistics reach that pass with a value for each channel, in rows that are `step` apart for each
image: 0 if all images share them.
"""

from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from nove.backend.dtypes import INT64, Array
from nove.cpu.convolution.windows import pixels
from nove.cpu.jit.language import Floats, Ints, ceil_div, inline
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, Unsupported, parts_for, span, stand_in, task
from nove.cpu.jit.vector import (
    RUN,
    Vector,
    fill,
    first,
    load,
    prefetch,
    splat,
    store,
    sum_lanes,
    sum_of,
    where,
)
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums
from nove.kernels import batch_norm as portable
from nove.kernels.elementwise import copy_in_order
from nove.kernels.windows import channels_first

_RUN = 8  # pixels that are taken together, a vector of channels at a time
_MOST_PIXELS = 2048  # in one chunk, which bounds the rounding error of its sums
_SMALL_PLANE = 32  # pixels; fewer do not repay summing a vector's lanes
_AHEAD = 1024  # floats beyond the next run, from where memory is fetched in order


class _Shape(NamedTuple):
    """Each image has `pixels` of `width` channels, which are summed `chunk` pixels at a time."""

    images: int
    pixels: int
    width: int
    chunk: int


@task
def _pixel_moments(
    part: Part, x: Floats, partials: Floats, images: int, pixels: int, width: int, chunk: int
) -> None:
    """Each chunk's sums, and sums of squares about its own means, merged a run at a time."""
    chunks = ceil_div(pixels, chunk)
    first_job, last_job = span(part, images * chunks, 1)
    for job in range(first_job, last_job):
        start = job // chunks * pixels + job % chunks * chunk
        stop = start + min(chunk, pixels - job % chunks * chunk)
        sums = partials + 2 * job * width
        squares = sums + width
        fill(sums, 0, 2 * width)
        for top in range(start, stop, _RUN):
            before, count = top - start, min(_RUN, stop - top)
            to_mean, to_old_mean = 1 / count, 1 / max(before, 1)
            gap_weight, ahead = before * count / (before + count), (top + _RUN) * width + _AHEAD
            for j in range(0, width, LANES):
                n, total = width - j, splat(0)
                for i in range(top, top + count):
                    prefetch(x + (ahead + j * _RUN + (i - top) * LANES))
                    total += load(x + (i * width + j), n)
                mean, earlier = total * to_mean, load(sums + j, n)
                gap = mean - earlier * to_old_mean
                spread = gap * gap_weight * gap
                for i in range(top, top + count):
                    centred = load(x + (i * width + j), n) - mean
                    spread += centred * centred
                store(sums + j, earlier + total, n)
                store(squares + j, load(squares + j, n) + spread, n)


@inline
def _plane_sums(
    a: Floats, a_mean: float, b: Floats, b_mean: float, count: int
) -> tuple[float, float]:
    """The sums of `(a - a_mean) * (b - b_mean)` and of `a`, taken like `sum_of`."""
    products = total = 0.0
    for start in range(0, count, RUN):
        run_products = run_total = splat(0)
        for i in range(start, min(start + RUN, count), LANES):
            values = load(a + i, count - i)
            run_products += (values - a_mean) * where(
                first(count - i), load(b + i, count - i) - b_mean, 0
            )
            run_total += values
        products, total = products + sum_lanes(run_products), total + sum_lanes(run_total)
    return products, total


@task
def _plane_moments(
    part: Part, x: Floats, partials: Floats, images: int, pixels: int, width: int, chunk: int
) -> None:
    start, stop = span(part, images * width, 1)
    for plane in range(start, stop):
        values, own = x + plane * pixels, partials + (plane + plane // width * width)
        own[0] = total = sum_of(values, pixels)
        own[width] = _plane_sums(values, total / pixels, values, total / pixels, pixels)[0]


@task
def _merge_moments(
    part: Part,
    partials: Floats,
    means: Floats,
    variances: Floats,
    together: int,
    members: int,
    images: int,
    pixels: int,
    width: int,
    chunk: int,
) -> None:
    """The statistics of each `together` images and `members` channels."""
    chunks, count = ceil_div(pixels, chunk), together * members * pixels
    last, at = pixels - (chunks - 1) * chunk, 0
    for image in range(0, images, together):
        for left in range(0, width, members):
            own, total, spread = partials + (2 * image * chunks * width + left), 0.0, 0.0
            for k in range(together * chunks):
                for j in range(members):
                    total += own[2 * k * width + j]
            mean, until_last = total / count, chunks
            for k in range(together * chunks):
                size, until_last = (chunk, until_last - 1) if until_last > 1 else (last, chunks)
                for j in range(members):
                    gap = own[2 * k * width + j] - mean * size
                    spread += own[(2 * k + 1) * width + j] + gap * gap / size
            means[at], variances[at] = mean, spread / count
            at += 1


@inline
def _times(values: Vector, factors: Floats, j: int, n: int) -> Vector:
    return values * load(factors + j, n) if factors else values


@task
def _normalise_pixels(
    part: Part, x: Floats, means: Floats, rstds: Floats, weight: Floats, bias: Floats, y: Floats,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    start, stop = span(part, images * pixels, 1)
    for image in range(start // pixels, ceil_div(stop, pixels)):
        mean, rstd = means + image * step, rstds + image * step
        for i in range(max(start, image * pixels), min(stop, (image + 1) * pixels)):
            for j in range(0, width, LANES):
                at, n = i * width + j, width - j
                values = (load(x + at, n) - load(mean + j, n)) * _times(
                    load(rstd + j, n), weight, j, n
                )
                store(y + at, values + load(bias + j, n) if bias else values, n)


@task
def _normalise_planes(
    part: Part, x: Floats, means: Floats, rstds: Floats, weight: Floats, bias: Floats, y: Floats,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    start, stop = span(part, images * width, 1)
    for plane in range(start, stop):
        image, j = divmod(plane, width)
        mean, scale = splat(means[image * step + j]), splat(rstds[image * step + j])
        scale, shift = scale * weight[j] if weight else scale, splat(bias[j] if bias else 0.0)
        for i in range(0, pixels, LANES):
            at, n = plane * pixels + i, pixels - i
            store(y + at, (load(x + at, n) - mean) * scale + shift, n)


@task
def _pixel_grads(
    part: Part, grad: Floats, x: Floats, means: Floats, rstds: Floats, partials: Floats,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    """Each chunk's gradients of the weight, and then of the bias."""
    chunks = ceil_div(pixels, chunk)
    first_job, last_job = span(part, images * chunks, 1)
    for job in range(first_job, last_job):
        image, offset = job // chunks, job % chunks * chunk
        start, stop = image * pixels + offset, image * pixels + min(offset + chunk, pixels)
        weight_grad = partials + 2 * job * width
        bias_grad = weight_grad + width
        fill(weight_grad, 0, 2 * width)
        for top in range(start, stop, _RUN):
            for j in range(0, width, LANES):
                n, products, total = width - j, splat(0), splat(0)
                mean, rstd = (
                    load(means + (image * step + j), n),
                    load(rstds + (image * step + j), n),
                )
                for i in range(top, min(top + _RUN, stop)):
                    ahead = (top + _RUN) * width + _AHEAD + j * _RUN + (i - top) * LANES
                    prefetch(x + ahead)
                    prefetch(grad + ahead)
                    dy = load(grad + (i * width + j), n)
                    products += dy * (load(x + (i * width + j), n) - mean)
                    total += dy
                store(weight_grad + j, load(weight_grad + j, n) + products * rstd, n)
                store(bias_grad + j, load(bias_grad + j, n) + total, n)


@task
def _plane_grads(
    part: Part, grad: Floats, x: Floats, means: Floats, rstds: Floats, partials: Floats,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    start, stop = span(part, images * width, 1)
    for plane in range(start, stop):
        image, j = divmod(plane, width)
        at, own = plane * pixels, partials + (plane + image * width)
        products, total = _plane_sums(
            grad + at, 0.0, x + at, float(means[image * step + j]), pixels
        )
        own[0], own[width] = products * rstds[image * step + j], total


@task
def _merge_grads(
    part: Part, partials: Floats, weight: Floats, sums: Floats, members: int,
    images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    """For each channel of each image, its group's weighted sums of the two partial gradients."""
    chunks = ceil_div(pixels, chunk)
    for row in range(2 * images):
        own = partials + (row // 2 * 2 * chunks + row % 2) * width
        for left in range(0, width, members):
            total = 0.0
            for j in range(left, left + members):
                for k in range(chunks):
                    total += own[2 * k * width + j] * (weight[j] if weight else 1.0)
            for j in range(left, left + members):
                sums[row * width + j] = total


@task
def _pixel_input_grad(
    part: Part, grad: Floats, x: Floats, means: Floats, rstds: Floats, before: Floats,
    after: Floats, sums: Floats, x_grad: Floats, share: float,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    """The weight applies `before` or `after` the gradient through the statistics is taken away.

    That comes from `sums`, if the statistics are x's own, in which each value has this `share`.
    """
    start, stop = span(part, images * pixels, 1)
    for image in range(start // pixels, ceil_div(stop, pixels)):
        mean, rstd, own = means + image * step, rstds + image * step, sums + 2 * image * step
        for i in range(max(start, image * pixels), min(stop, (image + 1) * pixels)):
            for j in range(0, width, LANES):
                at, n = i * width + j, width - j
                dy, scale = _times(load(grad + at, n), before, j, n), load(rstd + j, n)
                if sums:
                    normal = (load(x + at, n) - load(mean + j, n)) * scale
                    dy -= (normal * load(own + j, n) + load(own + (width + j), n)) * share
                store(x_grad + at, dy * _times(scale, after, j, n), n)


@task
def _plane_input_grad(
    part: Part, grad: Floats, x: Floats, means: Floats, rstds: Floats, before: Floats,
    after: Floats, sums: Floats, x_grad: Floats, share: float,
    step: int, images: int, pixels: int, width: int, chunk: int,
) -> None:  # fmt: skip
    start, stop = span(part, images * width, 1)
    for plane in range(start, stop):
        image, j = divmod(plane, width)
        mean, rstd, own = means[image * step + j], rstds[image * step + j], 2 * image * step + j
        weight, scale = (
            splat(before[j] if before else 1.0),
            splat(rstd * after[j] if after else rstd),
        )
        slope = splat(sums[own] * rstd * share if sums else 0.0)
        shift = splat(sums[own + width] * share if sums else 0.0)
        for i in range(0, pixels, LANES):
            at, n = plane * pixels + i, pixels - i
            dy = load(grad + at, n) * weight
            store(
                x_grad + at,
                (dy - ((load(x + at, n) - mean) * slope + shift) if sums else dy) * scale,
                n,
            )


@lru_cache(maxsize=512)
def _shape_of(
    shape: tuple[int, ...], planar: bool, by_image: bool, parts: int
) -> tuple[_Shape, int]:
    """With the number of chunks in all. A channels-last batch is one image unless `by_image`."""
    images, width, count = shape[0], shape[1], prod(shape[2:])
    if planar:
        return _Shape(images, count, width, count), images
    if not by_image:
        images, count = 1, images * count
    each = parts // gcd(parts, images)
    chunk = -(-count // (each * -(-count // (each * _MOST_PIXELS))))
    return _Shape(images, count, width, chunk), images * -(-count // chunk)


class _Images:
    """An input, in its own memory order if that is row-major, and otherwise channels-last."""

    def __init__(self, x: Array, by_image: bool) -> None:
        planar = x.flags.c_contiguous and prod(x.shape[2:]) >= min(_SMALL_PLANE, 2 * x.shape[1])
        self.planar, self.parts = planar, parts_for(2 * x.size)
        self.values = x if planar else pixels(x)
        self.shape, self.chunks = _shape_of(x.shape, planar, by_image, self.parts)
        self.step = x.shape[1] * by_image

    def moments(self, together: int, members: int) -> tuple[Array, Array]:
        images, _, width, _ = shape = self.shape
        partials, count = empty((self.chunks, 2 * width)), images // together * (width // members)
        means, variances = empty((count,)), empty((count,))
        (_plane_moments if self.planar else _pixel_moments)(
            self.parts, self.values, partials, *shape
        )
        _merge_moments(1, partials, means, variances, together, members, *shape)
        return means, variances

    def normalised(self, *vectors: Array | None) -> Array:
        y, run = empty(self.values.shape), _normalise_planes if self.planar else _normalise_pixels
        run(self.parts, self.values, *map(row_major, vectors), y, self.step, *self.shape)
        return y if self.planar else channels_first(y)

    def partial_grads(
        self, grad: Array, mean: Array, rstd: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        """Also gives the `inputs` of `input_grad`."""
        grad = row_major(grad) if self.planar else pixels(grad)
        inputs = grad, self.values, row_major(mean), row_major(rstd)
        partials, run = (
            empty((self.chunks, 2 * self.shape.width)),
            _plane_grads if self.planar else _pixel_grads,
        )
        run(self.parts, *inputs, partials, self.step, *self.shape)
        return partials, inputs

    def input_grad(self, count: int, *inputs: Array | None) -> Array:
        x_grad, run = (
            empty(self.values.shape),
            _plane_input_grad if self.planar else _pixel_input_grad,
        )
        run(self.parts, *inputs, x_grad, 1 / count, self.step, *self.shape)
        return x_grad if self.planar else channels_first(x_grad)


@task
def _count(part: Part, batches: Ints) -> None:
    batches[0] += 1


@stand_in(portable.count_batch, (INT64,))
def _count_batch(batches: Array) -> None:
    if batches.size != 1:
        raise Unsupported
    _count(1, batches)


@stand_in(portable.batch_moments)
def _batch_moments(x: Array) -> tuple[Array, Array]:
    images = _Images(x, False)
    return images.moments(images.shape.images, 1)


@stand_in(portable.batch_norm)
def _batch_norm(
    x: Array, mean: Array, rstd: Array, weight: Array | None, bias: Array | None
) -> Array:
    return _Images(x, False).normalised(mean, rstd, weight, bias)


@stand_in(portable.batch_norm_backward)
def _batch_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None, batch_statistics: bool
) -> tuple[Array, Array, Array]:
    images, width = _Images(x, False), x.shape[1]
    partials, inputs = images.partial_grads(grad, mean, rstd)
    sums = column_sums(partials) if len(partials) > 1 else partials[0]
    through = sums if batch_statistics else None
    x_grad = images.input_grad(x.size // width, *inputs, None, row_major(weight), through)
    return x_grad, sums[:width], sums[width:]


def _decline_few_pixels(x: Array) -> None:
    """Sums for each channel would be as many as the values. The definition normalises rows."""
    if prod(x.shape[2:]) < _RUN:
        raise Unsupported


def _each_channel(members: int, *statistics: Array) -> list[Array]:
    """Each group's value, for each of its channels."""
    shape, steps = (statistics[0].size, members), (members, 1)
    return [copy_in_order(x.reshape(-1, 1), shape, steps).reshape(-1) for x in statistics]


@stand_in(portable.group_norm)
def _group_norm(
    x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, Array, Array]:
    _decline_few_pixels(x)
    images, members = _Images(x, True), x.shape[1] // groups
    mean, variance = images.moments(1, members)
    rstd = portable.inverse_std.run(variance, eps)
    y = images.normalised(*_each_channel(members, mean, rstd), weight, bias)
    return y, mean.reshape(-1, groups), rstd.reshape(-1, groups)


@stand_in(portable.group_norm_backward)
def _group_norm_backward(
    grad: Array, x: Array, mean: Array, rstd: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    _decline_few_pixels(x)
    images, width, weight = _Images(x, True), x.shape[1], row_major(weight)
    members, by_group = width // mean.shape[1], empty((len(x), 2 * width))
    partials, inputs = images.partial_grads(grad, *_each_channel(members, mean, rstd))
    _merge_grads(1, partials, weight, by_group, members, *images.shape)
    x_grad = images.input_grad(x.size // mean.size, *inputs, weight, None, by_group)
    sums = column_sums(partials) if len(partials) > 1 else partials[0]
    return x_grad, sums[:width], sums[width:]
