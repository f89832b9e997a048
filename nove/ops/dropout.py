"""Dropout of single elements and of whole channels."""

from __future__ import annotations

from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, shape_of
from nove.backend.dtypes import Array
from nove.backend.recorder import scalar_in
from nove.errors import ArgumentError, ShapeError
from nove.kernels import dropout as kernels
from nove.kernels import windows
from nove.ops.activation import elementwise
from nove.ops.conversion import channels_last, upcast
from nove.ops.op import in_dims, op
from nove.ops.random import rand, random_key


def check_probability(name: str, p: float) -> None:
    """Refuse a dropout probability outside [0, 1]."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"{name}: the probability p must be between 0 and 1, not {p}.")


def _dropped(x: Array, p: float, key: Array, last: bool) -> Array:
    if last:  # counting positions in the order of memory saves a copy and keeps the layout
        return windows.channels_first(kernels.dropout(windows.channels_last(x), p, scalar_in(key)))
    return kernels.dropout(x, p, scalar_in(key))


# It is linear, so its gradient is the same primitive with the same key.
masked: Primitive = Primitive(
    "dropout",
    _dropped,
    gradient={"x": lambda g, p, key, last: masked(g, p, key, last)},
    launch_only=True,
)
"""`masked(x, p, key, last)` drops what `key` chooses, counting channels last if `last`."""


def drop(x: Tensor, p: float) -> Tensor:
    """Zero each element of a float tensor with probability `p`, and scale the rest to make up."""
    if p == 1 or x.numel() == 0:
        return x * 0
    if x.ndim == 0:
        return drop(x[None], p)[0]
    last = not x.is_contiguous() and x.is_contiguous(channels_last)
    return masked(x, float(p), random_key(), last)


@op
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the rest by `1 - p`."""
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    return elementwise("dropout", input, inplace, lambda x: drop(x, p))


_SPATIAL = {1: {2: 1, 3: 1}, 2: {2: 0, 3: 1, 4: 2}, 3: {4: 3, 5: 3}}
"""Of each number of dimensions, how many are spatial. As in PyTorch, 2-D never leaves N out."""


def _drop_channels(
    dims: int, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    name, ranks = f"dropout{dims}d", _SPATIAL[dims]
    check_probability(name, p)
    shape = shape_of(input)
    if len(shape) not in ranks:
        allowed = " or ".join(map(str, ranks))
        raise ShapeError(f"{name} needs {allowed} dimensions, not shape {shape}.")
    if not training or p == 0:
        return input
    spatial = ranks[len(shape)]
    channels = shape[: len(shape) - spatial] + (1,) * spatial
    return elementwise(name, input, inplace, lambda x: x * drop(x.new_ones(channels), p))


dropout1d, dropout2d, dropout3d = in_dims(
    _drop_channels,
    "dropout",
    "`dropout` of whole channels of `(N, C, {size})`. N may be left out, except in 2-D.",
)


_SELU_FLOOR = -1.7580993408473766


def _saturated(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, dims: int
) -> Tensor:
    """Alpha dropout that draws once for each place in the first `dims` dimensions."""
    check_probability(name, p)
    if not training or p == 0 or input.numel() == 0:
        return input
    if input.ndim < dims:
        raise ShapeError(f"{name} needs an input of shape (N, C, ...), not {shape_of(input)}.")
    shape = shape_of(input)[:dims] + (1,) * (input.ndim - dims)
    scale = 0.0 if p == 1 else ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5

    def dropped(x: Tensor) -> Tensor:
        chosen = rand(shape, device=x.device) < p
        return ((upcast(x).masked_fill(chosen, _SELU_FLOOR) - p * _SELU_FLOOR) * scale).to(x.dtype)

    return elementwise(name, input, inplace, dropped)


@op
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout to the least value of `selu`, rescaled to keep a mean of 0 and a variance of 1."""
    return _saturated("alpha_dropout", input, p, training, inplace, input.ndim)


@op
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of `(N, C, ...)`."""
    return _saturated("feature_alpha_dropout", input, p, training, inplace, 2)
