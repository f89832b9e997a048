"""What a Trainer reads off a batch: its target, its samples, and what its mean loss divides by."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, array_of
from nove.backend.devices import to_host
from nove.errors import ArgumentError, DTypeError

TARGET_KEYS = ("labels", "label")


def target_key(batch: Mapping[str, Any]) -> str | None:
    """Which entry of a mapping is the target, if any is."""
    return next((key for key in TARGET_KEYS if key in batch), None)


def target_of(batch: Any) -> Any:
    """The last of `(input, ..., target)`, or a mapping's labels. None if the batch has neither."""
    if isinstance(batch, (tuple, list)):
        return batch[-1] if len(batch) > 1 else None
    return batch[key] if isinstance(batch, Mapping) and (key := target_key(batch)) else None


def samples_in(batch: Any) -> int:
    """The length of the batch's first tensor, or 0 if it has none with a length."""
    if isinstance(batch, Tensor):
        shape = array_of(batch).shape
        return shape[0] if shape else 0
    if isinstance(batch, (tuple, list)):
        for part in batch:
            if samples := samples_in(part):
                return samples
        return 0
    return samples_in(list(batch.values())) if isinstance(batch, Mapping) else 0


def loss_option(loss: object, name: str, default: Any) -> Any:
    """An option of a loss Module, or of a `functools.partial` of a loss function."""
    return (
        loss.keywords.get(name, default)
        if isinstance(loss, partial)
        else getattr(loss, name, default)
    )


def count_of(target: Any, loss: object, class_weights: Any) -> float:
    """What a mean loss divides by: the target's elements, or its labels that count."""
    if not isinstance(target, Tensor):
        return _count_of_parts(target)
    if loss_option(loss, "reduction", "mean") == "batchmean":
        return len(target)
    labels = array_of(target)
    if labels.dtype.kind not in "iub":
        return int(labels.size)
    labels = to_host(labels)
    counted = labels != loss_option(loss, "ignore_index", -100)
    if class_weights is None:
        return int(np.count_nonzero(counted))
    return float(class_weights[labels[counted]].sum())


def _count_of_parts(target: Any) -> int:
    if target is None:
        raise ArgumentError(
            'This batch has no target to count, so step must give a "count": how many samples '
            "or tokens its loss is a mean of."
        )
    if not isinstance(target, Mapping | tuple | list):
        raise DTypeError(f"A target is a tensor, not {type(target).__name__}. Or use step=.")
    parts = list(target.values() if isinstance(target, Mapping) else target)
    return len(parts[0]) if parts and isinstance(parts[0], Tensor) else len(parts)
