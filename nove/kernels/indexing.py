"""Gathering along one axis, and its transpose, which scatters and adds.

`ids` is a vector, which names whole slices along `axis`, or it has the array's shape outside that
axis and names an element for each place. A negative index counts from the end.
"""

import math
from typing import Any

from nove.backend.devices import IndexRange, backend_of, namespace
from nove.backend.dtypes import INT64, Array
from nove.backend.table import exact_kernel, expects, kernel

Shape = tuple[int, ...]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    """`shape` with another length along `axis`."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The shape with the axes before `axis` merged, and those after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def gathered_shape(shape: Shape, ids: Shape, axis: int) -> Shape:
    """The shape of `gather`'s result."""
    return resized(shape, axis, ids[0]) if len(ids) == 1 else ids


def _fits(S: Shape, T: Shape, axis: int) -> bool:
    if not 0 <= axis < len(S):
        return False
    return len(T) == 1 or (len(T) == len(S) and resized(S, axis, T[axis]) == T)


def key_along(ids: Array, axis: int) -> tuple[Any, ...]:
    """The key that follows `ids` along one axis and stays in place along the others."""
    if ids.ndim == 1:
        return (*[slice(None)] * axis, ids)
    xp, shape = namespace(ids), ids.shape
    key = [ids] * len(shape)
    for dim, size in enumerate(shape):
        if dim != axis:
            key[dim] = xp.arange(size).reshape(size, *[1] * (len(shape) - 1 - dim))
    return tuple(key)


def _check(ids: Array, allowed: IndexRange | None) -> None:
    if allowed is not None and ids.size:
        backend_of(ids).check_indices(ids, allowed)


@expects(x="*S", ids="int64 *T", where=_fits)
@exact_kernel
def gather(x: Array, ids: Array, axis: int, allowed: IndexRange | None) -> Array:
    """`result[i, j] = x[ids[i, j], j]` for axis 0. It refuses an index that is not `allowed`."""
    _check(ids, allowed)
    return x[key_along(ids, axis)]


@expects(
    target="*S",
    ids="int64 *T",
    values="*U",
    where=lambda S, T, U, axis: _fits(S, T, axis) and gathered_shape(S, T, axis) == U,
    writes=["target"],
)
@exact_kernel
def scatter_add(
    target: Array, ids: Array, values: Array, axis: int, allowed: IndexRange | None
) -> None:
    """`target[ids[i, j], j] += values[i, j]` for axis 0, each time that an index appears."""
    _check(ids, allowed)
    backend_of(target).scatter_add(target, key_along(ids, axis), values)


@expects(
    grad="*S",
    ids="int64 *T",
    where=lambda S, T, axis, length: (
        length >= 0 and _fits(S, T, axis) and gathered_shape(S, T, axis) == S
    ),
)
@kernel
def gather_backward(grad: Array, ids: Array, axis: int, length: int) -> Array:
    """`scatter_add` into zeros that have this `length` along `axis`."""
    total = namespace(grad).zeros(resized(grad.shape, axis, length), grad.dtype)
    backend_of(grad).scatter_add(total, key_along(ids, axis), grad)
    return total


_WORTH_FLATTENING = 1 << 10  # elements


def _along_one_axis(
    shape: Shape, key: tuple[Any, ...], dense: bool
) -> tuple[Shape, Array, int, Shape] | None:
    """A key of whole slices and index arrays as a vector of indices, if the arrays are adjacent.

    Gives the shape with their axes merged, the vector, its axis, and the shape that the key picks.
    """
    axes = [axis for axis, item in enumerate(key) if type(item) is not slice]
    start, stop = axes[0], axes[-1] + 1
    if stop - start != len(axes):
        return None
    ids = key[start].astype(INT64, copy=False)
    if len(axes) > 1:
        picked = math.prod(map(math.prod, {key[axis].shape for axis in axes}))  # at most
        if not dense or picked * math.prod(shape[:start] + shape[stop:]) < _WORTH_FLATTENING:
            return None
        for item, length in zip(key[start + 1 : stop], shape[start + 1 : stop], strict=True):
            index = item.astype(INT64, copy=False)
            ids = ids * length + (index + (index >> 63 & length))  # a negative one wraps
    before, after = shape[:start], shape[stop:]
    merged = (*before, math.prod(shape[start:stop]), *after)
    return merged, ids.reshape(-1), start, (*before, *ids.shape, *after)


def take(x: Array, *key: Any) -> Array:
    """`x[key]`, for whole slices and index arrays that have been checked."""
    if (found := _along_one_axis(x.shape, key, x.flags.c_contiguous)) is None:
        return x[key]
    merged, ids, axis, picked = found
    return gather(x.reshape(merged), ids, axis, None).reshape(picked)


def take_backward(grad: Array, shape: Shape, *key: Any) -> Array:
    """The gradient of `take` from an array of this shape."""
    if (found := _along_one_axis(shape, key, True)) is None:
        total = namespace(grad).zeros(shape, grad.dtype)
        backend_of(grad).scatter_add(total, key, grad)
        return total
    merged, ids, axis, _ = found
    rows = grad.reshape(resized(merged, axis, len(ids)))
    return gather_backward(rows, ids, axis, merged[axis]).reshape(shape)


def add_at(target: Array, values: Array, *key: Any) -> None:
    """`target[key] += values` for such a key, each time that an index appears."""
    if (found := _along_one_axis(target.shape, key, target.flags.c_contiguous)) is None:
        backend_of(target).scatter_add(target, key, values)
        return
    merged, ids, axis, picked = found
    rows = namespace(values).broadcast_to(values, picked).reshape(resized(merged, axis, len(ids)))
    scatter_add(target.reshape(merged), ids, rows, axis, None)
