"""A loader's place in an epoch, and its saved form."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nove.autograd.tensor import array_of
from nove.backend.arguments import is_whole
from nove.backend.devices import to_host
from nove.data.hf_datasets import is_streaming
from nove.data.seeds import Streams
from nove.data.sharded_sampler import ShardedSampler
from nove.errors import MismatchError, StoreError
from nove.ops.random import Generator, stream_of

_VERSION = 2
_COUNTS = ("seed", "epoch", "batches", "last_epoch", "peeks", "epochs")
_FIELDS = ("version", "loader", *_COUNTS, "seeds_each_batch", "samplers", "generators", "shards")


def keeps_state(value: object) -> bool:
    """Whether a dataset or a sampler can save and restore itself."""
    if is_streaming(value):  # its own state leaves out the samples in a shuffle buffer
        return False
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class Shard(NamedTuple):
    """One copy of an IterableDataset, as it was after the last batch that the loop got from it."""

    ended: bool = False
    state: Any = None
    carried: bool = False
    """Whether `state` is from the end of an earlier epoch, as it has given nothing in this one."""
    streams: Streams | None = None
    """The random streams that go with `state`. A copy without a state is read again instead."""

    def in_next_epoch(self) -> Shard:
        """What is known of the same copy when a new epoch begins."""
        return Shard(False, self.state, carried=True) if self.ended or self.carried else Shard()


class Order(NamedTuple):
    """What samplers hold of their own: their `state_dict`s, and their generators' states."""

    samplers: list[Any]
    generators: list[Any]


class StatefulSamplers:
    """The parts of a sampler, and of the samplers that it wraps, that have a state."""

    def __init__(self, sampler: object) -> None:
        self.samplers: list[Any] = []
        self.generators: list[Generator] = []
        while sampler is not None:
            if keeps_state(sampler):
                self.samplers.append(sampler)
            if isinstance(generator := getattr(sampler, "generator", None), Generator):
                self.generators.append(generator)
            sampler = getattr(sampler, "sampler", None)

    def save(self) -> Order:
        """A copy of their states."""
        return Order(
            [copy.deepcopy(sampler.state_dict()) for sampler in self.samplers],
            [generator.get_state() for generator in self.generators],
        )

    def restore(self, order: Order) -> None:
        """Put back what `save` returned."""
        for sampler, state in zip(self.samplers, order.samplers, strict=True):
            sampler.load_state_dict(copy.deepcopy(state))
        for generator, state in zip(self.generators, order.generators, strict=True):
            stream_of(generator).set_state(to_host(array_of(state)))


@dataclass
class Position:
    """How far the loop has come in one iteration."""

    seed: int
    epoch: int
    """The iteration's number, which seeds its draws. `DataLoader.epoch` is this less `peeks`."""
    shards: list[Shard]
    batches: int = 0
    """The next batch's number. An IterableDataset's copies use up numbers after they end, too."""
    order: Order | None = None
    """The samplers as they were when the epoch began, if it has."""
    peeks: int = 0
    """How many earlier iterations did not count as epochs."""


class LoaderState(NamedTuple):
    """All that a loader restores."""

    position: Position
    last_epoch: int
    """The highest number that any iteration has had."""
    epochs: int
    """How many iterations have counted as epochs."""
    seeds_each_batch: bool
    """Whether samplers and IterableDatasets are seeded anew for each batch, as in version 1."""


def encode(
    saved: LoaderState, settings: dict[str, Any], stateful: StatefulSamplers
) -> dict[str, Any]:
    """`saved` as plain values and tensors that share nothing with the loader."""
    position = saved.position
    state = {
        "version": _VERSION,
        "loader": settings,
        "seed": position.seed,
        "epoch": position.epoch,
        "batches": position.batches,
        "last_epoch": saved.last_epoch,
        "peeks": position.peeks,
        "epochs": saved.epochs,
        "seeds_each_batch": saved.seeds_each_batch,
        **(position.order or stateful.save())._asdict(),
        "shards": [
            shard._asdict() | {"streams": shard.streams and shard.streams.to_json()}
            for shard in position.shards
        ],
    }
    return copy.deepcopy(state)


def decode(state: Any, settings: dict[str, Any], stateful: StatefulSamplers) -> LoaderState:
    """What `encode` was given, once `state` has been checked against this loader."""
    state = _migrated(state)
    _check_fields(state)
    if [isinstance(sampler, ShardedSampler) for sampler in stateful.samplers] == [True]:
        state = stateful.samplers[0]._refit(state, settings)
    _check_settings(state["loader"], settings)
    try:
        order = Order(list(state["samplers"]), list(state["generators"]))
        shards = [_shard(**shard) for shard in state["shards"]]
        for generator_state in order.generators:
            Generator().set_state(generator_state)
    except (TypeError, ValueError, AttributeError, LookupError, OverflowError) as error:
        raise StoreError(f"The loader's state is damaged: {error}") from None
    _check_settings(
        _parts(order, len(shards)), _parts(stateful, settings.get("dataset_copies") or 0)
    )
    position = Position(
        state["seed"], state["epoch"], shards, state["batches"], order, state["peeks"]
    )
    if settings["length"] is not None and position.batches > settings["length"]:
        raise StoreError(
            f"The loader's state is damaged: it is at batch {position.batches} "
            f"of {settings['length']}."
        )
    return LoaderState(
        copy.deepcopy(position), state["last_epoch"], state["epochs"], state["seeds_each_batch"]
    )


def _migrated(state: Any) -> Any:
    if not isinstance(state, Mapping) or state.get("version") != 1:
        return state
    last: Any = state.get("last_epoch")
    epochs = last + 1 if is_whole(last) else last
    return {**state, "version": 2, "peeks": 0, "epochs": epochs, "seeds_each_batch": True}


def _shard(streams: str | None = None, **fields: Any) -> Shard:
    return Shard(**fields, streams=None if streams is None else Streams.from_json(streams))


def _parts(order: Order | StatefulSamplers, shards: int) -> dict[str, Any]:
    return {"samplers": len(order.samplers), "generators": len(order.generators), "shards": shards}


def _check_fields(state: Any) -> None:
    if not isinstance(state, Mapping):
        raise MismatchError(f"A loader's state is a dict, not {type(state).__name__}.")
    if state.get("version", _VERSION) != _VERSION:
        raise StoreError(
            f"The loader's state has format version {state['version']}, and this nove reads "
            f"up to version {_VERSION}. Upgrade nove."
        )
    missing = [name for name in _FIELDS if name not in state]
    if missing:
        raise MismatchError(
            f"This is not a DataLoader's state: it has no {', '.join(missing)}.", missing=missing
        )
    damaged = [name for name in _COUNTS if not is_whole(state[name], least=0)]
    if not isinstance(state["loader"], Mapping):
        damaged.append("loader")
    if type(state["seeds_each_batch"]) is not bool:
        damaged.append("seeds_each_batch")
    if not damaged and state["peeks"] > state["epoch"]:
        damaged.append("peeks")
    if damaged:
        raise StoreError(f"The loader's state is damaged: {damaged[0]} is {state[damaged[0]]!r}.")


def _check_settings(saved: Mapping[str, Any], ours: dict[str, Any]) -> None:
    differing = [name for name, value in ours.items() if saved.get(name) != value]
    if differing:
        lines = [f"  {name}  saved {saved.get(name)}, loader {ours[name]}\n" for name in differing]
        raise MismatchError(
            f"The saved state does not fit this DataLoader.\n{''.join(lines)}Nothing was loaded. "
            "Build the loader as it was, or leave it out of the restore to start a new epoch.",
            mismatched=differing,
        )
