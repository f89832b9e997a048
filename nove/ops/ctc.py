"""The loss of connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NoReturn, TypeAlias

from nove.autograd.autocast import Cast
from nove.autograd.primitive import Primitive, Spec
from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ArgumentError, AutogradError, ShapeError
from nove.kernels import ctc as kernels
from nove.ops.arguments import check_floating, check_indices
from nove.ops.conversion import upcast
from nove.ops.creation import arange, as_tensor
from nove.ops.loss import checked_reduction, reduced
from nove.ops.op import op_in

Lengths: TypeAlias = Tensor | Sequence[int] | int


def _no_second_derivative(g: Tensor) -> NoReturn:
    raise AutogradError("ctc_loss has no second derivative.")


def _gradient(
    g: Tensor,
    logs: Tensor,
    states: Tensor,
    frames: Tensor,
    last: Tensor,
    y: Tensor,
    arrivals: Tensor,
    zero_infinity: bool,
) -> Tensor:
    return _ctc_backward(g, logs, states, frames, last, y, arrivals, zero_infinity)


def _results(logs: Any, states: Any, *others: Any) -> list[Spec]:
    return [
        Spec(states.shape[:1], logs.dtype),
        Spec((logs.shape[0] + 1, *states.shape), logs.dtype),
    ]


_ctc_backward = Primitive(
    "ctc_backward", kernels.ctc_backward, lambda grad, logs, *others: logs, _no_second_derivative
)
_ctc = Primitive(
    "ctc",
    lambda logs, states, frames, last, zero_infinity: kernels.ctc(logs, states, frames, last),
    _results,
    {"logs": _gradient},
    outputs=("y", "arrivals"),
)


def _lengths(what: str, lengths: Lengths, logs: Tensor, most: int) -> Tensor:
    """A checked int64 vector, beside `logs`."""
    found = as_tensor(lengths if isinstance(lengths, Tensor | int) else [*map(int, lengths)])
    if found.numel() != logs.shape[1]:
        raise ShapeError(f"ctc_loss needs {logs.shape[1]} of {what}s, not {found.numel()}.")
    check_indices("ctc_loss", what, found, most + 1)
    return found.reshape(-1).long().to(logs.device).clamp(0, most)


def _padded(targets: Tensor, lengths: Tensor) -> Tensor:
    """Targets that are laid end to end, as rows."""
    counts = lengths.tolist()
    if sum(counts) != len(targets):
        raise ShapeError(
            f"ctc_loss: the target lengths add up to {sum(counts)}, but there are "
            f"{len(targets)} labels."
        )
    places = (lengths.cumsum(0) - lengths)[:, None] + arange(max(counts), device=lengths.device)
    return targets[places.clamp_max(len(targets) - 1)]


@op_in(Cast.FLOAT32)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that `(T, N, C)` frames from `log_softmax` spell the targets.

    `targets` is `(N, S)` with any padding, or all the labels end to end. N may be left out. "mean"
    first divides each loss by its target's length. A target that is too long for its frames has an
    infinite loss, or with `zero_infinity` none.
    """
    reduction = checked_reduction("ctc_loss", reduction)
    check_floating("ctc_loss", log_probs)
    logs = upcast(log_probs[:, None] if log_probs.ndim == 2 else log_probs)
    if logs.ndim != 3 or not logs.numel() or targets.shape[:-1] not in ((), logs.shape[1:2]):
        raise ShapeError(
            "ctc_loss needs log_probs of shape (T, N, C), with time first, and targets of shape "
            f"(N, S) or (labels,), not {shape_of(log_probs)} and {shape_of(targets)}."
        )
    steps, batch, classes = logs.shape
    if not 0 <= blank < classes:
        raise ArgumentError(f"ctc_loss: blank must be from 0 to {classes - 1}, not {blank}.")
    frames = _lengths("input length", input_lengths, logs, steps)
    lengths = _lengths("target length", target_lengths, logs, targets.size(-1))
    labels = targets.long().to(logs.device)
    labels = labels if labels.ndim == 2 else _padded(labels, lengths)
    longest = labels.shape[1]
    labels = labels.masked_fill(arange(longest, device=logs.device) >= lengths[:, None], blank)
    check_indices("ctc_loss", "label", labels, classes)
    states = labels.new_full((batch, 2 * longest + 1), blank)
    states[:, 1::2] = labels
    losses = _ctc(logs, states, frames, 2 * lengths, bool(zero_infinity))[0]
    losses = losses.masked_fill(losses == inf, 0) if zero_infinity else losses
    losses = losses / lengths.clamp_min(1) if reduction == "mean" else losses
    return reduced(losses.reshape(log_probs.shape[1:-1]), reduction, log_probs.dtype)
