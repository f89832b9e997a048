"""The elementwise work that is heavy in training: residual sums, gates and changes of layout."""

from typing import Any

from nove.backend.devices import backend_of, namespace
from nove.backend.dtypes import FLOAT32, Array, NumpyDType
from nove.backend.recorder import table
from nove.backend.table import WORTH_A_TASK, cast, exact_kernel, expects
from nove.kernels.formulas import formula_kernel

ZERO = table(0, FLOAT32)
"""For a CPU stand-in to `assign`."""


@formula_kernel
def add(m: Any, a: Array, b: Array) -> Array:
    """`a + b`, for one shape and dtype."""
    return a + b


@formula_kernel
def mul(m: Any, a: Array, b: Array) -> Array:
    """`a * b`, for one shape and dtype."""
    return a * b


@expects(target="*S", source="*S", writes=["target"], tuned_from=WORTH_A_TASK)
@exact_kernel
def add_into(target: Array, source: Array) -> None:
    """`target += source`, for one shape, in separate memory. `source` may be narrower."""
    target += source


@expects(targets="N of *s", sources="N of *s", writes=["targets"])
@exact_kernel
def add_all_into(targets: list[Array], sources: list[Array]) -> None:
    """`add_into` for each pair. No target shares memory with any other of the arrays."""
    for target, source in zip(targets, sources, strict=True):
        add_into(target, source)


@expects(arrays="N of *s")
@exact_kernel
def cast_all(arrays: list[Array], dtype: NumpyDType) -> list[Array]:
    """A copy of each in another dtype, and in its own memory order."""
    return [cast(x, dtype) for x in arrays]


@expects(arrays="N of *s", writes=["arrays"])
@exact_kernel
def clear_all(arrays: list[Array]) -> None:
    """Fill each with zeros."""
    for x in arrays:
        x.fill(0)


@expects(target="*S", source="*T", writes=["target"], tuned_from=WORTH_A_TASK)
@exact_kernel
def assign(target: Array, source: Array) -> None:
    """`target[...] = source`, which is broadcast."""
    target[...] = source


@expects(x="*S", tuned_from=WORTH_A_TASK)
@exact_kernel
def duplicate(x: Array) -> Array:
    """A copy in the same memory order."""
    return x.copy(order="K")


@expects(like="*S", values="*S", tuned_from=WORTH_A_TASK)
@exact_kernel
def copy_like(like: Array, values: Array) -> Array:
    """A copy of `values` with the dtype and memory order of `like`."""
    result = namespace(like).empty_like(like)
    assign(result, values)
    return result


@expects(x="*S", tuned_from=WORTH_A_TASK)
@exact_kernel
def copy_in_order(x: Array, shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    """`x` broadcast to `shape`, in new memory. `steps` are its strides, in elements."""
    flat = namespace(x).empty(span_of(shape, steps), x.dtype)
    result = backend_of(x).as_strided(flat, shape, tuple(step * x.itemsize for step in steps))
    assign(result, x)
    return result


def span_of(shape: tuple[int, ...], steps: tuple[int, ...]) -> int:
    """The elements of memory from an array's first to its last."""
    return 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, steps, strict=True))


@expects(x="any", tuned_from=WORTH_A_TASK)
@exact_kernel
def contiguous(x: Array) -> Array:
    """A row-major copy."""
    return x.copy(order="C")


def dense(x: Array) -> Array:
    """The array itself if it is row-major, else a copy that is."""
    return x if x.flags.c_contiguous else contiguous(x)


@expects(part="*S")
@exact_kernel
def embed(part: Array, shape: tuple[int, ...], key: tuple[Any, ...]) -> Array:
    """Zeros, with `part` in the place that a key of integers and slices selects."""
    result = namespace(part).zeros(shape, part.dtype)
    result[key] = part
    return result


@expects(arrays="N of *s", where=lambda axis: axis >= 0)
@exact_kernel
def concatenate(arrays: list[Array], axis: int) -> Array:
    """Arrays of one dtype, joined along an axis that is counted from the front."""
    return namespace(arrays[0]).concatenate(arrays, axis)
