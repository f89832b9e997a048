"""Losses over classes. The input is `(C,)`, `(N, C)` or `(N, C, ...)`, and labels lack its C."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nove.autograd.autocast import Cast, call_with_casts, is_autocast_enabled
from nove.autograd.checkpoint import checkpoint
from nove.autograd.fused import fused
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend.devices import IndexRange
from nove.backend.dtypes import INT64, Array, compute_type, is_floating
from nove.errors import ArgumentError, ShapeError
from nove.kernels import softmax as kernels
from nove.kernels.labels import (
    label_loss,
    label_loss_backward,
    marked,
    reduced_loss,
    reduced_loss_backward,
)
from nove.ops.arguments import check_floating, check_indices, check_integers
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.join import cat
from nove.ops.linalg import linear
from nove.ops.loss import checked_reduction, reduced, result_dtype
from nove.ops.op import op, op_in

_MOST_LOGITS = 1 << 25  # in one chunk: 128 MiB of float32
_FEWEST_ROWS = 256  # so that reading the head's weight does not bound a chunk's product


def _rows(x: Tensor) -> Tensor:
    """`(M, C)`, with one row for each label."""
    if x.ndim == 2:
        return x
    return x[None] if x.ndim == 1 else x.movedim(1, -1).flatten(0, -2)


def _is_planar(x: Tensor) -> bool:
    """Whether each class has a plane of its own in memory, so that `_rows` would have to copy."""
    return x.ndim > 2 and x.is_contiguous() and math.prod(shape_of(x)[2:]) > 1


def _label_shape(name: str, x: Tensor, weight: Tensor | None) -> tuple[int, ...]:
    check_floating(name, x)
    shape = shape_of(x)
    if not shape:
        raise ShapeError(f"{name} needs an input of shape (C,), (N, C) or (N, C, ...), not ().")
    classes = shape[1:2] or shape
    if weight is not None and shape_of(weight) != classes:
        raise ShapeError(
            f"{name}: an input of shape {shape} needs a weight of shape {classes}, "
            f"not {shape_of(weight)}."
        )
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


_mark_labels = Primitive(
    "labels", marked, lambda x, *options: Spec((math.prod(x.shape),), INT64), launch_only=True
)


def _labels(
    name: str, x: Tensor, target: Tensor, shape: tuple[int, ...], ignore_index: int
) -> Tensor:
    """The checked labels as a new int64 vector with -1 for the ignored."""
    given, sizes = shape_of(target), shape_of(x)
    if given != shape:
        raise ShapeError(
            f"{name}: an input of shape {sizes} needs labels of shape {shape}, not {given}."
        )
    check_integers(name, "label", target)
    allowed = IndexRange(f"{name}: label", 0, (sizes[1:2] or sizes)[0])
    return _mark_labels(target, ignore_index, allowed)


def _label_weights(rows: Tensor, labels: Tensor, weight: Tensor | None) -> Tensor:
    """How much each row counts: its class's weight, or 1, and 0 if it is ignored."""
    if weight is None:
        return (labels >= 0).to(rows.dtype)
    return upcast(weight)[labels].masked_fill(labels < 0, 0)


def _picked(rows: Tensor, labels: Tensor) -> Tensor:
    """The entry of each row of `(M, C)` that its label names, or 0 for a label of -1."""
    return rows.gather(1, labels.clamp_min(0)[:, None])[:, 0].masked_fill(labels < 0, 0)


@np.errstate(all="ignore")
def _losses(logits: Array, labels: Array, reduction: str) -> tuple[Array, Array]:
    losses, log_sum = kernels.cross_entropy(logits, labels)
    return reduced_loss(losses, labels, reduction), log_sum


@np.errstate(all="ignore")
def _logit_gradient(
    grad: Array, logits: Array, labels: Array, reduction: str, log_sum: Array
) -> list[Array]:
    each = reduced_loss_backward(grad, labels, reduction)
    return [kernels.cross_entropy_backward(logits, each, labels, log_sum)]


def _composed(logits: Tensor, labels: Tensor, reduction: str) -> Tensor:
    losses = -_picked(upcast(logits).log_softmax(1), labels)
    return reduced(losses, reduction, losses.dtype, labels >= 0)


_cross_entropy = fused(
    "cross_entropy",
    _losses,
    lambda logits, labels, reduction: [
        Spec(labels.shape if reduction == "none" else (), compute_type(logits.dtype)),
        Spec(labels.shape, compute_type(logits.dtype)),
    ],
    _logit_gradient,
    _composed,
    inputs=1,
    outputs=("y", "log_sum"),
    saves=("log_sum",),
    launch_only=True,
)


def _label_losses(rows: Tensor, labels: Tensor, reduction: str) -> Tensor:
    """In float32 or wider. A label of -1 has a loss of 0, and does not count in the mean."""
    if 0 in shape_of(rows):
        return _composed(rows, labels, reduction)
    return _cross_entropy(rows, labels, reduction)[0]


def _nll_gradient(
    g: Tensor, logs_shape: tuple[int, ...], labels: Tensor, reduction: str, smoothing: float
) -> Tensor:
    return _nll_backward(g, labels, logs_shape, reduction, smoothing)


def _nll_again(g: Tensor, labels: Tensor, reduction: str, smoothing: float) -> Tensor:
    losses = _nll(g, labels, "none" if reduction == "none" else "sum", smoothing)
    return losses / (labels >= 0).sum().clamp_min(1) if reduction == "mean" else losses


# The loss of float32 or float64 log-probabilities is linear, so each is the other's gradient.
_nll = Primitive(
    "nll_loss",
    label_loss,
    lambda rows, labels, reduction, _: Spec(
        labels.shape if reduction == "none" else (), rows.dtype
    ),
    {"logs": _nll_gradient},
    launch_only=True,
)
_nll_backward = Primitive(
    "nll_loss_backward",
    label_loss_backward,
    lambda grad, labels, shape, *options: Spec(shape, grad.dtype),
    {"grad": _nll_again},
    launch_only=True,
)


def _unweighted(
    logs: Tensor, labels: Tensor, reduction: str, smoothing: float, input: Tensor, target: Tensor
) -> Tensor:
    """The loss from `(N, C, ...)` log-probabilities, with the input's dtype."""
    loss = _nll(logs, labels, reduction, smoothing)
    loss = loss.reshape(shape_of(target)) if reduction == "none" else loss
    return loss if dtype_of(loss) == dtype_of(input) else loss.to(input.dtype)


@op_in(Cast.FLOAT32)
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus each label's log-probability, times its class's weight. The mean is weighted too."""
    reduction = checked_reduction("nll_loss", reduction, size_average, reduce)
    shape = _label_shape("nll_loss", input, weight)
    labels = _labels("nll_loss", input, target, shape, ignore_index)
    if weight is None and 0 not in shape_of(input):
        logs = upcast(input if _is_planar(input) else _rows(input))
        return _unweighted(logs, labels, reduction, 0.0, input, target)
    rows = upcast(_rows(input))
    weights = _label_weights(rows, labels, weight)
    losses = -_picked(rows, labels) * weights
    return reduced(losses.reshape(shape), reduction, input.dtype, weights)


def _spread_loss(rows: Tensor, shares: Tensor | float, weight: Tensor | None) -> Tensor:
    """Each row's cross-entropy with a distribution over the classes."""
    terms = rows.log_softmax(1) * shares
    return -(terms if weight is None else terms * weight).sum(1)


@op
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits with labels, or with probabilities of the input's shape.

    `weight` has a value for each class. Labels equal to `ignore_index` count for nothing, and any
    other outside [0, C) raises. `label_smoothing` mixes the uniform distribution into the target.
    """
    reduction = checked_reduction("cross_entropy", reduction, size_average, reduce)
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(
            f"cross_entropy: label_smoothing must be between 0 and 1, not {label_smoothing}."
        )
    shape = _label_shape("cross_entropy", input, weight)
    if weight is not None or label_smoothing or _is_planar(input) or _are_shares(target, input):
        arguments = input, target, weight, shape, ignore_index, reduction, label_smoothing
        return call_with_casts(Cast.FLOAT32, _any_cross_entropy, *arguments)
    # The kernels read half precision, so autocast need not make a float32 copy of the logits.
    labels = _labels("cross_entropy", input, target, shape, ignore_index)
    loss = _label_losses(_rows(input), labels, reduction)
    loss = loss.reshape(shape) if reduction == "none" and len(shape) != 1 else loss
    is_wide = dtype_of(loss) == dtype_of(input) or is_autocast_enabled(input.device.type)
    return loss if is_wide else loss.to(input.dtype)


def _are_shares(target: Tensor, input: Tensor) -> bool:
    return shape_of(target) == shape_of(input) and is_floating(dtype_of(target))


def _any_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    shape: tuple[int, ...],
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    sizes = shape_of(input)
    uniform = label_smoothing / max((sizes[1:2] or sizes)[0], 1)
    if _are_shares(target, input):
        if ignore_index >= 0:
            raise ArgumentError("cross_entropy: ignore_index needs labels, not probabilities.")
        shares = upcast(_rows(target)) * (1 - label_smoothing) + uniform
        losses = _spread_loss(upcast(_rows(input)), shares, weight)
        return reduced(losses.reshape(shape), reduction, result_dtype(input, target))
    labels, planar = _labels("cross_entropy", input, target, shape, ignore_index), _is_planar(input)
    if weight is None and (label_smoothing or planar) and 0 not in sizes:
        logs = upcast(input if planar else _rows(input)).log_softmax(1)
        return _unweighted(logs, labels, reduction, float(label_smoothing), input, target)
    rows = upcast(_rows(input))
    weights = _label_weights(rows, labels, weight)
    losses = _label_losses(rows, labels, "none") * weights
    if label_smoothing:
        smooth = _spread_loss(rows, uniform, weight).masked_fill(labels < 0, 0)
        losses = (1 - label_smoothing) * losses + smooth
    return reduced(losses.reshape(shape), reduction, input.dtype, weights)


@op
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
) -> Tensor:
    """`cross_entropy` of `linear(input, linear_weight, linear_bias)`, for a `(C, ..., in)` weight.

    With labels, it holds the logits of only some rows at a time, so `options` changes nothing.
    """
    name, classes = "linear_cross_entropy", shape_of(linear_weight)[:-1]
    if not classes or input.ndim not in ((1, 2) if len(classes) == 1 else (2,)):
        raise ShapeError(
            f"{name} needs an input (N, in) and a weight (C, ..., in), "
            f"not {shape_of(input)} and {shape_of(linear_weight)}."
        )
    if linear_bias is not None and linear_bias.shape != classes:
        raise ShapeError(f"{name} needs a bias of shape {classes}, not {shape_of(linear_bias)}.")
    bias = None if linear_bias is None else linear_bias.flatten()

    def head(x: Tensor) -> Tensor:
        return linear(x, linear_weight.flatten(0, -2), bias).unflatten(-1, classes)

    probabilities = shape_of(target) == shape_of(input)[:-1] + classes
    if ignore_index is not None and probabilities:
        raise ArgumentError(f"{name}: ignore_index needs labels, not probabilities.")
    options = weight, -100 if ignore_index is None else ignore_index, reduction, label_smoothing
    if probabilities or input.ndim == 1:
        return _of_chunk(head, input, target, *options)
    return chunked_cross_entropy(head, math.prod(classes), input, target, *options)


def _of_chunk(
    head: Callable[[Tensor], Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    return cross_entropy(
        head(input), target, weight, None, ignore_index, None, reduction, smoothing
    )


def chunked_cross_entropy(
    head: Callable[[Tensor], Tensor],
    width: int,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy` of `head(input)`, which has `width` logits a row, a chunk of rows at a time.

    The backward pass computes each chunk's logits again, but for the last.
    """
    size = max(_FEWEST_ROWS, _MOST_LOGITS // max(width, 1))
    if len(input) <= size or shape_of(target)[:1] != shape_of(input)[:1]:  # which is refused there
        return _of_chunk(head, input, target, weight, ignore_index, reduction, smoothing)
    reduction = checked_reduction("cross_entropy", reduction, None, None)
    options = weight, ignore_index, "none", smoothing
    *first, last = zip(input.split(size), target.split(size), strict=True)
    chunks = [checkpoint(_of_chunk, head, *chunk, *options) for chunk in first]
    losses = cat([*chunks, _of_chunk(head, last[0], last[1], *options)])
    labels = target.long().masked_fill(target == ignore_index, -1)
    rows = upcast(losses)
    return reduced(rows, reduction, losses.dtype, _label_weights(rows, labels, weight))


@op
def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Labels as int64 rows with a single 1. By default there are as many classes as are needed."""
    if num_classes == -1:
        if 0 in shape_of(input):
            raise ArgumentError("one_hot needs num_classes when there are no labels.")
        num_classes = max(int(input.max()), 0) + 1
    check_indices("one_hot", "label", input, num_classes)
    return (input.long()[..., None] == arange(num_classes, device=input.device)).long()
