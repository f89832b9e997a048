"""Copies that join, repeat or reorder elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from nove.autograd.primitive import Primitive, Spec, allow_complex
from nove.autograd.tensor import Tensor, dtype_of, methods, shape_of
from nove.backend.devices import namespace
from nove.backend.dtypes import BY_NUMPY, INT64, Array, promote
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.kernels.elementwise import concatenate, contiguous, duplicate
from nove.kernels.indexing import Shape, resized
from nove.ops.arguments import axes_of, axis_of, integers
from nove.ops.creation import arange
from nove.ops.op import op

__all__ = [
    "cat", "concat", "diag", "flip", "hstack", "meshgrid", "repeat_interleave", "roll", "stack",
    "tile", "vstack",
]  # fmt: skip


def _listed(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        raise DTypeError(f"{name} needs a list of tensors, not one tensor.")
    if not (listed := list(tensors)):
        raise ArgumentError(f"{name} needs at least one tensor.")
    return listed


def _one_dtype(parts: list[Tensor], given: list[Tensor]) -> list[Tensor]:
    if len(set(map(dtype_of, given))) == 1:
        return parts
    dtype = BY_NUMPY[functools.reduce(promote, map(dtype_of, given))]
    return [x if x.dtype is dtype else x.to(dtype) for x in parts]


def _joined(axis: int, sizes: tuple[int, ...], first: Any, *others: Any) -> Spec:
    return Spec((*first.shape[:axis], sum(sizes), *first.shape[axis + 1 :]), first.dtype)


def _stacked(axis: int, *parts: Array) -> Array:
    key = (*[slice(None)] * axis, None)
    return concatenate([x[key] for x in parts], axis)


def _flipped(x: Array, axes: tuple[int, ...]) -> Array:
    key = [slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim)]
    return duplicate(x[(*key, ...)])


def _rolled(x: Array, steps: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    for step, axis in zip(steps, axes, strict=True):
        front, cut = [slice(None)] * axis, -step % max(x.shape[axis], 1)
        x = concatenate([x[(*front, slice(cut, None))], x[(*front, slice(cut))]], axis)
    return x


def _repeated(x: Array, spaced: Shape, copies: Shape, shape: Shape) -> Array:
    return contiguous(namespace(x).broadcast_to(x.reshape(spaced), copies)).reshape(shape)


def _summed_copies(g: Tensor, x_shape: Shape, spaced: Shape, copies: Shape) -> Tensor:
    axes = [axis for axis, size in enumerate(spaced) if size != copies[axis]]
    return (g.reshape(copies).sum(axes) if axes else g).reshape(x_shape)


_cat = Primitive(
    "cat",
    lambda axis, sizes, *parts: concatenate(list(parts), axis),
    _joined,
    lambda g, axis, sizes: (None, None, *g.split(sizes, axis)),
)
_stack = Primitive(
    "stack",
    _stacked,
    lambda axis, x, *rest: Spec((*x.shape[:axis], 1 + len(rest), *x.shape[axis:]), x.dtype),
    lambda g, axis: (None, *g.unbind(axis)),
)
_flip: Primitive = Primitive("flip", _flipped, gradient={"x": lambda g, axes: _flip(g, axes)})
_roll: Primitive = Primitive(
    "roll",
    _rolled,
    gradient={"x": lambda g, steps, axes: _roll(g, tuple(-step for step in steps), axes)},
)
_repeat = Primitive(
    "repeat",
    _repeated,
    lambda x, spaced, copies, shape: Spec(shape, x.dtype),
    {"x": _summed_copies},
)
"""`x` with axes of length 1 put in, which are stretched to `copies` and then merged."""

allow_complex(_cat, _stack, _flip, _roll, _repeat)


@op
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape `(0,)` fit anywhere."""
    given = _listed("cat", tensors)
    parts = _one_dtype([x for x in given if shape_of(x) != (0,)] or given, given)
    if () in map(shape_of, parts):
        raise ShapeError("cat cannot join a 0-d tensor, which has no dimension; use stack.")
    axis = axis_of(dim, parts[0].ndim)
    return _cat(axis, tuple(sum(shape_of(x)[axis : axis + 1]) for x in parts), *parts)


concat = cat


@op
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    parts = _listed("stack", tensors)
    shape = shape_of(parts[0])
    for position, x in enumerate(parts):
        if shape_of(x) != shape:
            raise ShapeError(
                f"stack needs one shape, but tensor 0 has {shape} "
                f"and tensor {position} has {shape_of(x)}."
            )
    return _stack(axis_of(dim, len(shape) + 1), *_one_dtype(parts, parts))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, taking vectors as rows."""
    return cat([x[(None,) * (2 - x.ndim)] for x in _listed("vstack", tensors)])


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and anything larger along its second dimension."""
    parts = [x if x.ndim else x[None] for x in _listed("hstack", tensors)]
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@op
def flip(input: Tensor, *axes: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the given dimensions reversed."""
    ndim, given = len(shape_of(input)), integers(axes if dims is None else dims)
    return _flip(input, axes_of(given, ndim) if given else ())


@op
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Tensor:
    """Shift along `dims`, wrapping round; without `dims`, as if flattened."""
    steps, axes = integers([shifts]), [axis_of(d, input.ndim) for d in integers([dims])]
    if len(steps) != max(len(axes), 1):
        raise ArgumentError(f"roll: shifts {steps} do not match dims {dims}.")
    if not axes or not input.ndim:
        return roll(input.reshape(-1), steps, 0).reshape(input.shape)
    return _roll(input, steps, tuple(axes))


@op
def repeat(input: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """The whole tensor repeated so many times along each dimension."""
    counts = integers(repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise ShapeError(f"repeat: {counts} is not a count for each dimension of {input.shape}.")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape, strict=True))
    spaced = tuple([n for _, size in pairs for n in (1, size)])
    copies = tuple([n for pair in pairs for n in pair])
    return _repeat(input, spaced, copies, tuple([count * size for count, size in pairs]))


def tile(input: Tensor, *counts: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, where missing leading counts are 1."""
    given = integers(counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(given)) + given)


def _runs(counts: Array) -> Array:
    """Each index of `counts`, as often as it says."""
    xp, ends = namespace(counts), counts.cumsum()
    return xp.searchsorted(ends, xp.arange(int(ends[-1]) if len(ends) else 0), "right")


_repeated_indices = Primitive("repeated_indices", _runs, lambda counts: Spec((None,), INT64))


@op
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim` repeated in place, all equally often or each by its own count."""
    if repeats is None:
        input, repeats = arange(len(input), device=input.device), input
    x, axis = (input.reshape(-1), 0) if dim is None else (input, axis_of(dim, input.ndim))
    if isinstance(repeats, Tensor) and repeats.numel() != 1:
        if repeats.shape != (x.shape[axis],) or (repeats < 0).any():
            raise ShapeError(f"repeat_interleave needs {x.shape[axis]} counts, none negative.")
        result = x.index_select(axis, _repeated_indices(repeats.long()))
    else:
        shape, count = shape_of(x), int(repeats)
        if count < 0:
            raise ShapeError(f"repeat_interleave needs a count that is not negative, not {count}.")
        spaced, copies = ((*shape[: axis + 1], n, *shape[axis + 1 :]) for n in (1, count))
        result = _repeat(x, spaced, copies, resized(shape, axis, x.shape[axis] * count))
    if output_size not in (None, result.shape[axis]):
        raise ShapeError(f"repeat_interleave gives {result.shape[axis]}, not {output_size}.")
    return result


@op
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix's diagonal, or a square matrix with a vector on its diagonal."""
    if input.ndim == 2:
        return input.diagonal(diagonal).clone()
    if input.ndim != 1:
        raise ShapeError(f"diag needs a vector or a matrix, not shape {shape_of(input)}.")
    size = len(input) + abs(diagonal)
    square = input.new_zeros(size, size)
    square.diagonal(diagonal).copy_(input)
    return square


@op
def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Grids of coordinates from vectors. With `indexing="xy"` the first two axes are swapped."""
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f'meshgrid: indexing must be "ij" or "xy", not {indexing!r}.')
    vectors = [x for item in tensors for x in ([item] if isinstance(item, Tensor) else item)]
    if any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"meshgrid needs vectors, not {[shape_of(x) for x in vectors]}.")
    shape = [x.numel() for x in vectors]
    grids = [
        x.reshape(x.numel(), *[1] * (len(shape) - 1 - axis)).expand(shape)
        for axis, x in enumerate(vectors)
    ]
    swap = indexing == "xy" and len(grids) > 1
    return tuple(grid.transpose(0, 1) if swap else grid for grid in grids)


@methods
class JoinMethods:
    """Repeating and reordering as methods."""

    flip = flip
    roll = roll
    repeat = repeat
    tile = tile
    repeat_interleave = repeat_interleave
    diag = diag
