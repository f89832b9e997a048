"""Which way a metric improves: the `mode` of a Checkpointer, a Trainer or `EarlyStopping`."""

import re

from nove.errors import ArgumentError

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
