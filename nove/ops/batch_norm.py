"""Normalisation of `(N, C, ...)` by batch, by instance, by group and by nearby channels."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import NamedTuple

from nove.autograd.autocast import Cast
from nove.autograd.fused import fused
from nove.autograd.primitive import Primitive, Spec, like_first
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.autograd.views import overwrite
from nove.backend.dtypes import BY_NUMPY, compute_type, upcast_array
from nove.backend.lock import updating
from nove.errors import ArgumentError, ShapeError
from nove.kernels import batch_norm as kernels
from nove.kernels.norm import affine
from nove.ops.arguments import check_floating
from nove.ops.conversion import upcast
from nove.ops.norm import check_companions, checked_eps, standardised
from nove.ops.op import op, op_in
from nove.ops.padding import pad
from nove.ops.pointwise import Pointwise


def by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`x * weight + bias`, with one value of each for a channel."""
    shape = (-1, *[1] * (x.ndim - 2))
    scale, shift = (None if each is None else each.reshape(shape) for each in (weight, bias))
    return affine(x, scale, shift)


def _composed(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    rstd: Tensor,
    eps: float,
    batch_statistics: bool,
) -> Tensor:
    shape = (-1, *[1] * (x.ndim - 2))
    if batch_statistics:
        normal = standardised(x, (0, *range(2, x.ndim)), eps)
    else:
        normal = (x - mean.reshape(shape)) * rstd.reshape(shape)
    return by_channel(normal, weight, bias).to(x.dtype)


_batch_norm = fused(
    "batch_norm",
    lambda x, weight, bias, mean, rstd, eps, own: kernels.batch_norm(x, mean, rstd, weight, bias),
    like_first,
    lambda grad, x, weight, bias, mean, rstd, eps, own: kernels.batch_norm_backward(
        grad, x, mean, rstd, weight, own
    ),
    _composed,
    inputs=3,
)
_moments = Primitive(
    "batch_moments",
    lambda x: kernels.batch_moments(upcast_array(x)),
    lambda x: [Spec(x.shape[1:2], compute_type(x.dtype))] * 2,
)
_inverse_std = Pointwise("inverse_std", kernels.inverse_std.formula)
_moving_average = Pointwise("moving_average", kernels.moving_average.formula)
_statistics = Primitive(
    "batch_statistics",
    kernels.batch_statistics,
    lambda x, *others: [Spec(x.shape[1:2], compute_type(x.dtype))] * 2,
    writes=("mean", "var", "batches"),
    launch_only=True,
)


def _groups_composed(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float
) -> Tensor:
    normal = standardised(x.reshape(len(x), groups, -1), (2,), eps).reshape(x.shape)
    return by_channel(normal, weight, bias).to(x.dtype)


_group_norm = fused(
    "group_norm",
    kernels.group_norm,
    lambda x, weight, bias, groups, eps: [
        x,
        *[Spec((x.shape[0], groups), compute_type(x.dtype))] * 2,
    ],
    lambda grad, x, weight, bias, groups, eps, mean, rstd: kernels.group_norm_backward(
        grad, x, mean, rstd, weight
    ),
    _groups_composed,
    inputs=3,
    outputs=("y", "mean", "rstd"),
    saves=("mean", "rstd"),
)


def _normalized(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """By statistics that do not depend on `x`."""
    eps = checked_eps("batch_norm", eps)
    compute = _composed if 0 in shape_of(x) else _batch_norm
    return compute(x, weight, bias, mean, _inverse_std(variance, eps), eps, False)


class Running(NamedTuple):
    """Each channel's statistics so far. With no `momentum`, all `batches` count equally."""

    mean: Tensor
    var: Tensor
    momentum: float | None
    batches: Tensor | None = None

    def _tensors(self) -> list[Tensor]:
        return [self.mean, self.var] + ([] if self.batches is None else [self.batches])

    def _share(self) -> float:
        """How much the next batch counts."""
        if self.momentum is None and self.batches is not None:
            return 1 / (int(self.batches) + 1)
        return float(self.momentum or 0)

    def observe(self, x: Tensor, eps: float) -> list[Tensor]:
        """Take in a batch, and give its mean and rstd."""
        with updating(self._tensors()):
            return _statistics(x, self.mean, self.var, self.batches, self._share(), eps)

    def update(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Take in one batch's mean and biased variance, which are of `count` values each."""
        with updating(tensors := self._tensors()):
            share = self._share()
            # Everything that can fail comes before the first write.
            values = [
                _moving_average(old, new, scale, 1 - share, share)
                for old, new, scale in (
                    (self.mean, mean, 1.0),
                    (self.var, variance, count / (count - 1)),
                )
            ]
            values += [] if self.batches is None else [self.batches + 1]
            for tensor, value in zip(tensors, values, strict=True):
                overwrite(tensor, value)


def _running(name: str, mean: Tensor | None, var: Tensor | None, momentum: float) -> Running | None:
    if mean is None and var is None:
        return None
    if mean is None or var is None or momentum is None:
        raise ArgumentError(f"{name} needs running_mean, running_var and momentum together.")
    if mean.requires_grad or var.requires_grad:
        raise ArgumentError(f"{name} has no gradient for running_mean and running_var.")
    return Running(mean, var, momentum)


def check_channels(
    name: str, x: Tensor, running: Running | None, weight: Tensor | None, bias: Tensor | None
) -> None:
    """Refuse an input, statistics or weights that do not have the same channels."""
    shape = shape_of(x)
    if len(shape) < 2:
        raise ShapeError(f"{name} needs an input of shape (N, C, ...), not {shape}.")
    mean, var = (None, None) if running is None else running[:2]
    check_companions(
        name, x, shape[1:2], running_mean=mean, running_var=var, weight=weight, bias=bias
    )


def _by_running(
    name: str,
    x: Tensor,
    running: Running | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    if running is None:
        raise ArgumentError(f"{name} needs running_mean and running_var outside training.")
    wide = BY_NUMPY[compute_type(dtype_of(x))]
    mean = running.mean.detach().to(wide, copy=True)  # for backward to keep
    return _normalized(x, mean, upcast(running.var.detach()), weight, bias, eps)


def _count(name: str, x: Tensor, sets: int) -> int:
    """How many values each of `sets` statistics is taken over."""
    count = x.numel() // max(sets, 1)
    if count == 1:
        raise ShapeError(
            f"{name} needs more than one value for each channel to take a variance in training, "
            f"but the input has shape {shape_of(x)}."
        )
    return count


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`x * weight + bias`, with one value of each for a channel."""
    zeros = x.new_zeros(x.shape[1], dtype=BY_NUMPY[compute_type(dtype_of(x))])
    return _normalized(x, zeros, zeros, weight, bias, 1.0)


def _by_group(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if x.numel() == 0:
        return _scaled(x, weight, bias)
    return _group_norm(x, weight, bias, groups, checked_eps("group_norm", eps))[0]


@op
def batch_normalization(
    input: Tensor,
    running: Running | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    eps: float,
) -> Tensor:
    """`batch_norm`, with the running statistics as a layer keeps them."""
    check_channels("batch_norm", input, running, weight, bias)
    if not training:
        return _by_running("batch_norm", input, running, weight, bias, eps)
    count = _count("batch_norm", input, shape_of(input)[1])
    if count == 0:
        if running is not None and running.batches is not None:
            with updating([running.batches]):
                running.batches.add_(1)
        return _scaled(input, weight, bias)
    eps = checked_eps("batch_norm", eps)
    if running is None:
        mean, variance = _moments(input)
        rstd = _inverse_std(variance, eps)
    else:
        mean, rstd = running.observe(input, eps)
    return _batch_norm(input, weight, bias, mean, rstd, eps, True)


@op
def instance_normalization(
    input: Tensor,
    running: Running | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    eps: float,
) -> Tensor:
    """`instance_norm`, with the running statistics as a layer keeps them."""
    check_channels("instance_norm", input, running, weight, bias)
    if not training:
        return _by_running("instance_norm", input, running, weight, bias, eps)
    batch, channels = shape_of(input)[:2]
    count = _count("instance_norm", input, batch * channels)
    result = _by_group(input, channels, weight, bias, eps)
    if running is not None and count:
        moments = _moments(input.detach().reshape(1, batch * channels, count))
        mean, variance = (each.reshape(batch, channels).mean(0) for each in moments)
        running.update(mean, variance, count)
    return result


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of `(N, C, ...)`, and then scale and shift it.

    In `training` it uses the batch's statistics and moves the running ones towards them by
    `momentum`. Otherwise it uses the running ones.
    """
    running = _running("batch_norm", running_mean, running_var, momentum)
    return batch_normalization(input, running, weight, bias, training, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, where each example's channels have statistics of their own."""
    running = _running("instance_norm", running_mean, running_var, momentum)
    return instance_normalization(input, running, weight, bias, use_input_stats, eps)


@op_in(Cast.FLOAT32_ON_GPU)
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of channels of each example, then scale and shift each channel."""
    check_channels("group_norm", input, None, weight, bias)
    if num_groups < 1 or shape_of(input)[1] % num_groups:
        raise ShapeError(
            f"group_norm cannot split the channels of shape {shape_of(input)} "
            f"into {num_groups} equal groups."
        )
    return _by_group(input, num_groups, weight, bias, eps)


@op_in(Cast.FLOAT32_ON_GPU)
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * power) ** beta`, with the mean square over `size` nearby channels."""
    if input.ndim < 3 or size < 1:
        raise ShapeError(
            "local_response_norm needs an input of shape (N, C, L, ...) and a positive size, "
            f"not {shape_of(input)} and {size}."
        )
    check_floating("local_response_norm", input)
    x = upcast(input)
    squares = pad(x * x, (*[0, 0] * (x.ndim - 2), size // 2, (size - 1) // 2))
    total = reduce(add, (squares.narrow(1, start, x.shape[1]) for start in range(size)))
    return (x * (total * (alpha / size) + k) ** -beta).to(input.dtype)
