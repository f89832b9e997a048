"""Optimizer updates: one pass over each parameter, and one launch for all of them."""

from collections.abc import Callable
from math import sqrt as root
from operator import attrgetter
from typing import Any, cast

from nove.backend.dtypes import FLOAT64, Array
from nove.backend.table import Kernel
from nove.cpu.jit.language import Builder, Floats, Raw, primitive
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import (
    Arrays,
    Part,
    Unsupported,
    array_at,
    parts_for,
    size_at,
    span,
    stand_in,
    task,
)
from nove.cpu.jit.vector import dot, is_nan, load, maximum, sqrt, store, where
from nove.kernels import optim as portable
from nove.kernels.reduction import fold

_UNIT = 1024  # elements; smaller parameters are not shared between threads
_size = attrgetter("size")


@task
def _descend(
    part: Part,
    count: int,
    params: Arrays,
    grads: Arrays,
    velocities: Arrays,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> None:
    for index in range(count):
        param, grad = array_at(params, index), array_at(grads, index)
        velocity = array_at(velocities, index) if velocities else param
        start, stop = span(part, size_at(params, index), _UNIT)
        for i in range(start, stop, LANES):
            n = stop - i
            value, step = load(param + i, n), load(grad + i, n)
            if weight_decay:
                step += weight_decay * value
            if velocities:
                speed = load(velocity + i, n) * momentum + (1 - dampening) * step
                store(velocity + i, speed, n)
                step = step + momentum * speed if nesterov else speed
            store(param + i, value - lr * step, n)


@task
def _adapt(
    part: Part,
    count: int,
    params: Arrays,
    grads: Arrays,
    means: Arrays,
    squares: Arrays,
    peaks: Arrays,
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> None:
    shrink = 1 - lr * weight_decay if decoupled else 1.0
    penalty = 0.0 if decoupled else weight_decay
    rate, unbias = lr / (1 - beta1**step), 1 / root(1 - beta2**step)
    for index in range(count):
        param, grad = array_at(params, index), array_at(grads, index)
        mean, square = array_at(means, index), array_at(squares, index)
        peak = array_at(peaks, index) if peaks else square
        start, stop = span(part, size_at(params, index), _UNIT)
        for i in range(start, stop, LANES):
            n = stop - i
            value, g, first = load(param + i, n), load(grad + i, n), load(mean + i, n)
            if penalty:
                g += penalty * value
            first += (1 - beta1) * (g - first)
            second = load(square + i, n) * beta2 + (1 - beta2) * g * g
            store(mean + i, first, n)
            store(square + i, second, n)
            if peaks:
                second = where(is_nan(second), second, maximum(load(peak + i, n), second))
                store(peak + i, second, n)
            store(param + i, value * shrink - rate * (first / (sqrt(second) * unbias + eps)), n)


@primitive
def _write_float64(builder: Builder, address: int, value: float) -> None:
    builder.store(value, builder.inttoptr(address, cast("Any", value).type.as_pointer()))


@task
def _count(part: Part, count: int, counters: Arrays, result: Raw) -> None:
    step = array_at(counters, 0)[0] + 1.0
    for index in range(count):
        array_at(counters, index)[0] = step
    _write_float64(result.address, step)


@task
def _add_squares(part: Part, count: int, arrays: Arrays, sums: Floats) -> None:
    total = 0.0
    for index in range(count):
        start, stop = span(part, size_at(arrays, index), _UNIT)
        x = array_at(arrays, index) + start
        total += dot(x, x, stop - start)
    sums[part.number] = total


@task
def _multiply(part: Part, count: int, arrays: Arrays, factor: Floats) -> None:
    by = factor[0]
    for index in range(count):
        x, (start, stop) = array_at(arrays, index), span(part, size_at(arrays, index), _UNIT)
        for i in range(start, stop, LANES):
            store(x + i, load(x + i, stop - i) * by, stop - i)


@stand_in(portable.count_step)
def _count_step(counters: list[Array]) -> Array:
    _count(1, len(counters), tuple(counters), step := empty((), FLOAT64))
    return step


@stand_in(portable.sum_of_squares)
def _sum_of_squares(arrays: list[Array]) -> Array:
    sums = empty((parts := parts_for(sum(map(_size, arrays))),))
    _add_squares(parts, len(arrays), tuple(arrays), sums)
    return fold(sums, (0,), False, "add", None)[...] if parts > 1 else sums.reshape(())


@stand_in(portable.scale)
def _scale(arrays: list[Array], factor: Array) -> None:
    _multiply(parts_for(sum(map(_size, arrays))), len(arrays), tuple(arrays), factor)


def _register(kernel: Kernel[..., None], update: Callable[..., None], list_count: int) -> None:
    @stand_in(kernel)
    def run(*args: Any) -> None:
        params: list[Array] = args[0]
        lists, settings = args[:list_count], args[list_count:]
        try:
            tuples = [arrays and tuple(arrays) for arrays in lists]
            update(parts_for(2 * sum(map(_size, params))), len(params), *tuples, *settings)
        except Unsupported:
            if len(params) == 1:
                raise
            # One parameter of an unusual layout must not slow down the others.
            for index in range(len(params)):
                kernel(*(arrays and [arrays[index]] for arrays in lists), *settings)


_register(portable.sgd, _descend, 3)
_register(portable.adam, _adapt, 5)
