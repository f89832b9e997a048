"""NumPy's ways to stack, cut, turn and lay out arrays, and tensors of indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from nove.autograd.tensor import Tensor, methods, shape_of
from nove.backend.arguments import whole_number
from nove.errors import ShapeError
from nove.ops.arguments import axes_of, check_integers
from nove.ops.creation import Options, arange, checked_shape, tensor, zeros
from nove.ops.join import cat, hstack, meshgrid, stack
from nove.ops.op import op
from nove.ops.split import split, tensor_split
from nove.ops.views import Sizes

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "cartesian_prod", "column_stack",
    "combinations", "diag_embed", "diagflat", "dsplit", "dstack", "fliplr", "flipud", "hsplit",
    "ravel", "rot90", "split_with_sizes", "tril_indices", "triu_indices", "unravel_index", "vander",
    "vsplit",
]  # fmt: skip


def _each(grow: Callable[[Tensor], Tensor], tensors: tuple[Any, ...]) -> Any:
    """Of one tensor, or of several, which may come as one sequence."""
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return grow(tensors[0])
    return tuple(map(grow, tensors[0] if len(tensors) == 1 else tensors))


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, as a vector if it has no dimensions."""
    return _each(lambda x: x if x.ndim else x[None], tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with leading dimensions of size 1 added until it has two."""
    return _each(lambda x: x[(None,) * (2 - x.ndim)], tensors)


def atleast_3d(*tensors: Any) -> Any:
    """Each tensor as by `atleast_2d`, and then with a last dimension of size 1 if it has two."""
    return _each(lambda x: x if x.ndim > 2 else atleast_2d(x)[..., None], tensors)


def ravel(input: Tensor) -> Tensor:
    """The elements as a vector without gaps; a view if it can be."""
    return input.contiguous().view(-1)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    return cat(atleast_3d([*tensors]), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, taking vectors as columns."""
    return hstack([x.reshape(x.numel(), 1) if x.ndim < 2 else x for x in tensors])


def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into pieces of the given sizes."""
    return split(input, [*split_sizes], dim)


def _split_evenly(name: str, x: Tensor, cuts: Sizes, dim: int, least: int) -> tuple[Tensor, ...]:
    if x.ndim < least or (isinstance(cuts, int) and cuts > 0 and x.shape[dim] % cuts):
        raise ShapeError(f"{name} cannot cut dimension {dim} of shape {shape_of(x)} into {cuts}.")
    return tensor_split(x, cuts, dim)


def hsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` of the second dimension, or of a vector. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), 1)


def vsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` of the first dimension. Sections must be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


def dsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` of the third dimension. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return input.flip(1)


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return input.flip(-input.ndim or 1)


@op
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy that is turned `k` times by a right angle, from the first of `dims` to the second."""
    if len(axes := axes_of(dims, input.ndim)) != 2 or len(dims) != 2:
        raise ShapeError(f"rot90 needs two dimensions of shape {shape_of(input)}, not {dims}.")
    flipped = input.flip([(), axes[1:], axes, axes[:1]][k % 4])
    return flipped.transpose(*axes) if k % 2 else flipped


@op
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, in `dim1` and `dim2`, with the last dimension on a diagonal."""
    size = input.size(-1) + abs(offset)
    squares = input.new_zeros(*input.shape[:-1], size, size)
    squares.diagonal(offset, -2, -1).copy_(input)
    return squares.movedim((-2, -1), (dim1, dim2)).contiguous()


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all the elements on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@op
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    if any(x.ndim > 2 for x in tensors):
        raise ShapeError(f"block_diag needs matrices, not {[shape_of(x) for x in tensors]}.")
    blocks = atleast_2d(tensors)
    *starts, width = itertools.accumulate((x.shape[1] for x in blocks), initial=0)
    rows = [
        cat([x.new_zeros(len(x), start), x, x.new_zeros(len(x), width - start - x.shape[1])], 1)
        for x, start in zip(blocks, starts, strict=True)
    ]
    return cat(rows) if rows else zeros(1, 0)


@op
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of a vector, as columns, with the highest first unless `increasing`."""
    if x.ndim != 1:
        raise ShapeError(f"vander needs a vector, not shape {shape_of(x)}.")
    powers = x[:, None] ** arange(len(x) if N is None else N, device=x.device)
    return powers if increasing else powers.flip(1)


@op
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element of each vector. One vector gives itself."""
    if any(x.ndim != 1 for x in tensors):
        raise ShapeError(f"cartesian_prod needs vectors, not {[shape_of(x) for x in tensors]}.")
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.flatten() for grid in meshgrid(tensors)], 1)


@op
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
    if input.ndim != 1:
        raise ShapeError(f"combinations needs a vector, not shape {shape_of(input)}.")
    if not whole_number("combinations: r", r, 0):
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.fromiter(choose(range(len(input)), r), np.dtype((np.int64, (r,))))
    return input[tensor(places, device=input.device)]


def _indices(rows_and_columns: tuple[Any, Any], options: Options) -> Tensor:
    return tensor(np.stack(rows_and_columns).astype(np.int64), **options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns, as `(2, N)`, of the places on and below a diagonal."""
    row, col = checked_shape([row, col])
    return _indices(np.tril_indices(row, offset, col), options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns, as `(2, N)`, of the places on and above a diagonal."""
    row, col = checked_shape([row, col])
    return _indices(np.triu_indices(row, offset, col), options)


@op
def unravel_index(indices: Tensor, shape: Sizes) -> tuple[Tensor, ...]:
    """For indices into a flattened tensor of this shape, the index along each dimension."""
    check_integers("unravel_index", "index", indices)
    sizes = checked_shape([shape])
    return tuple(indices.long() // math.prod(sizes[at + 1 :]) % n for at, n in enumerate(sizes))


@methods
class ArrangementMethods:
    """Arrangements as methods."""

    diag_embed = diag_embed
    diagflat = diagflat
    dsplit = dsplit
    fliplr = fliplr
    flipud = flipud
    hsplit = hsplit
    ravel = ravel
    rot90 = rot90
    split_with_sizes = split_with_sizes
    vsplit = vsplit
