"""Normalisation of `(N, C, ...)` by batch, by instance and by group."""

from __future__ import annotations

from typing import NamedTuple

from nove.autograd.dispatch import op
from nove.autograd.mode import mode
from nove.autograd.ops.conversion import ROW_MAJOR, channels_last
from nove.autograd.ops.norm import check_companions, layer_norm, normalize_channels
from nove.autograd.ops.reduction import widened
from nove.autograd.ops.views import record_view
from nove.autograd.tensor import Tensor
from nove.backend.devices import namespace
from nove.backend.dtypes import Array, compute_type, widen
from nove.errors import ArgumentError, ShapeError
from nove.kernels.batch_norm import batch_moments
from nove.store.lock import updating


class Running(NamedTuple):
    """Each channel's statistics so far. With no `momentum`, all `batches` count equally."""

    mean: Tensor
    var: Tensor
    momentum: float | None
    batches: Tensor | None = None

    def update(self, mean: Array, variance: Array, count: int) -> None:
        """Take in one batch's mean and biased variance, which are of `count` values each."""
        tensors = [self.mean, self.var] + ([] if self.batches is None else [self.batches])
        with updating(tensors):
            share = self.momentum or 0.0
            if self.momentum is None and self.batches is not None:
                share = 1 / (int(self.batches) + 1)
            # Everything that can fail comes before the first write.
            values = [
                widen(old._array) * (1 - float(share)) + new * float(share)
                for old, new in ((self.mean, mean), (self.var, variance * (count / (count - 1))))
            ]
            values += [] if self.batches is None else [self.batches._array + 1]
            for tensor, value in zip(tensors, values, strict=True):
                for listener in mode.on_write:
                    listener(tensor)
                tensor._memory.version += 1
                tensor._array[...] = value


def _running(name: str, mean: Tensor | None, var: Tensor | None, momentum: float) -> Running | None:
    if mean is None and var is None:
        return None
    if mean is None or var is None or momentum is None:
        raise ArgumentError(f"{name} needs running_mean, running_var and momentum together.")
    if mean.requires_grad or var.requires_grad:
        raise ArgumentError(f"{name} has no gradient for running_mean and running_var.")
    return Running(mean, var, momentum)


def _check(
    name: str, x: Tensor, running: Running | None, weight: Tensor | None, bias: Tensor | None
) -> None:
    shape = x._array.shape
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
    mean = running.mean._array.astype(compute_type(x._array.dtype))  # a copy, for backward to keep
    return normalize_channels(x, mean, widen(running.var._array), weight, bias, eps, False)


def _count(name: str, x: Tensor, sets: int) -> int:
    """How many values each of `sets` statistics is taken over."""
    count = x._array.size // max(sets, 1)
    if count == 1:
        raise ShapeError(
            f"{name} needs more than one value for each channel to take a variance in training, "
            f"but the input has shape {x._array.shape}."
        )
    return count


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`x * weight + bias`, with one value of each for a channel."""
    zeros = namespace(x._array).zeros(x._array.shape[1], compute_type(x._array.dtype))
    return normalize_channels(x, zeros, zeros, weight, bias, 1.0, False)


def _by_group(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if x._array.size == 0:
        return _scaled(x, weight, bias)
    layout = channels_last if x.is_contiguous(channels_last) else ROW_MAJOR
    # The rows are row-major, so both the result and the gradient are given the input's layout.
    x = record_view("group_norm", x, x._array, lambda grad: grad.contiguous(layout))
    rows = widened(x).reshape(len(x) * groups, -1)
    normal = layer_norm(rows, rows.shape[1], eps=eps).reshape(x.shape).contiguous(layout)
    return (normal if weight is None and bias is None else _scaled(normal, weight, bias)).to(
        x.dtype
    )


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
    _check("batch_norm", input, running, weight, bias)
    if not training:
        return _by_running("batch_norm", input, running, weight, bias, eps)
    count = _count("batch_norm", input, input._array.shape[1])
    if count == 0:
        return _scaled(input, weight, bias)
    mean, variance = batch_moments(widen(input._array))
    result = normalize_channels(input, mean, variance, weight, bias, eps, True)
    if running is not None:
        running.update(mean, variance, count)
    return result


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
    _check("instance_norm", input, running, weight, bias)
    if not training:
        return _by_running("instance_norm", input, running, weight, bias, eps)
    batch, channels = input._array.shape[:2]
    count = _count("instance_norm", input, batch * channels)
    result = _by_group(input, channels, weight, bias, eps)
    if running is not None and count:
        moments = batch_moments(widen(input._array).reshape(1, batch * channels, count))
        mean, variance = (each.reshape(batch, channels).mean(axis=0) for each in moments)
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


@op
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each group of channels of each example, then scale and shift each channel."""
    _check("group_norm", input, None, weight, bias)
    if num_groups < 1 or input._array.shape[1] % num_groups:
        raise ShapeError(
            f"group_norm cannot split the channels of shape {input._array.shape} "
            f"into {num_groups} equal groups."
        )
    return _by_group(input, num_groups, weight, bias, eps)
