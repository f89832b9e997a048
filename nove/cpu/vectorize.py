"""Applying a function of vectors to whole arrays, in the memory order that they already have."""

from collections.abc import Callable

from nove.backend.dtypes import Array
from nove.cpu.jit.language import Floats
from nove.cpu.jit.memory import empty
from nove.cpu.jit.target import LANES
from nove.cpu.jit.tasks import Part, parts_for, span, task
from nove.cpu.jit.vector import Vector, load, store
from nove.cpu.layout import row_major


def memory_order(x: Array) -> list[int]:
    """The axes from the outermost in memory to the innermost. Broadcast ones count as outermost."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis] or x.nbytes))


def inverse(order: list[int]) -> list[int]:
    """The order of axes that undoes this one."""
    return sorted(range(len(order)), key=order.__getitem__)


def unary(function: Callable[[Vector], Vector], cost: int = 1) -> Callable[[Array], Array]:
    """An `@inline` function as a function of an array. `cost` is its time over that of a copy."""

    @task
    def run(part: Part, x: Floats, y: Floats, size: int) -> None:
        start, stop = span(part, size, LANES)
        for i in range(start, stop, LANES):
            store(y + i, function(load(x + i, stop - i)), stop - i)

    def apply(x: Array) -> Array:
        if not x.flags.c_contiguous:
            order = memory_order(x)
            return apply(row_major(x.transpose(order))).transpose(inverse(order))
        y = empty(x.shape)
        run(parts_for(x.size * cost), x, y, x.size)
        return y

    return apply


def binary_task(function: Callable[[Vector, Vector], Vector]) -> Callable[..., None]:
    """The task `(parts, a, b, result, size)` for an `@inline` function."""

    @task
    def run(part: Part, a: Floats, b: Floats, result: Floats, size: int) -> None:
        start, stop = span(part, size, LANES)
        for i in range(start, stop, LANES):
            store(result + i, function(load(a + i, stop - i), load(b + i, stop - i)), stop - i)

    return run


def binary(
    function: Callable[[Vector, Vector], Vector], cost: int = 1
) -> Callable[[Array, Array], Array]:
    """Like `unary`, for two arrays of one shape. The result has the second's memory order."""
    run = binary_task(function)

    def apply(a: Array, b: Array) -> Array:
        if not b.flags.c_contiguous:
            order = memory_order(b)
            result = apply(a.transpose(order), row_major(b.transpose(order)))
            return result.transpose(inverse(order))
        result = empty(b.shape)
        run(parts_for(b.size * cost), row_major(a), b, result, b.size)
        return result

    return apply
