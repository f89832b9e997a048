"""What a metric is, and which way it improves."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError, DTypeError

_SCORES = frozenset([
    "acc", "accuracy", "auc", "auroc", "bleu", "f1", "iou", "miou", "precision", "psnr", "r2",
    "recall",
])  # fmt: skip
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

    def _tensors(self, output: object, target: object) -> tuple[Tensor, Tensor]:
        """The two without their graphs, on the output's device."""
        if not isinstance(output, Tensor) or not isinstance(target, Tensor):
            kinds = f"{type(output).__name__} and {type(target).__name__}"
            raise DTypeError(f"{self.name} needs an output and a target tensor, not {kinds}.")
        return output.detach(), target.detach().to(output.device)
