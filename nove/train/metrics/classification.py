"""Metrics of predicted classes: accuracy, precision, recall, F1 and the confusion matrix."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, whole_number
from nove.backend.devices import CPU
from nove.errors import ArgumentError, ShapeError
from nove.ops.creation import arange
from nove.ops.join import stack
from nove.train.metrics.base import Metric

_TELLING_SIZE = 16
"""Fewer logits than this may well all be from 0 to 1."""


class Classification(Metric):
    """What the metrics of class scores and labels share."""

    higher_is_better = True
    _multilabel = False  # for older pickles

    def __init__(
        self,
        name: str,
        ignore_index: int | None,
        probabilities: bool | None,
        multilabel: bool = False,
    ) -> None:
        self.name, self._multilabel = name, flag("multilabel", multilabel)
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
        """`(N, C, ...)` scores, and `(N, ...)` labels or with `multilabel` one for each score."""
        scores, labels = self._tensors(output, target)
        if self._multilabel:
            if scores.ndim < 2 or scores.shape != labels.shape:
                raise ShapeError(
                    f"With multilabel, {self.name} takes (N, C, ...) scores and targets of that "
                    f"shape, not {tuple(output.shape)} with {tuple(target.shape)}."
                )
            return scores, labels.double()
        if scores.ndim == 1 or (scores.ndim > 1 and scores.shape[1] == 1):
            column, labels = scores.flatten().double(), labels.flatten()
            scores = stack([column.new_full(column.shape, self._threshold(column)), column], 1)
        if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
            hint = " For several labels a sample, use multilabel=True."
            raise ShapeError(
                f"{self.name} takes (N, C, ...) scores with (N, ...) labels, or one logit a label, "
                f"not {tuple(output.shape)} with {tuple(target.shape)}."
                + hint
                * (output.shape == target.shape)
            )
        return scores, labels.double()

    def _last_label(self, scores: Tensor) -> int:
        return 1 if self._multilabel else scores.shape[1] - 1

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """The sums, on the device. `counted` is 1.0 for a label, and 0.0 for an ignored one."""
        raise NotImplementedError

    def _counts(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The sums, which are NaN if a label is no class: to raise here would wait for a GPU."""
        counted = labels != self._ignore_index
        classes = labels.nan_to_num().clamp(0, self._last_label(scores)).floor()
        wrong = (counted & (classes != labels)).any()
        return self._count(scores, classes.long(), counted.double()).masked_fill(wrong, np.nan)

    def sums(self, output: Tensor, target: Tensor) -> Any:
        """One batch's counts."""
        scores, labels = self._paired(output, target)
        counts = self._counts(scores, labels).cpu().numpy()
        return self._plain(self._checked(counts, self._last_label(scores)).astype(np.int64))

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


def histogram(bins: Tensor, weights: Tensor, size: int) -> Tensor:
    """`bincount` reads the largest value, to know its result's length. This does not."""
    return weights.new_zeros(size).index_add_(0, bins.flatten(), weights.flatten())


class Accuracy(Classification):
    """The share of labels that have the highest score, or one of the `top_k` highest.

    Scores are `(N, C, ...)` and labels `(N, ...)`, as for `cross_entropy`. A single column is the
    logit of class 1, or with `probabilities` its probability. In a Trainer, that and `ignore_index`
    follow the loss unless they are given. The name is "accuracy", or such as "top5_accuracy".

    With `multilabel`, the target has a 0 or 1 for each score, and a sample is a hit if all of its
    labels are right.
    """

    def __init__(
        self,
        top_k: int = 1,
        *,
        multilabel: bool = False,
        ignore_index: int | None = None,
        probabilities: bool | None = None,
    ) -> None:
        self._top_k = whole_number("top_k", top_k, least=1)
        name = "accuracy" if top_k == 1 else f"top{top_k}_accuracy"
        super().__init__(name, ignore_index, probabilities, multilabel)
        if multilabel and top_k != 1:
            raise ArgumentError("top_k is for one label a sample, so not for multilabel.")

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """The hits, and the labels. As in `argmax`, the lower class wins a tie. NaN never hits."""
        if self._multilabel:
            wrong = ((scores > self._threshold(scores)) != labels.bool()) | scores.isnan()
            samples = counted.amax(1)
            return stack([(samples - (wrong * counted).amax(1)).sum(), samples.sum()])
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


class _AverageOverClasses(Classification):
    """A ratio of each class's hits, labels and predictions, averaged. 0 over 0 counts as 0."""

    def __init__(
        self,
        average: str = "macro",
        *,
        multilabel: bool = False,
        ignore_index: int | None = None,
        probabilities: bool | None = None,
    ) -> None:
        allowed = ["macro", "weighted", "micro", *["binary"] * (not multilabel)]
        if average not in allowed:
            raise ArgumentError(f"average is one of {allowed}, not {average!r}.")
        super().__init__(self.name, ignore_index, probabilities, multilabel)
        self._average = average

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """For each class: its hits, its labels and its predictions."""
        if self._multilabel:
            true, predicted = labels * counted, (scores > self._threshold(scores)) * counted
            return stack([true * predicted, true, predicted]).sum((1, *range(3, scores.ndim + 1)))
        classes, predicted = scores.shape[1], scores.argmax(1)
        if self._average == "binary" and classes != 2:
            kind = type(self).__name__
            raise ArgumentError(f'{kind}("binary") needs two classes, not {classes}.')
        rows = (labels, counted * (labels == predicted)), (labels, counted), (predicted, counted)
        return stack([histogram(bins, weights, classes) for bins, weights in rows])

    def _ratio(self, hits: Any, labels: Any, predictions: Any) -> Any:
        raise NotImplementedError

    def value(self, sums: NDArray[np.float64]) -> float:
        """The average of the classes' scores."""
        sums = self._checked(sums)
        hits, labels, predictions = sums.sum(1, keepdims=True) if self._average == "micro" else sums
        scores = self._ratio(hits, labels, predictions)
        if self._average == "binary":
            return float(scores[1])
        seen = (labels + predictions > 0) | self._multilabel
        weights = labels if self._average == "weighted" else seen
        return float(np.average(scores, weights=weights)) if labels.any() else float("nan")


class F1(_AverageOverClasses):
    """The F1 score, "f1", of inputs as for `Accuracy`.

    `average` is "macro", over the classes that occur or are predicted, or with `multilabel` over
    all; "weighted", by how often each occurs; "micro", of all counts together; or "binary", for
    class 1 alone.
    """

    name = "f1"

    def _ratio(self, hits: Any, labels: Any, predictions: Any) -> Any:
        return 2 * hits / np.maximum(labels + predictions, 1)


class Precision(_AverageOverClasses):
    """The share of a class's predictions that are right, "precision". Options are as for `F1`."""

    name = "precision"

    def _ratio(self, hits: Any, labels: Any, predictions: Any) -> Any:
        return hits / np.maximum(predictions, 1)


class Recall(_AverageOverClasses):
    """The share of a class's labels that are predicted, "recall". Options are as for `F1`."""

    name = "recall"

    def _ratio(self, hits: Any, labels: Any, predictions: Any) -> Any:
        return hits / np.maximum(labels, 1)


class ConfusionMatrix(Classification):
    """Counts, "confusion", with a row for each true class and a column for each predicted one."""

    def __init__(
        self, *, ignore_index: int | None = None, probabilities: bool | None = None
    ) -> None:
        super().__init__("confusion", ignore_index, probabilities)

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        classes = scores.shape[1]
        cells = histogram(labels * classes + scores.argmax(1), counted, classes**2)
        return cells.view(classes, classes)

    def value(self, sums: NDArray[np.float64]) -> list[list[int]]:
        """The matrix, as lists."""
        return self._checked(sums).astype(np.int64).tolist()
