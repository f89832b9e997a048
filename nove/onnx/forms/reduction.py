"""Reductions, scans, orders and the losses over labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nove.backend.dtypes import INT64
from nove.onnx.forms.layout import permute
from nove.onnx.graph import Graph, Value


def _fold(kind: str) -> Callable[..., Any]:
    return lambda g, x, axes, keepdim: g.reduce(kind, x.wide(), axes, keepdim)


def _locate(kind: str) -> Callable[..., Any]:
    def form(g: Graph, x: Value, axes: Sequence[int], keepdim: bool) -> Any:
        if len(axes) == 1:
            return g.op(kind, x.wide(), axis=axes[0], keepdims=int(keepdim), dtype=INT64)
        return g.reshape(g.op(kind, g.op("Reshape", x.wide(), [-1]), dtype=INT64), g.shape)

    return form


def _argsort(g: Graph, x: Value, axis: int, descending: bool, count: Any) -> Any:
    if not x.ndim or count == 0:
        return g.expand(g.tensor(0, INT64), g.shape)
    order = g.op("TopK", x.wide(), [count], axis=axis, largest=int(descending), outputs=2)[1]
    return Value(g, order.name, INT64)


def _cumsum(g: Graph, x: Value, axis: int, backwards: bool) -> Any:
    return g.op("CumSum", x.wide(), g.tensor(axis, INT64), reverse=int(backwards)) if x.ndim else x


def _cumprod(g: Graph, x: Value, axis: int) -> Any:
    if not x.ndim:
        return x
    order = [*range(x.ndim)]
    order[0], order[axis] = axis, 0
    steps = permute(g, x.wide(), order)
    ones = g.expand(g.tensor(1, steps.dtype), steps.shape[1:])
    return permute(g, g.scan(lambda total, each: [total * each] * 2, [ones], steps)[1], order)


def _squared_gaps(
    g: Graph, x: Any, centre: Any, axes: Sequence[int], keepdim: bool, divisor: Any, root: bool
) -> Any:
    gaps = x - centre if isinstance(centre, Value) else x
    total = g.reduce("Sum", gaps * gaps, axes, keepdim)
    total = total if divisor == 1 else total / divisor
    return g.op("Sqrt", total) if root else total


def _logsumexp(g: Graph, x: Any, axes: Sequence[int], keepdim: bool) -> Any:
    peak = g.reduce("Max", x, axes)
    peak = g.where(g.op("IsInf", peak), 0, peak)
    total = g.op("Log", g.reduce("Sum", g.op("Exp", x - peak), axes)) + peak
    return total if keepdim or not axes else g.op("Squeeze", total, axes=[*axes])


def _moments(g: Graph, x: Value) -> Any:
    axes = [0, *range(2, x.ndim)]
    gaps = x.wide() - g.reduce("Mean", x.wide(), axes)
    return [g.reduce("Mean", each, axes, False) for each in (x.wide(), gaps * gaps)]


def _labels(g: Graph, target: Value, ignore_index: int, allowed: Any) -> Any:
    labels = g.op("Reshape", target.to(INT64), [-1])
    return g.where(labels == ignore_index, -1, labels)


def _nll_loss(g: Graph, logs: Any, labels: Any, reduction: str, smoothing: float = 0.0) -> Any:
    ids = g.reshape(g.op("Max", labels, 0), (logs.shape[0], 1, *logs.shape[2:]))
    picked = g.op("GatherElements", logs, ids, axis=1)
    if smoothing:
        picked = picked * (1 - smoothing) + g.reduce("Mean", logs, [1]) * smoothing
    losses = g.where(labels < 0, 0, -g.reshape(picked, labels.shape))
    if reduction == "none":
        return losses
    total, count = (g.reduce("Sum", x.to(logs.dtype), [0], False) for x in (losses, labels >= 0))
    return total / count if reduction == "mean" else total


def _cross_entropy(g: Graph, logits: Value, labels: Value, reduction: str) -> Any:
    logs = g.op("LogSoftmax", logits.wide(), axis=1).shaped(logits.shape)
    return [_nll_loss(g, logs, labels, reduction), None]


FORMS: dict[str, Callable[..., Any]] = {
    "all": _fold("Min"),
    "any": lambda g, x, axes, keepdim: g.reduce("Max", x.wide(), axes, keepdim) > 0,
    "argmax": _locate("ArgMax"),
    "argmin": _locate("ArgMin"),
    "argsort": _argsort,
    "batch_moments": _moments,
    "cross_entropy": _cross_entropy,
    "cumprod": _cumprod,
    "cumsum": _cumsum,
    "labels": _labels,
    "log_softmax": lambda g, x, axis: g.op("LogSoftmax", x.wide(), axis=axis),
    "logsumexp": _logsumexp,
    "max": _fold("Max"),
    "mean": _fold("Mean"),
    "min": _fold("Min"),
    "nll_loss": _nll_loss,
    "prod": _fold("Prod"),
    "softmax": lambda g, x, axis: g.op("Softmax", x.wide(), axis=axis),
    "sum": _fold("Sum"),
    "sum_of_squared_gaps": _squared_gaps,
}
