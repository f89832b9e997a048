"""nove's, NumPy's and Python's random streams, which loaders seed and checkpoints save."""

from __future__ import annotations

import hashlib
import json
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nove.backend.random import Stream, current_stream, using_stream


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that depends on each of `parts`, and on nothing else."""
    text = " ".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


class SeedSource:
    """Where a loader takes its seed: a branch of a stream, until the script reseeds the stream."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._start = stream.seed, stream.rewound_to
        self._seed = stream.branch()
        # Tells apart the loaders of one stream, and is the same in each launch of a script.
        self._name = self._seed if stream.seeded else stream.branches

    def seed(self) -> int:
        """The seed for the stream as it was last seeded or set, whatever was drawn since."""
        stream = self._stream
        if (start := (stream.seed, stream.rewound_to)) != self._start:
            self._start, self._seed = start, derive_seed(self._name, *start)
            if stream.rewound_to:
                stream.branch()  # so that the next launch's state differs, even with no draws
        return self._seed


class Streams:
    """nove's, NumPy's and Python's streams for a sampler or dataset, kept between batches."""

    def __init__(self, states: dict[str, Any]) -> None:
        self.states = states

    @classmethod
    def seeded(cls, *parts: int | str) -> Streams:
        """The streams that `seeded_streams` starts with."""
        with seeded_streams(*parts):
            return cls(_states())

    @classmethod
    def from_json(cls, text: str) -> Streams:
        """What `to_json` was called on. Anything else raises."""
        with (streams := cls(json.loads(text))).active():
            return streams

    def to_json(self) -> str:
        """The three states."""
        return json.dumps(self.states, default=np.ndarray.tolist)

    def reseeded_since(self, start: Streams) -> dict[str, int]:
        """A seed for each stream that differs from `start`'s, made from its state."""
        ours, theirs = json.loads(self.to_json()), json.loads(start.to_json())
        return {name: derive_seed(str(ours[name])) for name in ours if ours[name] != theirs[name]}

    def reseed(self, seeds: Mapping[str, int], epoch: int) -> None:
        """Start the named streams again."""
        for name, seed in seeds.items():
            self.states[name] = Streams.seeded(seed, epoch).states[name]

    @contextmanager
    def active(self) -> Iterator[None]:
        """A block that draws from these streams, and may seed them."""
        with _streams_put_back(Stream(0)):
            _set_states(self.states)
            yield
            self.states = _states()


@contextmanager
def seeded_streams(*parts: int | str) -> Iterator[None]:
    """Seed nove's, NumPy's and Python's streams from `parts`, and put them back afterwards."""
    seed = derive_seed(*parts)
    with _streams_put_back(Stream(seed)):
        # Both are Mersenne Twisters, which would give the same draws from the same words.
        np.random.seed(np.array([seed & 0xFFFFFFFF, seed >> 32, 0], np.uint32))
        random.seed(seed)
        yield


@contextmanager
def _streams_put_back(stream: Stream) -> Iterator[None]:
    numpy_state, python_state = _numpy_state(), random.getstate()
    try:
        with using_stream(stream):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def read_streams() -> dict[str, Any]:
    """The three streams' states, as a manifest's JSON holds them."""
    states = json.loads(Streams(_states()).to_json())
    return states | {"nove": bytes(states["nove"]).hex()}


def write_streams(states: dict[str, Any]) -> None:
    """Go back to what `read_streams` gave."""
    _set_states(states | {"nove": list(bytes.fromhex(states["nove"]))})


def _set_states(states: Mapping[str, Any]) -> None:
    np.random.set_state(states["numpy"])
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words), gaussian))
    current_stream().set_state(np.array(states["nove"], np.uint8))


def _states() -> dict[str, Any]:
    ours = current_stream().get_state()
    return {"nove": ours, "numpy": _numpy_state(), "python": random.getstate()}


def _numpy_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].tolist()  # set_state reads a list faster
    return state
