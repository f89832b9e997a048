"""Turning samples into a batch of tensors."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.dlpack import is_foreign
from nove.backend.dtypes import float64
from nove.backend.trees import like, map_leaves
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.creation import as_tensor, tensor
from nove.ops.join import stack


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, field by field.

    Tensors, arrays and numbers become tensors (Python floats float64, as in PyTorch) and strings
    stay as they are. Dicts and named tuples keep their type; other sequences become lists.
    """
    if len(batch) == 0:
        raise ArgumentError("default_collate needs at least one sample.")
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (Tensor, np.ndarray)) or is_foreign(first):
        return _stacked(batch)
    if isinstance(first, (int, float, np.number, np.bool_)):
        return tensor(list(batch), dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        columns = {key: _field(batch, key) for key in first}
        return _rebuilt(first, columns)
    if isinstance(first, Sequence):
        _check_alike("length", [len(sample) for sample in batch])
        return _rebuilt(first, [default_collate(c) for c in zip(*batch, strict=True)])
    hint = "transforms.ToTensor()" if type(first).__module__.startswith("PIL.") else "a collate_fn"
    raise DTypeError(
        "default_collate takes tensors, arrays, numbers, strings, and dicts and sequences of "
        f"them, not {type(first).__name__}. Use {hint}."
    )


def _field(batch: Sequence[Any], key: Any) -> Any:
    try:
        return default_collate([sample[key] for sample in batch])
    except (DTypeError, ShapeError) as error:
        error.add_note(f"This is in the samples' {key!r}.")
        raise


def default_convert(data: Any) -> Any:
    """One sample with tensors in place of its arrays, for a loader that does not batch."""
    return map_leaves(_converted, data, _rebuilt)


def _converted(leaf: Any) -> Any:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return leaf if leaf.dtype.kind in "OSU" else as_tensor(leaf)
    if is_foreign(leaf):
        return as_tensor(leaf)
    if isinstance(leaf, Sequence) and not isinstance(leaf, (str, bytes)):
        return default_convert(list(leaf))
    return leaf


def _stacked(batch: Sequence[Any]) -> Tensor:
    if all(type(part) is np.ndarray and part.dtype == batch[0].dtype for part in batch):
        _check_alike("shape", [part.shape for part in batch])
        return as_tensor(np.stack(batch))  # one tensor, not one for each sample
    parts = [part if isinstance(part, Tensor) else as_tensor(part) for part in batch]
    _check_alike("shape", [shape_of(part) for part in parts])
    return stack(parts)


def _check_alike(what: str, values: list[Any]) -> None:
    for position, value in enumerate(values):
        if value != values[0]:
            raise ShapeError(
                f"The samples of a batch need one {what}, but sample 0 has {values[0]} and sample "
                f"{position} has {value}. Resize them, or pad them in a collate_fn."
            )


def _rebuilt(sample: Any, items: Any) -> Any:
    """As in PyTorch, a plain tuple becomes a list."""
    keeps_type = isinstance(sample, MutableMapping) or hasattr(sample, "_fields")
    return like(sample, items) if keeps_type else items
