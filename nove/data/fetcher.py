"""Reading one batch. The same code runs in the loop's process and in workers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.backend.dtypes import INT64
from nove.data.collate import default_collate
from nove.data.datasets import TensorDataset, reads_as, under_subsets
from nove.data.hf_datasets import is_streaming, share_of
from nove.data.position import Shard, keeps_state
from nove.data.rows import Rows
from nove.data.seeds import Streams, seeded_streams
from nove.errors import MismatchError
from nove.ops.protocols import from_numpy

Collate: TypeAlias = Callable[[Any], Any]


class BatchRequest(NamedTuple):
    """What to read. The first three fields seed the streams that it is read under."""

    seed: int
    epoch: int
    number: int
    indices: Any = None
    start: Shard | None = None
    """Where to open an IterableDataset, in an iteration's first request to each fetcher."""
    seeds_each_batch: bool = False


class ShardBatch(NamedTuple):
    """An IterableDataset's next batch, if there is one, and its state after that."""

    batches: list[Any]
    shard: Shard


class MapFetcher:
    """Reads the samples that a request's indices name."""

    def __init__(self, dataset: Any, collate: Collate, batched: bool) -> None:
        self.dataset = dataset
        self._collate = collate
        self._batched = batched

    def read(self, request: BatchRequest) -> Any:
        """The collated batch."""
        rows = self._rows(request.indices)
        if rows is not None:
            return rows
        with seeded_streams(request.seed, request.epoch, "load", request.number):
            return self._collate(self._samples(request.indices))

    def _rows(self, indices: Sequence[Any]) -> Any:
        """A table's or TensorDataset's batch, by indexing each column once. That draws nothing."""
        if not self._batched or self._collate is not default_collate:
            return None
        dataset, indices = under_subsets(self.dataset, indices)
        if isinstance(dataset, Rows):
            return dataset.batch(indices)
        if not reads_as(TensorDataset, dataset):
            return None
        if not all(issubclass(kind, (int, np.integer)) for kind in set(map(type, indices))):
            return None
        return list(dataset[from_numpy(np.array(indices, INT64))])

    def _samples(self, indices: Any) -> Any:
        if not self._batched:
            return self.dataset[indices]
        dataset, indices = under_subsets(self.dataset, indices)
        if hasattr(dataset, "__getitems__"):
            return dataset.__getitems__(indices)
        return [dataset[index] for index in indices]


class IterableFetcher:
    """Reads one copy of an IterableDataset: every `shards`-th batch of an epoch."""

    def __init__(
        self, dataset: Any, collate: Collate, batch_size: int | None, drop_last: bool, shards: int
    ) -> None:
        self.dataset = dataset
        self._collate = collate
        self._batch_size = batch_size
        self._drop_last = drop_last
        self._shard, self._shards = 0, shards
        self._samples: Iterator[Any] | None = None
        self._ended = False
        self._may_be_spent = False
        self._streams: Streams | None = None
        self.worker_seeds: dict[str, int] = {}
        """For the streams that `worker_init_fn` seeded: copies seeded alike must draw alike."""

    def read(self, request: BatchRequest) -> ShardBatch:
        """The next batch."""
        if request.start is not None:
            self._open(request, request.start)
        with self._drawing(request, request.number):
            samples = self._take()
            batches = [self._batch(samples)] if samples else []
        if not keeps_state(self.dataset):
            return ShardBatch(batches, Shard(self._ended))
        state = copy.deepcopy(self.dataset.state_dict())
        return ShardBatch(batches, Shard(self._ended, state, streams=copy.copy(self._streams)))

    def _drawing(self, request: BatchRequest, number: int) -> AbstractContextManager[None]:
        if request.seeds_each_batch:
            return seeded_streams(request.seed, request.epoch, "load", number)
        if self._streams is None:
            self._streams = Streams.seeded(request.seed, request.epoch, "load", number)
            self._streams.reseed(self.worker_seeds, request.epoch)
        return self._streams.active()

    def _open(self, request: BatchRequest, start: Shard) -> None:
        self._samples, self._ended, self._may_be_spent = None, False, False
        self._shard = request.number % self._shards
        self._streams = copy.copy(start.streams)
        if not keeps_state(self.dataset):
            self._replay(request, start)
        elif start.state is not None:
            with seeded_streams(request.seed, request.epoch, "restore", request.number):
                self.dataset.load_state_dict(copy.deepcopy(start.state))
            self._may_be_spent = start.carried
        self._ended = start.ended

    def _replay(self, request: BatchRequest, start: Shard) -> None:
        """Read the earlier batches again, under the streams that they had the first time."""
        if start.ended:
            return
        for number in range(self._shard, request.number, self._shards):
            with self._drawing(request, number):
                if samples := self._take():
                    self._batch(samples)  # collating may draw too
            if self._ended:
                raise MismatchError(
                    f"The dataset ended at batch {number}, before the loader's saved position. "
                    "It is shorter than it was when the state was saved."
                )

    def _take(self) -> list[Any]:
        if self._ended:
            return []
        if self._samples is None:
            self._samples = self._iterate()
        wanted = self._batch_size or 1
        samples = list(itertools.islice(self._samples, wanted))
        self._ended = len(samples) < wanted
        return [] if self._ended and self._drop_last else samples

    def _iterate(self) -> Iterator[Any]:
        if is_streaming(self.dataset):
            return share_of(self.dataset, self._shard, self._shards)
        samples = iter(self.dataset)
        if not self._may_be_spent:
            return samples
        # Given its state from the end of an epoch, a dataset may first finish that epoch.
        first = list(itertools.islice(samples, 1))
        return itertools.chain(first, samples) if first else iter(self.dataset)

    def _batch(self, samples: list[Any]) -> Any:
        return self._collate(samples[0] if self._batch_size is None else samples)


Fetcher: TypeAlias = MapFetcher | IterableFetcher
