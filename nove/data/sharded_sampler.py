"""One rank's shard of each epoch, and a loader's position on another number of ranks."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np

from nove.backend.arguments import flag, whole_number
from nove.data.samplers import Sampler, count_batches
from nove.data.seeds import derive_seed
from nove.errors import MismatchError


class ShardedSampler(Sampler[int]):
    """All of `DistributedSampler` that needs no other process."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int,
        rank: int,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        pad: bool,
    ) -> None:
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.drop_last = flag("shuffle", shuffle), flag("drop_last", drop_last)
        self.pad = flag("pad", pad)
        self.seed = whole_number("seed", seed, least=0)
        self.epoch = 0
        self._follows_loader = True
        self._loader_epoch = 0
        self._may_pad = True
        self._skips: dict[int, int] = {}
        """For a loader's epoch that other ranks began: how many indices to leave off the front."""

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the iterations from now on."""
        self.epoch, self._follows_loader = whole_number("epoch", epoch, least=0), False

    def _evened(self, count: int) -> int:
        """How many indices all ranks together are given, out of `count`."""
        if self.drop_last or self.pad:
            return count_batches(count, self.num_replicas, self.drop_last) * self.num_replicas
        return count

    @property
    def total_size(self) -> int:
        """The number of indices in an epoch, over all ranks."""
        return self._evened(len(self.dataset))

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch, on this rank."""
        return len(range(self.rank, self.total_size, self.num_replicas))

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        order = order[self._skips.get(self._loader_epoch, 0) :]
        if self._may_pad or self.drop_last:
            order = np.resize(order, self._evened(len(order)))
        return iter(order[self.rank :: self.num_replicas].tolist())

    def state_dict(self) -> dict[str, Any]:
        """What decides the order. It is the same on all ranks."""
        return {
            "replicas": self.num_replicas,
            "shuffle": self.shuffle,
            "seed": self.seed,
            "epoch": None if self._follows_loader else self.epoch,
            "skips": dict(self._skips),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to the order of a `state_dict`."""
        self._check(state_dict)
        self.seed, self._skips = state_dict["seed"], dict(state_dict["skips"])
        self._follows_loader = state_dict["epoch"] is None
        self.epoch = state_dict["epoch"] or 0

    def _check(self, state: object) -> None:
        if not isinstance(state, Mapping) or state.keys() != self.state_dict().keys():
            raise MismatchError("This is not a DistributedSampler's state. Nothing was loaded.")
        if state["shuffle"] != self.shuffle:
            raise MismatchError(
                f"The saved DistributedSampler had shuffle={state['shuffle']}, and this one has "
                f"shuffle={self.shuffle}. Nothing was loaded.",
                mismatched=["shuffle"],
            )

    def _begin(self, seed: int, epoch: int) -> int:
        """The loader starts on `epoch`. Gives the seed to load this rank's batches under."""
        self._loader_epoch = epoch
        if self._follows_loader:
            self.epoch = epoch
        return derive_seed(seed, "rank", self.rank) if self.rank else seed

    def _knows_batch_size(self, settings: Mapping[str, Any], replicas: int) -> bool:
        """Whether a loader makes its batches itself, or makes none."""
        length = settings["length"] or 0
        return settings["batch_size"] is not None or length >= len(self.dataset) // replicas

    def _refit(self, state: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """A loader's `state`, which another number of ranks may have saved, for this number."""
        ours, theirs = next(iter(state["samplers"]), None), state["loader"]
        self._check(ours)
        assert ours is not None
        if ours["replicas"] == self.num_replicas:
            return state
        # Whatever the number of ranks, those that have been read are the front of the one order.
        read = ours["skips"].get(state["epoch"], 0)
        read += state["batches"] * (theirs["batch_size"] or 1) * ours["replicas"]
        batches, skip = divmod(read, (settings["batch_size"] or 1) * self.num_replicas)
        ended = read >= len(self.dataset) or state["batches"] == theirs["length"]
        sides = (theirs, ours["replicas"]), (settings, self.num_replicas)
        if read and not ended and not all(self._knows_batch_size(*side) for side in sides):
            warnings.warn(
                f"The loader was saved on {ours['replicas']} ranks and is restored on "
                f"{self.num_replicas}. With a batch sampler, its place cannot be carried over, so "
                f"any batches left of epoch {state['epoch']} are skipped.",
                stacklevel=2,
            )
            ended = True
        if ended:
            batches = len(self.dataset) if settings["length"] is None else settings["length"]
            skip = 0
        sizes = {name: settings[name] for name in ("length", "batch_size")}
        return {
            **state,
            "loader": {**theirs, **sizes},
            "batches": batches,
            "samplers": [{**ours, "replicas": self.num_replicas, "skips": {state["epoch"]: skip}}],
        }


@contextmanager
def unpadded(sampler: ShardedSampler) -> Iterator[None]:
    """A block that repeats no index. The length stays, so that a loader's state still fits."""
    before, sampler._may_pad = sampler._may_pad, False
    try:
        yield
    finally:
        sampler._may_pad = before
