"""The elementwise work that is heavy in training: residual sums, gates and changes of layout."""

from nove.backend.devices import namespace
from nove.backend.dtypes import Array
from nove.backend.table import exact_kernel, expects, kernel


@expects(a="*S", b="*S")
@kernel
def add(a: Array, b: Array) -> Array:
    """`a + b`, for one shape and dtype."""
    return a + b


@expects(a="*S", b="*S")
@kernel
def mul(a: Array, b: Array) -> Array:
    """`a * b`, for one shape and dtype."""
    return a * b


@expects(target="*S", source="*S", writes=["target"])
@exact_kernel
def add_into(target: Array, source: Array) -> None:
    """`target += source`, for one shape and dtype, in separate memory."""
    target += source


@expects(x="*S")
@exact_kernel
def contiguous(x: Array) -> Array:
    """A row-major copy."""
    return x.copy(order="C")


@expects(arrays="N of *s", where=lambda axis: axis >= 0)
@exact_kernel
def concatenate(arrays: list[Array], axis: int) -> Array:
    """Arrays of one dtype, joined along an axis that is counted from the front."""
    return namespace(arrays[0]).concatenate(arrays, axis)
