"""Areas under the ROC and precision-recall curves, from histograms of the scores.

Histograms add up over batches and ranks, and take the same room for any number of samples.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.backend.arguments import whole_number
from nove.errors import ArgumentError
from nove.ops.creation import arange
from nove.train.metrics.classification import Classification, histogram

_LINEAR_BELOW, _LARGEST = 0.1, 1000
"""Bins are even in `asinh(logit / _LINEAR_BELOW)`, out to logits of `_LARGEST`."""
_MOST_BINS, _FEWEST_BINS, _SHARED_BINS = 8192, 256, 1 << 16
_MOST_CELLS = 1 << 22


class _Area(Classification):
    def __init__(
        self,
        average: str = "macro",
        *,
        multilabel: bool = False,
        bins: int | None = None,
        ignore_index: int | None = None,
        probabilities: bool | None = None,
    ) -> None:
        if average not in (allowed := ["macro", "weighted", "micro"]):
            raise ArgumentError(f"average is one of {allowed}, not {average!r}.")
        super().__init__(self.name, ignore_index, probabilities, multilabel)
        self._average = average
        self._bins = None if bins is None else whole_number("bins", bins, 2, _MOST_CELLS)

    def _logits(self, scores: Tensor) -> Tensor:
        """The log-odds of each class against the rest. Of two classes, only the second's."""
        binary = scores.shape[1] == 2 and not self._multilabel
        if self._probabilities:
            scores = scores[:, 1:] if binary else scores
            return scores.log() - (-scores).log1p()
        if self._multilabel or binary:
            return scores[:, 1:] - scores[:, :1] if binary else scores
        logs = scores.log_softmax(1)
        return logs - logs.expm1().abs().log()

    def _count(self, scores: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
        """`(2, classes, bins + 1)`: the negatives, then the positives. The last bin is NaN's."""
        logits = self._logits(scores.double())
        classes = logits.shape[1]
        bins = self._bins or min(_MOST_BINS, max(_FEWEST_BINS, _SHARED_BINS // classes))
        if classes * bins > _MOST_CELLS:
            raise ArgumentError(
                f"{self.name} keeps up to {_MOST_CELLS:,} bins in all, not {bins:,} for each of "
                f"{classes:,} classes. Give it fewer bins=."
            )
        column = arange(classes, device=scores.device).view(-1, *[1] * (scores.ndim - 2))
        if not self._multilabel:
            labels = (labels[:, None] == column + (scores.shape[1] - classes)).long()
            counted = counted[:, None].expand(labels.shape)
        place = (logits / _LINEAR_BELOW).asinh() / math.asinh(_LARGEST / _LINEAR_BELOW)
        cells = ((place + 1) * (bins / 2)).clamp(0, bins - 1).nan_to_num(bins).long()
        cells = (labels * classes + column) * (bins + 1) + cells
        return histogram(cells, counted, 2 * classes * (bins + 1)).view(2, classes, bins + 1)

    def _areas(self, negatives: Any, positives: Any) -> Any:
        """Each class's area, or NaN, from its counts in order of falling score."""
        raise NotImplementedError

    def value(self, sums: NDArray[np.float64]) -> float:
        """The average of the classes' areas. It is NaN if no class has one, or a score was NaN."""
        sums = self._checked(sums)
        if self._average == "micro":
            sums = sums.sum(1, keepdims=True)
        negatives, positives = sums[..., -2::-1]
        with np.errstate(invalid="ignore"):
            areas = self._areas(negatives, positives)
        known = ~np.isnan(areas)
        if sums[..., -1].any() or not known.any():
            return math.nan
        weights = positives.sum(1)[known] if self._average == "weighted" else None
        return float(np.average(areas[known], weights=weights))


class AUROC(_Area):
    """The area under the ROC curve, "auroc", of inputs as for `Accuracy`.

    Beyond two classes, each is scored against the rest, and `average` is "macro", "weighted" or
    "micro". A class that lacks positives or negatives is left out. Scores are counted in `bins`,
    and those in one bin are ties: the error is at most half the share of positive-negative pairs
    that have one bin.
    """

    name = "auroc"

    def _areas(self, negatives: Any, positives: Any) -> Any:
        above = positives.cumsum(1) - positives / 2
        return (negatives * above).sum(1) / (negatives.sum(1) * positives.sum(1))


class AveragePrecision(_Area):
    """The mean of the precision at each positive, "average_precision". Options are as for `AUROC`.

    It is the area under the precision-recall curve. A class with no positives is left out.
    """

    name = "average_precision"

    def _areas(self, negatives: Any, positives: Any) -> Any:
        precisions = positives.cumsum(1) / np.maximum((positives + negatives).cumsum(1), 1)
        return (positives * precisions).sum(1) / positives.sum(1)
