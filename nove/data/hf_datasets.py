"""Streaming data sets of Hugging Face's `datasets`, which know only PyTorch's workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nove.data.datasets import IterableDataset

_INTERFACE = "__iter__", "shard", "num_shards", "epoch", "set_epoch"


def is_streaming(dataset: object) -> bool:
    """Whether `dataset` has the interface of `datasets.IterableDataset`."""
    ours = isinstance(dataset, IterableDataset)
    return not ours and all(hasattr(type(dataset), name) for name in _INTERFACE)


def share_of(dataset: Any, worker: int, workers: int) -> Iterator[Any]:
    """The samples in one worker's share of the files. Workers beyond the files get none."""
    count = min(workers, dataset.num_shards)
    if worker >= count:
        return iter(())
    if count == 1:
        return iter(dataset)
    share = dataset.shard(num_shards=count, index=worker, contiguous=False)
    share.set_epoch(dataset.epoch)
    return iter(share)
