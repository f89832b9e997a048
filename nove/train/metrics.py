"""Metrics as sums, which add up over batches and over processes."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, whole_number
from nove.backend.devices import CPU
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.creation import arange
from nove.ops.join import stack

_TELLING_SIZE = 16
"""Fewer logits than this may well all be from 0 to 1."""
_SCORES = frozenset(
    ["acc", "accuracy", "auc", "auroc", "bleu", "f1", "iou", "miou", "precision", "psnr", "recall"]
)
_COSTS = frozenset(["err", "error", "loss", "neg", "negative"])


def checked_mode(mode: str) -> str:
    """`mode`, if it says which way a metric improves."""
    if mode not in ("min", "max"):
        raise ArgumentError(f'mode must be "min" or "max", not {mode!r}.')
    return mode


def mode_for(name: str | None, mode: str | None, higher_is_better: bool | None = None) -> str:
    """Which way a metric improves: `mode` if given, or as the metric says, or as its name does."""
    if mode is not None:
        return checked_mode(mode)
    if higher_is_better is None:
        words = re.findall("[a-z0-9]+", (name or "").lower())
        higher_is_better = bool(_SCORES.intersection(words)) and not _COSTS.intersection(words)
    return "max" if higher_is_better else "min"


class Metric:
    """The base of metrics. A subclass sets `name`, and defines `sums` and `value`.

    `higher_is_better` tells `best=` and `EarlyStopping` which way it improves.
    """

    name: str
    higher_is_better: bool | None = None
    _of_loss = False
    """Whether `value` is given the loss's total and count. `sums` is then never called."""

    def sums(self, output: Any, target: Any) -> Any:
        """One batch's numbers, as a tensor, an array or a tuple, for the Trainer to add up.

        Tensors may stay on their device: the Trainer reads those of many batches at once.
        """
        raise NotImplementedError(f"{type(self).__name__} must define sums().")

    def value(self, sums: NDArray[np.float64]) -> Any:
        """The metric, from the added sums: a number, or nested lists of numbers."""
        raise NotImplementedError(f"{type(self).__name__} must define value().")

    def _unread_sums(self, output: Any, target: Any) -> Any:
        """What the Trainer calls: `sums`, or the same numbers without a wait for the device."""
        return self.sums(output, target)


class Classification(Metric):
    """What the metrics of class scores and labels share."""

    higher_is_better = True

    def __init__(self, name: str, ignore_index: int | None, probabilities: bool | None) -> None:
        self.name = name
        self._given = (
            None if ignore_index is None else whole_number("ignore_index", ignore_index),
            None if probabilities is None else flag("probabilities", probabilities),
        )
        self._follow_loss(-100, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_given" not in state:  # a pickle of version 1, in which -100 was the default
            ignored = state["_ignore_index"]
            Classification.__init__(self, self.name, None if ignored == -100 else ignored, None)

    def _follow_loss(self, ignore_index: int, probabilities: bool | None) -> None:
        """Take a Trainer's loss's word for whichever of the two options was not given."""
        self._ignore_index = ignore_index if self._given[0] is None else self._given[0]
        self._probabilities = probabilities if self._given[1] is None else self._given[1]
        self._unchecked = self._probabilities is None

    def _threshold(self, column: Tensor) -> float:
        """The score above which a single column predicts class 1."""
        if self._unchecked:
            inside = bool(((column >= 0) & (column <= 1)).all())
            self._unchecked = inside and column.numel() < _TELLING_SIZE
            if inside and not self._unchecked:
                warnings.warn(
                    f"{self.name} reads one score a label as a logit, but these are all from 0 "
                    "to 1. Give the metric probabilities=True or False.",
                    stacklevel=5,
                )
        return 0.5 if self._probabilities else 0.0

    def _paired(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """`(N, C, ...)` scores and `(N, ...)` labels."""
        if not isinstance(output, Tensor) or not isinstance(target, Tensor):
            kinds = f"{type(output).__name__} and {type(target).__name__}"
            raise DTypeError(f"{self.name} needs an output and a target tensor, not {kinds}.")
        scores, labels = output.detach(), target.detach().to(output.device)
        if scores.ndim == 1 or (scores.ndim > 1 and scores.shape[1] == 1):
            column, labels = scores.flatten().double(), labels.flatten()
            scores = stack([column.new_full(column.shape, self._threshold(column)), column], 1)
        if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
            raise ShapeError(
                f"{self.name} takes (N, C, ...) scores with (N, ...) labels, or one logit a label, "
                f"not {tuple(output.shape)} with {tuple(target.shape)}."
            )
        return scores, labels.double()

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """The sums, on the device. `counted` is 1.0 for a label, and 0.0 for an ignored one."""
        raise NotImplementedError

    def _counts(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The sums, which are NaN if a label is no class: to raise here would wait for a GPU."""
        counted = labels != self._ignore_index
        classes = labels.nan_to_num().clamp(0, scores.shape[1] - 1).floor()
        wrong = (counted & (classes != labels)).any()
        return self._count(scores, classes.long(), counted.double()).masked_fill(wrong, np.nan)

    def sums(self, output: Tensor, target: Tensor) -> Any:
        """One batch's counts."""
        scores, labels = self._paired(output, target)
        counts = self._counts(scores, labels).cpu().numpy()
        return self._plain(self._checked(counts, scores.shape[1] - 1).astype(np.int64))

    def _plain(self, counts: NDArray[np.int64]) -> Any:
        return counts

    def _unread_sums(self, output: Any, target: Any) -> Any:
        elsewhere = isinstance(output, Tensor) and output.device != CPU
        if elsewhere and type(self).sums is Classification.sums:
            return self._counts(*self._paired(output, target))
        return self.sums(output, target)

    def _checked(self, sums: Any, last: object = "the last class") -> Any:
        if np.isnan(sums).any():
            raise ArgumentError(f"{self.name} needs whole labels from 0 to {last}.")
        return sums


def _histogram(bins: Tensor, weights: Tensor, size: int) -> Tensor:
    """`bincount` reads the largest value, to know its result's length. This does not."""
    return weights.new_zeros(size).index_add_(0, bins.flatten(), weights.flatten())


class Accuracy(Classification):
    """The share of labels that have the highest score, or one of the `top_k` highest.

    Scores are `(N, C, ...)` and labels `(N, ...)`, as for `cross_entropy`. A single column is the
    logit of class 1, or with `probabilities` its probability. In a Trainer, that and `ignore_index`
    follow the loss unless they are given. The name is "accuracy", or such as "top5_accuracy".
    """

    def __init__(
        self, top_k: int = 1, *, ignore_index: int | None = None, probabilities: bool | None = None
    ) -> None:
        self._top_k = whole_number("top_k", top_k, least=1)
        super().__init__(
            "accuracy" if top_k == 1 else f"top{top_k}_accuracy", ignore_index, probabilities
        )

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """The hits, and the labels. As in `argmax`, the lower class wins a tie. NaN never hits."""
        own = scores.gather(1, labels[:, None])
        if self._top_k == 1:
            hits = (scores.argmax(1) == labels) & ~own[:, 0].isnan()
        else:
            classes = arange(scores.shape[1], device=scores.device).view(-1, *[1] * (own.ndim - 2))
            behind = (scores < own) | ((scores == own) & (classes >= labels[:, None]))
            hits = scores.shape[1] - behind.sum(1) < self._top_k
        return stack([(hits * counted).sum(), counted.sum()])

    def _plain(self, counts: NDArray[np.int64]) -> tuple[int, ...]:
        return tuple(counts.tolist())

    def value(self, sums: NDArray[np.float64]) -> float:
        """Hits over labels."""
        hits, labels = self._checked(sums)
        return float(hits / labels) if labels else float("nan")


class F1(Classification):
    """The F1 score, "f1", of inputs as for `Accuracy`.

    `average` is "macro", over the classes that occur or are predicted; "weighted", by how often
    each occurs; or "binary", for class 1 alone.
    """

    def __init__(
        self,
        average: str = "macro",
        *,
        ignore_index: int | None = None,
        probabilities: bool | None = None,
    ) -> None:
        if average not in ("macro", "weighted", "binary"):
            raise ArgumentError(f'average is "macro", "weighted" or "binary", not {average!r}.')
        super().__init__("f1", ignore_index, probabilities)
        self._average = average

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """For each class: its hits, its labels and its predictions."""
        classes, predicted = scores.shape[1], scores.argmax(1)
        if self._average == "binary" and classes != 2:
            raise ArgumentError(f'F1("binary") needs two classes, not {classes}.')
        rows = (labels, counted * (labels == predicted)), (labels, counted), (predicted, counted)
        return stack([_histogram(bins, weights, classes) for bins, weights in rows])

    def value(self, sums: NDArray[np.float64]) -> float:
        """The classes' `2 hits / (labels + predictions)`, averaged."""
        hits, labels, predictions = self._checked(sums)
        scores = 2 * hits / np.maximum(labels + predictions, 1)
        if self._average == "binary":
            return float(scores[1])
        weights = labels if self._average == "weighted" else labels + predictions > 0
        return float(np.average(scores, weights=weights)) if labels.any() else float("nan")


class ConfusionMatrix(Classification):
    """Counts, "confusion", with a row for each true class and a column for each predicted one."""

    def __init__(
        self, *, ignore_index: int | None = None, probabilities: bool | None = None
    ) -> None:
        super().__init__("confusion", ignore_index, probabilities)

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        classes = scores.shape[1]
        cells = _histogram(labels * classes + scores.argmax(1), counted, classes**2)
        return cells.view(classes, classes)

    def value(self, sums: NDArray[np.float64]) -> list[list[int]]:
        """The matrix, as lists."""
        return self._checked(sums).astype(np.int64).tolist()
