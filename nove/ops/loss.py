"""Losses that compare an input with a target element by element.

`reduction` is "mean", "sum" or "none". `size_average` and `reduce` are its older spelling.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, no_results
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend import dtypes
from nove.backend.arguments import flag
from nove.backend.dtypes import Array, upcast_array
from nove.errors import ArgumentError, ShapeError
from nove.kernels.formulas import Elementwise, Formula
from nove.ops.activation import log_one_plus_exp, logsigmoid
from nove.ops.arguments import check_floating, common_type, operands, warn
from nove.ops.conversion import upcast
from nove.ops.op import op_in
from nove.ops.pointwise import Pointwise
from nove.ops.selection import where


def checked_reduction(
    name: str,
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    batchmean: bool = False,
) -> str:
    """The reduction that these arguments ask for."""
    if size_average is not None or reduce is not None:
        averages = size_average is None or flag("size_average", size_average)
        reduces = reduce is None or flag("reduce", reduce)
        reduction = "none" if not reduces else "mean" if averages else "sum"
        warn(f'{name}: size_average and reduce are deprecated; use reduction="{reduction}".')
    if reduction not in ("mean", "sum", "none") and not (batchmean and reduction == "batchmean"):
        others = '"batchmean", ' if batchmean else ""
        raise ArgumentError(
            f'{name}: reduction must be {others}"mean", "sum" or "none", not {reduction!r}.'
        )
    return reduction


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


def as_floats(*tensors: Tensor) -> tuple[dtypes.dtype, list[Tensor]]:
    """The dtype of a loss of these tensors, floats or not, and each in float32 or wider."""
    common = common_type(*tensors)
    dtype = dtypes.BY_NUMPY[common] if dtypes.is_floating(common) else dtypes.get_default_dtype()
    return dtype, [upcast(x if x.is_floating_point() else x.to(dtype)) for x in tensors]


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
        warn(
            f"{name}: the input has shape {shape_of(input)}, but the target has shape "
            f"{shape_of(target)}. They are broadcast, which is seldom what is meant."
        )
    check_floating(name, target if dtypes.is_floating(dtype_of(target)) else input)
    return operands(upcast(input), upcast(target))


def _check_weight(name: str, losses: Tensor, weight: Tensor, what: str = "weight") -> None:
    sizes = zip(reversed(weight.shape), reversed(losses.shape), strict=False)
    if weight.ndim > losses.ndim or any(m not in (1, n) for m, n in sizes):
        _check_same_shape(name, losses, weight, what)


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    _check_weight(name, losses, weight)
    return losses * weight


@op_in(Cast.FLOAT32)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared difference. Shapes that differ are broadcast, with a warning."""
    reduction = checked_reduction("mse_loss", reduction, size_average, reduce)
    losses = _weighted("mse_loss", _squared(*_pair("mse_loss", input, target, weight), 0), weight)
    return reduced(losses, reduction, result_dtype(input, target), weight)


@op_in(Cast.FLOAT32)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute difference. Shapes that differ are broadcast, with a warning."""
    reduction = checked_reduction("l1_loss", reduction, size_average, reduce)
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
    reduction = checked_reduction("huber_loss", reduction)
    if not delta > 0:
        raise ArgumentError(f"huber_loss: delta must be positive, not {delta}.")
    losses = _huber(*operands(*_pair("huber_loss", input, target, weight), delta))
    return reduced(_weighted("huber_loss", losses, weight), reduction, result_dtype(input, target))


@op_in(Cast.FLOAT32)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a `delta` of `beta`, divided by `beta`. At 0 it is `l1_loss`."""
    reduction = checked_reduction("smooth_l1_loss", reduction, size_average, reduce)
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
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-target * log(input) - (1 - target) * log(1 - input)`, for probabilities."""
    name = "binary_cross_entropy"
    reduction = checked_reduction(name, reduction, size_average, reduce)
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
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, with its first term times `pos_weight`."""
    name = "binary_cross_entropy_with_logits"
    reduction = checked_reduction(name, reduction, size_average, reduce)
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
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities as `input`.

    The "batchmean" reduction, a sum over the batch's size, gives the Kullback-Leibler divergence.
    """
    reduction = checked_reduction("kl_div", reduction, size_average, reduce, batchmean=True)
    check_floating("kl_div", input)
    check_floating("kl_div", target)
    if reduction == "mean":
        warn('kl_div: "mean" divides by every element; the divergence needs "batchmean".')
    x, t = upcast(input), upcast(target)
    losses = t.exp() * (t - x) if log_target else t * (where(t == 0, 1, t).log() - x)
    if reduction == "batchmean":
        losses = losses.sum() / (len(input) if input.ndim else 1)
    return reduced(losses, reduction, result_dtype(input, target))


@op_in(Cast.FLOAT32)
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    reduction = checked_reduction("soft_margin_loss", reduction, size_average, reduce)
    check_floating("soft_margin_loss", input)
    _check_weight("soft_margin_loss", input, target, "target")
    return reduced(-logsigmoid(upcast(input) * target), reduction, input.dtype)


@op_in(Cast.FLOAT32)
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The mean over the last dimension of `binary_cross_entropy_with_logits`."""
    reduction = checked_reduction("multilabel_soft_margin_loss", reduction, size_average, reduce)
    check_floating("multilabel_soft_margin_loss", input)
    dtype, (x, t) = as_floats(input, target)
    losses = _logit_loss(x, t, 0)
    return reduced((losses if weight is None else losses * weight).mean(-1), reduction, dtype)


@op_in(Cast.FLOAT32)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, where `input` is `log(rate)`, or without `log_input` the rate.

    With `full`, Stirling's estimate of `log(target!)` is added.
    """
    reduction = checked_reduction("poisson_nll_loss", reduction, size_average, reduce)
    dtype, (x, t) = as_floats(input, target)
    losses = x.exp() - t * x if log_input else x - t * (x + eps).log()
    if full:
        n = t.clamp_min(1)
        losses = losses + where(t > 1, n * n.log() - n + 0.5 * (2 * math.pi * n).log(), 0)
    return reduced(losses, reduction, dtype)


def _refuse_negative(var: Array) -> None:
    if (upcast_array(var) < 0).any():
        raise ArgumentError("gaussian_nll_loss: var must not be negative.")


_check_variance = Primitive("check_variance", _refuse_negative, no_results)
_floored = Pointwise(
    "floored", lambda m, x, least: m.maximum(x, least), {"x": lambda g: g}, options=1
)


@op_in(Cast.FLOAT32)
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, and with `full` the constant term too.

    `var` counts as at least `eps`. It may lack the input's last dimension, or have one of size 1.
    """
    reduction = checked_reduction("gaussian_nll_loss", reduction)
    var = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    _check_variance(var)
    if var.shape != input.shape:
        var = var[..., None] if var.shape == input.shape[:-1] else var
        odd = [m for m, n in zip(var.shape, input.shape, strict=False) if m != n]
        if var.ndim != input.ndim or odd not in ([], [1]):
            _check_same_shape("gaussian_nll_loss", input, var, "var")
    dtype, (x, t, v) = as_floats(input, target, var)
    v = _floored(v, float(eps))
    losses = 0.5 * (v.log() + (x - t).square() / v)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction, dtype)
