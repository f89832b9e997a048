"""Losses that are 0 once one score or distance beats another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, ShapeError
from nove.ops.arguments import check_floating, check_indices
from nove.ops.conversion import upcast
from nove.ops.creation import arange
from nove.ops.distance import pairwise_distance
from nove.ops.loss import as_floats, checked_reduction, reduced
from nove.ops.op import op_in
from nove.ops.selection import where


def _misfit(name: str, needs: str, *tensors: Tensor) -> ShapeError:
    return ShapeError(f"{name} needs {needs}, not {', '.join(str(shape_of(x)) for x in tensors)}.")


def _check_ranks(name: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise _misfit(name, "tensors with one number of dimensions", *tensors)


@op_in(Cast.FLOAT32)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for targets of 1 and -1."""
    reduction = checked_reduction("margin_ranking_loss", reduction, size_average, reduce)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    dtype, (a, b, t) = as_floats(input1, input2, target)
    return reduced((margin - t * (a - b)).clamp_min(0), reduction, dtype)


@op_in(Cast.FLOAT32)
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = checked_reduction("hinge_embedding_loss", reduction, size_average, reduce)
    dtype, (x,) = as_floats(input)
    losses = where(target != -1, x, 0) + where(target != 1, (margin - x).clamp_min(0), 0)
    return reduced(losses, reduction, dtype)


@op_in(Cast.FLOAT32)
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For pairs of rows: `1 - cos` where the target is 1, and `max(0, cos - margin)` for -1."""
    name = "cosine_embedding_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise _misfit(name, "(N, D), (N, D) and (N,), or all without N", input1, input2, target)
    dtype, (a, b) = as_floats(input1, input2)
    cos = (a * b).sum(-1) * (((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)).rsqrt()
    losses = where(target == 1, 1 - cos, where(target == -1, (cos - margin).clamp_min(0), 0))
    return reduced(losses, reduction, dtype)


@op_in(Cast.FLOAT32)
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, by default Euclidean.

    With `swap`, the negative's distance is that from the nearer of the other two.
    """
    reduction = checked_reduction("A triplet loss", reduction)
    if not margin > 0:
        raise ArgumentError(f"A triplet loss needs a positive margin, not {margin}.")
    _check_ranks("A triplet loss", anchor, positive, negative)
    if (distance := distance_function) is None:
        return triplet_margin_loss(
            anchor, positive, negative, margin, swap=swap, reduction=reduction
        )
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    losses = (margin + near - far).clamp_min(0)
    return reduced(losses, reduction, losses.dtype)


@op_in(Cast.FLOAT32)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with the p-norm."""
    reduction = checked_reduction("triplet_margin_loss", reduction, size_average, reduce)
    dtype, triplet = as_floats(anchor, positive, negative)
    distance = partial(pairwise_distance, p=p, eps=eps)
    return triplet_margin_with_distance_loss(
        *triplet, distance_function=distance, margin=margin, swap=swap, reduction=reduction
    ).to(dtype)


def _scores(name: str, input: Tensor) -> Tensor:
    """`(N, C)`, in float32 or wider."""
    check_floating(name, input)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise _misfit(name, "scores of shape (N, C) or (C,)", input)
    return upcast(input if input.ndim == 2 else input.reshape(1, -1))


@op_in(Cast.FLOAT32)
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - input[label] + input[other]) ** p`, summed over the others, over C."""
    name = "multi_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    if p not in (1, 2):
        raise ArgumentError(f"{name}: p must be 1 or 2, not {p}.")
    x = _scores(name, input)
    rows, classes = x.shape
    if target.ndim > 1 or target.numel() != rows:
        raise _misfit(name, "a label for each row", input, target)
    if weight is not None and weight.shape != (classes,):
        raise _misfit(name, "a weight for each class", input, weight)
    check_indices(name, "label", target, classes)
    labels = target.reshape(rows, 1)
    gaps = (margin - x.gather(1, labels) + x).relu()
    gaps = gaps.masked_fill(labels == arange(classes, device=x.device), 0)
    losses = (gaps if p == 1 else gaps * gaps).mean(1)
    losses = losses if weight is None else losses * weight[labels[:, 0]]
    return reduced(losses.reshape(target.shape), reduction, input.dtype)


@op_in(Cast.FLOAT32)
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`multi_margin_loss` summed over several labels, which each row lists up to its first -1."""
    name = "multilabel_margin_loss"
    reduction = checked_reduction(name, reduction, size_average, reduce)
    x = _scores(name, input)
    if target.ndim > 2 or (target.shape != input.shape and 2 in (target.ndim, input.ndim)):
        raise _misfit(name, "a target of the input's shape", input, target)
    check_indices(name, "label", target, x.shape[1], -1)
    labels = target.reshape(x.shape)
    listed = ((labels < 0).cumsum(1) == 0).to(x.dtype)
    labels = labels.clamp_min(0)
    others = x.new_zeros(x.shape).scatter_add_(1, labels, listed) == 0
    gaps = (1 - x.gather(1, labels)[:, :, None] + x[:, None]).relu()
    losses = (gaps * listed[:, :, None] * others[:, None]).sum(1).mean(1)
    return reduced(losses.reshape(input.shape[:-1]), reduction, input.dtype)
