"""Losses that compare an input with a target element by element.

`reduction` is "mean", "sum" or "none". `size_average` and `reduce`, which it replaced in PyTorch,
only keep their places in the signatures.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, no_results
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.dtypes import Array, upcast_array
from nove.errors import ArgumentError, ShapeError
from nove.kernels.formulas import Elementwise, Formula
from nove.ops.activation import log_one_plus_exp, logsigmoid
from nove.ops.arguments import check_floating, common_type, operands
from nove.ops.conversion import upcast
from nove.ops.op import op_in
from nove.ops.pointwise import Pointwise
from nove.ops.selection import where


def _warn(message: str) -> None:
    """Warn at the user's line, however many layers and wrappers lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("nove.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def check_reduction(name: str, reduction: str, *legacy: object, batchmean: bool = False) -> None:
    """Refuse an unknown `reduction`, and any value for `size_average` or `reduce`."""
    if any(argument is not None for argument in legacy):
        raise ArgumentError(f"{name} does not support size_average or reduce; use reduction.")
    if reduction not in ("mean", "sum", "none") and not (batchmean and reduction == "batchmean"):
        others = '"batchmean", ' if batchmean else ""
        raise ArgumentError(
            f'{name}: reduction must be {others}"mean", "sum" or "none", not {reduction!r}.'
        )


def reduced(
    losses: Tensor, reduction: str, dtype: dtypes.dtype, weights: Tensor | None = None
) -> Tensor:
    """The losses, their sum or their mean, which is over the sum of `weights` if there are any."""
    if reduction == "mean":
        losses = losses.mean() if weights is None else losses.sum() / upcast(weights).sum()
    return (losses.sum() if reduction == "sum" else losses).to(dtype)


def result_dtype(input: Tensor, target: Tensor) -> dtypes.dtype:
    """The dtype of a loss."""
    return (
        input.dtype if input.dtype is target.dtype else dtypes.BY_NUMPY[common_type(input, target)]
    )


def _check_same_shape(name: str, input: Tensor, other: Tensor, what: str) -> None:
    if shape_of(input) != shape_of(other):
        raise ShapeError(
            f"{name}: the input has shape {shape_of(input)}, "
            f"but the {what} has shape {shape_of(other)}."
        )


def _of_difference(name: str, loss: Formula, derivative: Formula) -> Pointwise:
    """Declare `loss(m, a - b, delta)`, given its `derivative` by `a - b`."""
    return Pointwise(
        name,
        lambda m, a, b, delta: loss(m, a - b, delta),
        {
            "a": lambda m, g, a, b, delta: g * derivative(m, a - b, delta),
            "b": lambda m, g, a, b, delta: -g * derivative(m, a - b, delta),
            "delta": None,
        },
        copy_on_write=True,
    )


def _limited(m: Any, x: Any, delta: float) -> Any:
    return m.minimum(m.maximum(x, -delta), delta)


def _huber_of(m: Any, x: Any, delta: float) -> Any:
    near = _limited(m, x, delta)
    return near * (x - 0.5 * near)


_squared = _of_difference("squared_error", lambda m, x, _: x * x, lambda m, x, _: 2 * x)
_absolute = _of_difference(
    "absolute_error", lambda m, x, _: abs(x), lambda m, x, _: m.where(m.isnan(x), 0, m.sign(x))
)
_huber = _of_difference("huber", _huber_of, _limited)
_smooth_l1 = _of_difference(
    "smooth_l1",
    lambda m, x, beta: _huber_of(m, x, beta) / beta,
    lambda m, x, beta: _limited(m, x, beta) / beta,
)


def _pair(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None = None
) -> Sequence[Tensor]:
    """An input and a target that can be subtracted, in float32 or wider."""
    if weight is not None:
        _check_same_shape(name, input, weight, "weight")
    if shape_of(input) != shape_of(target):
        sizes = zip(reversed(shape_of(input)), reversed(shape_of(target)), strict=False)
        if any(m != n and 1 not in (m, n) for m, n in sizes):
            _check_same_shape(name, input, target, "target")
        _warn(
            f"{name}: the input has shape {shape_of(input)}, but the target has shape "
            f"{shape_of(target)}. They are broadcast, which is seldom what is meant."
        )
    check_floating(name, target if dtypes.is_floating(dtype_of(target)) else input)
    return operands(upcast(input), upcast(target))


def _check_weight(name: str, losses: Tensor, weight: Tensor) -> None:
    sizes = zip(reversed(weight.shape), reversed(losses.shape), strict=False)
    if weight.ndim > losses.ndim or any(m not in (1, n) for m, n in sizes):
        _check_same_shape(name, losses, weight, "weight")


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    _check_weight(name, losses, weight)
    return losses * weight


@op_in(Cast.FLOAT32)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared difference. Shapes that differ are broadcast, with a warning."""
    check_reduction("mse_loss", reduction, size_average, reduce)
    losses = _weighted("mse_loss", _squared(*_pair("mse_loss", input, target, weight), 0), weight)
    return reduced(losses, reduction, result_dtype(input, target), weight)


@op_in(Cast.FLOAT32)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute difference. Shapes that differ are broadcast, with a warning."""
    check_reduction("l1_loss", reduction, size_average, reduce)
    if input.is_complex() or target.is_complex():
        gaps = (input - target).abs()
        input, target = gaps, gaps.new_zeros(gaps.shape)
    losses = _weighted("l1_loss", _absolute(*_pair("l1_loss", input, target, weight), 0), weight)
    return reduced(losses, reduction, result_dtype(input, target), weight)


@op_in(Cast.FLOAT32)
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and a line of slope `delta` beyond it."""
    check_reduction("huber_loss", reduction)
    if not delta > 0:
        raise ArgumentError(f"huber_loss: delta must be positive, not {delta}.")
    losses = _huber(*operands(*_pair("huber_loss", input, target, weight), delta))
    return reduced(_weighted("huber_loss", losses, weight), reduction, result_dtype(input, target))


@op_in(Cast.FLOAT32)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a `delta` of `beta`, divided by `beta`. At 0 it is `l1_loss`."""
    check_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if not beta >= 0:
        raise ArgumentError(f"smooth_l1_loss: beta must be at least 0, not {beta}.")
    losses = (_smooth_l1 if beta else _absolute)(
        *operands(*_pair("smooth_l1_loss", input, target), beta)
    )
    return reduced(losses, reduction, result_dtype(input, target))


# The logarithms stop at -100 and the gradient at 1e12, so that 0 and 1 give finite results.
_log_loss = Pointwise(
    "binary_cross_entropy",
    lambda m, p, t: (t - 1) * m.maximum(m.log1p(-p), -100) - t * m.maximum(m.log(p), -100),
    {
        "p": lambda m, g, p, t: g * (p - t) / m.maximum(p * (1 - p), 1e-12),
        "t": lambda m, g, p: g * (m.log1p(-p) - m.log(p)),
    },
)
_improbable = Elementwise(lambda m, p: ~((p >= 0) & (p <= 1)), 1, boolean=True)


def _refuse_improbable(p: Array, what: str) -> None:
    if (outside := _improbable.run(p)).any():
        raise ArgumentError(
            f"binary_cross_entropy: the {what} must be between 0 and 1, not "
            f"{upcast_array(p)[outside][0].item()}. "
            "For logits, use binary_cross_entropy_with_logits."
        )


_check_probabilities = Primitive("check_probabilities", _refuse_improbable, no_results)

# `w` is the positive term's weight, less 1.
_logit_loss = Pointwise(
    "binary_cross_entropy_with_logits",
    lambda m, x, t, w: (1 - t) * x + (1 + w * t) * log_one_plus_exp(m, -x),
    {
        "x": lambda m, g, x, t, w: g * (1 - t - (1 + w * t) * m.logistic(-x)),
        "t": lambda g, x, w: -g * (x + w * logsigmoid(x)),
        "w": lambda g, x, t: -g * t * logsigmoid(x),
    },
    copy_on_write=True,
)


@op_in(Cast.FLOAT32)
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, for probabilities."""
    name = "binary_cross_entropy"
    check_reduction(name, reduction, size_average, reduce)
    check_floating(name, input, target)
    _check_same_shape(name, input, target, "target")
    _check_probabilities(input, "input")
    _check_probabilities(target, "target")
    losses = _weighted(name, _log_loss(upcast(input), upcast(target)), weight)
    return reduced(losses, reduction, input.dtype)


@op_in(Cast.FLOAT32)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, with its first term times `pos_weight`."""
    name = "binary_cross_entropy_with_logits"
    check_reduction(name, reduction, size_average, reduce)
    check_floating(name, input)
    check_floating(name, target)
    _check_same_shape(name, input, target, "target")
    if pos_weight is not None:
        _check_weight(name, target, pos_weight)
    extra = 0 if pos_weight is None else upcast(pos_weight) - 1
    losses = _logit_loss(upcast(input), upcast(target), extra)
    return reduced(_weighted(name, losses, weight), reduction, target.dtype)


@op_in(Cast.FLOAT32)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: None = None,
    reduce: None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities as `input`.

    The "batchmean" reduction, a sum over the batch's size, gives the Kullback-Leibler divergence.
    """
    check_reduction("kl_div", reduction, size_average, reduce, batchmean=True)
    check_floating("kl_div", input)
    check_floating("kl_div", target)
    if reduction == "mean":
        _warn('kl_div: "mean" divides by every element; the divergence needs "batchmean".')
    x, t = upcast(input), upcast(target)
    losses = t.exp() * (t - x) if log_target else t * (where(t == 0, 1, t).log() - x)
    if reduction == "batchmean":
        losses = losses.sum() / (len(input) if input.ndim else 1)
    return reduced(losses, reduction, result_dtype(input, target))
