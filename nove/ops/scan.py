"""Running extremes and other scans that have no kernel of their own."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, methods
from nove.ops.arguments import axis_of, check_floating
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.join import cat
from nove.ops.op import op, op_in
from nove.ops.selection import maximum, minimum
from nove.ops.sort import ValuesIndices
from nove.ops.special import logaddexp

__all__ = ["cummax", "cummin", "logcumsumexp"]


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
    """The running `combine` along the last dimension, in steps that double."""
    step = 1
    while x.ndim and step < x.shape[-1]:
        x, step = cat([x[..., :step], combine(x[..., :-step], x[..., step:])], -1), step * 2
    return x


def last_true(mask: Tensor) -> Tensor:
    """For each place along the last dimension, the index of the latest true one, or 0."""
    return _scan(maximum, arange(mask.shape[-1], device=mask.device) * mask)


def _records(pick: Callable[[Tensor, Tensor], Tensor], input: Tensor, dim: int) -> ValuesIndices:
    axis = axis_of(dim, input.ndim)
    x = input.detach().movedim(axis, -1) if input.ndim else input.detach()[None]
    indices = last_true((x == _scan(pick, x)) | x.isnan()).movedim(-1, axis).reshape(input.shape)
    return ValuesIndices(input.gather(axis, indices), indices)


@op
def cummax(input: Tensor, dim: int) -> ValuesIndices:
    """The largest value so far along `dim`, and the index where it was last seen."""
    return _records(maximum, input, dim)


@op
def cummin(input: Tensor, dim: int) -> ValuesIndices:
    """The smallest value so far along `dim`, and the index where it was last seen."""
    return _records(minimum, input, dim)


@op_in(Cast.FLOAT32_ON_GPU)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    check_floating("logcumsumexp", input)
    x = upcast(input).transpose(dim, -1)
    x = x.masked_fill(x == -inf, -inf)  # which gives these a gradient of 0 and not NaN
    return _scan(logaddexp, x).transpose(dim, -1).to(input.dtype)


@methods
class ScanMethods:
    """Scans as methods."""

    cummax = cummax
    cummin = cummin
    logcumsumexp = logcumsumexp
