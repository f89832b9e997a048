"""`DataLoader`: batches in an order, and with draws, that a saved state reproduces."""

from __future__ import annotations

import itertools
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nove.backend.arguments import flag, real_number, whole_number
from nove.data.collate import default_collate, default_convert
from nove.data.datasets import IterableDataset
from nove.data.fetcher import BatchRequest, Collate, Fetcher, IterableFetcher, MapFetcher
from nove.data.hf_datasets import is_streaming
from nove.data.position import (
    LoaderState,
    Position,
    Shard,
    StatefulSamplers,
    decode,
    encode,
    keeps_state,
)
from nove.data.rows import as_dataset
from nove.data.samplers import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
    count_batches,
    draws_only_at_start,
)
from nove.data.seeds import SeedSource, Streams, derive_seed, seeded_streams
from nove.data.sharded_sampler import ShardedSampler
from nove.data.worker_pool import WorkerPool, process_context
from nove.errors import ArgumentError, DTypeError, MismatchError, NoveError
from nove.ops.random import Generator, stream_of

if TYPE_CHECKING:  # the default spares a script from annotating each loader
    import typing_extensions

    T_co = typing_extensions.TypeVar("T_co", covariant=True, default=Any)
else:
    T_co = TypeVar("T_co", covariant=True)

_END = object()
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "generator")


def _refuse(reason: str, **given: object) -> None:
    """Raise if any of these arguments was given."""
    for name, value in given.items():
        if value:
            raise ArgumentError(f"DataLoader cannot take {name} {reason}.")


def _as_dataset(given: Any, sampler: Any, batch_sampler: Any) -> Any:
    """A table's rows. A dict stays as it is if a sampler of the user's may give its keys."""
    sampler = getattr(batch_sampler, "sampler", batch_sampler) if sampler is None else sampler
    counts = isinstance(sampler, RandomSampler | SequentialSampler | ShardedSampler)
    numbers = sampler is None or counts or isinstance(sampler, WeightedRandomSampler)
    dataset = as_dataset(given, keyed=not numbers)
    measured = getattr(sampler, "data_source", getattr(sampler, "dataset", None))
    if counts and dataset is not given and len(given) != len(dataset) and measured is given:
        raise ArgumentError(
            f"The sampler takes this {type(given).__name__}'s length for the table's, which has "
            f"{len(dataset)} rows. Build the sampler on range({len(dataset)})."
        )
    return dataset


class DataLoader(Generic[T_co]):
    """Batches of a dataset's samples. The arguments are PyTorch's.

    Shuffling and loading run under random streams of their own (nove's, NumPy's and Python's),
    seeded from the loader's seed and the iteration's number. The seed comes from `generator`, or
    else nove's stream, as it was last seeded or set before the loader's first epoch.

    `dataset` may also be a table: a pandas DataFrame, a pyarrow Table, a dict of columns, or the
    path of a Parquet or CSV file. A batch is then a dict of its columns.

    >>> table = {"ids": [[1, 2], [3, 4], [5, 6]], "label": [0, 1, 0]}
    >>> loader = nove.data.DataLoader(table, batch_size=2)
    >>> next(iter(loader))["ids"].tolist()
    [[1, 2], [3, 4]]
    >>> resumed = nove.data.DataLoader(table, batch_size=2)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> [batch["ids"].tolist() for batch in resumed]
    [[[5, 6]]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Collate | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.dataset = dataset = _as_dataset(dataset, sampler, batch_sampler)
        self._iterable = isinstance(dataset, IterableDataset) or is_streaming(dataset)
        shuffle, drop_last = flag("shuffle", shuffle), flag("drop_last", drop_last)
        self._check_order(batch_size, shuffle, sampler, batch_sampler, drop_last)
        if sampler is None and not self._iterable:
            sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, least=1)
            if sampler is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self._index_sampler: Any = sampler if batch_sampler is None else batch_sampler
        self._batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device

        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = flag("persistent_workers", persistent_workers)
        self.timeout = real_number("timeout", timeout, least=0)
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self._check_workers(in_order)
        if num_workers and prefetch_factor is None:
            self.prefetch_factor = 2
        self._idle_workers: WorkerPool | None = None

        if not isinstance(generator, Generator | None):
            raise DTypeError(f"generator must be a nove.Generator, not {type(generator)}.")
        self.generator = generator
        self._source = SeedSource(stream_of(generator))
        self._position = Position(self._source.seed(), 0, [Shard()] * self._copies)
        self._last_epoch = self._epochs = 0
        self._seed_is_fixed = self._seeds_each_batch = False
        self._resuming = True  # a new loader goes on from the start of epoch 0
        self._restores = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_chosen_seed" in state:  # a pickle of version 1, which gives that version's batches
            seed, self._source = vars(self).pop("_chosen_seed"), SeedSource(state["_stream"])
            self._position.seed = self._source.seed() if seed is None else seed
            self._seed_is_fixed, self._seeds_each_batch = seed is not None, True
            self._epochs = self._last_epoch + (not self._resuming)

    def _check_order(
        self, batch_size: Any, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: Any
    ) -> None:
        if not self._iterable and not hasattr(self.dataset, "__getitem__"):
            raise DTypeError(
                "A dataset has __getitem__ or is an IterableDataset; "
                f"a {type(self.dataset).__name__} is neither."
            )
        order = {"shuffle": shuffle, "sampler": sampler is not None}
        if self._iterable:
            _refuse("with an IterableDataset", **order, batch_sampler=batch_sampler is not None)
        if batch_sampler is not None:
            _refuse("with batch_sampler", **order, batch_size=batch_size != 1, drop_last=drop_last)
        if sampler is not None:
            _refuse("with a sampler", shuffle=shuffle)
        if batch_size is None:
            _refuse("with batch_size=None", drop_last=drop_last)

    def _check_workers(self, in_order: bool) -> None:
        _refuse("as False: batches always come in order, to resume exactly", in_order=not in_order)
        if self.prefetch_factor is not None:
            whole_number("prefetch_factor", self.prefetch_factor, least=1)
        if self.num_workers:
            process_context(self.multiprocessing_context)
        else:
            _refuse(
                "with num_workers=0",
                prefetch_factor=self.prefetch_factor,
                persistent_workers=self.persistent_workers,
                timeout=self.timeout,
                multiprocessing_context=self.multiprocessing_context,
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ArgumentError(f"A DataLoader's {name} cannot be changed; make a new loader.")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        if self._iterable:
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)

    @property
    def epoch(self) -> int:
        """The epoch, from 0, of the latest iteration, or the one that a restore goes on with."""
        return self._position.epoch - self._position.peeks

    def _next_seed(self) -> int:
        """The seed follows its stream until there has been an epoch."""
        return self._position.seed if self._seed_is_fixed else self._source.seed()

    def _count(self, position: Position) -> None:
        """Make this iteration an epoch: it is saved, or the loop wants more than one batch."""
        self._seed_is_fixed = True
        self._epochs = max(self._epochs, position.epoch - position.peeks + 1)

    @property
    def _copies(self) -> int:
        """How many copies of an IterableDataset take turns."""
        return max(self.num_workers, 1) if self._iterable else 0

    def _settings(self) -> dict[str, Any]:
        """What must be the same for a saved position to mean the same."""
        sampler = self._index_sampler
        indices = sampler.sampler if type(sampler) is BatchSampler else sampler
        # A user's batch sampler may have another length in each epoch, as when it fills buckets.
        users = indices is self.batch_sampler and not isinstance(indices, Sequence)
        return {
            "dataset_length": len(self.dataset) if isinstance(self.dataset, Sized) else None,
            "length": len(sampler) if isinstance(indices, Sized) and not users else None,
            "batch_size": self.batch_size,
            "drop_last": self.drop_last,
            "shuffle": isinstance(indices, RandomSampler),
            "dataset_copies": self._copies,
            "dataset_has_state": self._iterable and keeps_state(self.dataset),
        }

    def state_dict(self) -> dict[str, Any]:
        """The seed, the epoch and how many of its batches the loop has been given."""
        if self._resuming:
            self._position.seed = self._next_seed()
        self._count(self._position)
        saved = LoaderState(self._position, self._last_epoch, self._epochs, self._seeds_each_batch)
        return encode(saved, self._settings(), StatefulSamplers(self._index_sampler))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a saved state. It is empty if that epoch was used up.

        A state from a loader of another length or batch size raises `MismatchError`, and changes
        nothing.
        """
        saved = decode(state_dict, self._settings(), StatefulSamplers(self._index_sampler))
        self._position, self._last_epoch, self._epochs, self._seeds_each_batch = saved
        self._resuming = self._seed_is_fixed = True
        self._restores += 1

    def _advance(self) -> None:
        """Move to the start of the next iteration."""
        self._last_epoch += 1
        live_on = self.persistent_workers or not self.num_workers
        shards = [s.in_next_epoch() if live_on else Shard() for s in self._position.shards]
        peeks = self._last_epoch - self._epochs
        self._position = Position(self._position.seed, self._last_epoch, shards, peeks=peeks)

    def __iter__(self) -> Iterator[Any]:
        """Start a new epoch, or, the first time after a restore, go on with the saved one."""
        if not self._resuming:
            self._advance()
        position = self._position
        position.seed = self._next_seed()
        if self._iterable:
            requests = self._turns(position, self._resuming)
        else:
            requests = self._lookups(position)
        self._resuming = False
        return _Epoch(self, self._batches(position, requests, self._restores))

    def _batches(
        self, position: Position, requests: Iterator[BatchRequest], restores: int
    ) -> abc.Generator[Any]:
        """Hand batches to the loop. Only this moves the position, so reading ahead does not."""
        self._check_not_restored_since(restores)
        with self._reading(position, requests) as replies:
            for request, reply in replies:
                position.batches = request.number + 1
                self._position = position
                if self._iterable:
                    position.shards[request.number % self._copies] = reply.shard
                for batch in reply.batches if self._iterable else [reply]:
                    yield batch
                    self._check_not_restored_since(restores)
                    self._count(position)
        self._count(position)

    def _check_not_restored_since(self, restores: int) -> None:
        if restores != self._restores:
            raise NoveError(
                "The DataLoader was restored during this iteration. Leave the loop and iterate "
                "again, to go on from the restored state."
            )

    def _lookups(self, position: Position) -> Iterator[BatchRequest]:
        """Start the sampler as it started this epoch, and pass over the batches already given."""
        sampler, seed, epoch = self._index_sampler, position.seed, position.epoch
        stateful = StatefulSamplers(sampler)
        if position.order is None:
            position.order = stateful.save()
        else:
            stateful.restore(position.order)
        own_seed = seed if (share := sharded_sampler(self)) is None else share._begin(seed, epoch)
        with (streams := Streams.seeded(seed, epoch, "shuffle")).active():
            batches = iter(sampler)
        quiet = draws_only_at_start(sampler)

        def drawing(number: int) -> AbstractContextManager[None]:
            if self._seeds_each_batch:
                return seeded_streams(seed, epoch, "shuffle", number)
            return streams.active()

        def requests(first: int) -> Iterator[BatchRequest]:
            for number in itertools.count():
                with nullcontext() if quiet else drawing(number):
                    indices = next(batches, _END)
                    # A sampler may go on to reuse its list, or give a generator.
                    if self._batched and isinstance(indices, Iterable):
                        indices = list(indices)
                if indices is _END:
                    break
                if number >= first:
                    yield BatchRequest(own_seed, epoch, number, indices)
            if number < first and share is None:  # a share may be a batch short of its length
                raise MismatchError(
                    f"The sampler ended after {number} batches, but the saved state is at {first}."
                )

        return requests(position.batches)

    def _turns(self, position: Position, resuming: bool) -> Iterator[BatchRequest]:
        """Ask the copies of an IterableDataset in turn, until all have ended."""
        first, shards = position.batches, position.shards
        for number in itertools.count(first):
            shard = shards[number % len(shards)]
            request = BatchRequest(
                position.seed, position.epoch, number, seeds_each_batch=self._seeds_each_batch
            )
            if number < first + len(shards):
                yield request._replace(start=shard if resuming else Shard())
            elif not shard.ended:
                yield request
            elif all(other.ended for other in shards):
                return

    def _fetcher(self) -> Fetcher:
        if not self._iterable:
            return MapFetcher(self.dataset, self.collate_fn, self._batched)
        return IterableFetcher(
            self.dataset, self.collate_fn, self.batch_size, self.drop_last, self._copies
        )

    @contextmanager
    def _reading(
        self, position: Position, requests: Iterator[BatchRequest]
    ) -> Iterator[Iterator[tuple[BatchRequest, Any]]]:
        """Each request with its reply, read here or by workers that this iteration holds alone."""
        if not self.num_workers:
            fetcher = self._fetcher()
            yield ((request, fetcher.read(request)) for request in requests)
            return
        workers, self._idle_workers = self._idle_workers, None
        # Workers that persist have one seed for all epochs, whichever a run resumes in.
        seed = derive_seed(position.seed, "workers" if self.persistent_workers else position.epoch)
        if is_streaming(self.dataset):  # its `set_epoch` would not reach the old workers' copies
            seed = derive_seed(seed, self.dataset.epoch)
        if workers is None or workers.seed != seed:
            context = process_context(self.multiprocessing_context)
            workers = WorkerPool(
                self._fetcher(), self.num_workers, seed, self.worker_init_fn, context
            )
        reusable = False
        try:
            yield workers.read(requests, self.prefetch_factor or 2, self.timeout)
            reusable = True
        except GeneratorExit:  # the loop left between two batches
            reusable = True
            raise
        finally:
            if reusable and self.persistent_workers:
                self._idle_workers = workers
            else:
                workers.close()


# What a Checkpointer and a Trainer need of a loader, beyond its public methods.


def sharded_sampler(loader: object) -> ShardedSampler | None:
    """The sampler that gives this rank its shard, if `loader` is a DataLoader with one."""
    if not isinstance(loader, DataLoader):
        return None
    samplers = StatefulSamplers(loader._index_sampler).samplers
    return next((each for each in samplers if isinstance(each, ShardedSampler)), None)


def bookmark(loader: DataLoader[Any]) -> Callable[[], None]:
    """A function that makes `state_dict` give this position again, after other iterations."""
    position = replace(loader._position, shards=list(loader._position.shards))
    return partial(setattr, loader, "_position", position)


def carry_over(
    loader: DataLoader[Any], state: Mapping[str, Any], keep_place: bool
) -> dict[str, tuple[Any, Any]]:
    """Load the state of a loader that may have been built otherwise, and give what differs.

    With `keep_place`, and the same samples in batches of another size, it goes on with the batch
    that holds the first unread sample. Otherwise it goes on with a new epoch.
    """
    try:
        loader.load_state_dict(state)
        return {}
    except MismatchError as error:
        if not error.mismatched:  # it is no loader's state
            raise
        refused = error.mismatched
    ours, theirs = loader._settings(), state["loader"]
    differing = {name: (theirs.get(name), ours[name]) for name in ours if name in refused}
    if keep_place and _is_rebatched(loader, ours, theirs):
        read = min(state["batches"] * theirs["batch_size"] // ours["batch_size"], ours["length"])
        batches = ours["length"] if state["batches"] == theirs["length"] else read
        with suppress(MismatchError):  # its samplers differ too
            loader.load_state_dict({**state, "loader": ours, "batches": batches})
            return differing
    counts = {name: state[name] for name in ("seed", "epoch", "last_epoch")}
    numbers = {"peeks": state.get("peeks", 0), "epochs": state.get("epochs", state["epoch"] + 1)}
    loader.load_state_dict(loader.state_dict() | counts | numbers)
    loader._advance()
    return differing or {"sampler": ("as saved", "another")}


def _is_rebatched(loader: DataLoader[Any], ours: dict[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Whether two loaders' settings give the same samples in the same order."""
    if not (ours["batch_size"] and theirs["batch_size"] and isinstance(loader.sampler, Sized)):
        return False
    length = count_batches(len(loader.sampler), theirs["batch_size"], theirs["drop_last"])
    batching = {name: theirs[name] for name in ("batch_size", "drop_last")}
    return theirs == ours | batching | {"length": length}


def begin_run(loader: DataLoader[Any]) -> None:
    """Start at epoch 0. There was nothing to restore, so the iterations so far were peeks."""
    if not loader._resuming:
        loader._epochs, loader._resuming = 0, True
        loader._advance()


def close_workers(loader: DataLoader[Any]) -> None:
    """Have the next iteration start new workers, with new copies of the dataset."""
    workers, loader._idle_workers = loader._idle_workers, None
    if workers is not None:
        workers.close()


class _Epoch:
    """What `iter(loader)` gives: its batches and, as in PyTorch, its length."""

    def __init__(self, loader: DataLoader[Any], batches: abc.Generator[Any]) -> None:
        self._loader, self._batches, self.close = loader, batches, batches.close

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True  # also where there is no length
