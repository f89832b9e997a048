"""Random streams. Draws on every device derive from one host stream, so one state saves them."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove.errors import ArgumentError

_WORD = 16
_STATE_BYTES = 6 * _WORD


class Stream:
    """A seeded PCG64 stream, made on first use because importing `numpy.random` is slow."""

    def __init__(self, seed: int | None = None) -> None:
        self.reseed(int.from_bytes(os.urandom(8)) >> 1 if seed is None else seed)
        self.seeded = seed is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of version 1 has `_branches`, and no `rewound_to`.
        vars(self).update({"rewound_to": "", "branches": state.pop("_branches", 0)} | state)

    def reseed(self, seed: int) -> None:
        """Start again from `seed`. A negative seed counts from 2**64."""
        self.seed = seed % 2**64
        self.seeded = True
        self.rewound_to = ""
        """The state, in hex, that the script has last set. A checkpoint's restore leaves it."""
        self.branches = 0
        self._numpy: np.random.Generator | None = None

    @property
    def numpy(self) -> np.random.Generator:
        """The NumPy generator that holds the position."""
        if self._numpy is None:
            self._numpy = np.random.Generator(np.random.PCG64(self.seed))
        return self._numpy

    def key(self) -> int:
        """Draw 63 bits, to seed a counter-based kernel or another stream."""
        return int(self.numpy.bit_generator.random_raw()) >> 1

    def branch(self) -> int:
        """63 bits that are new at each call, as from `key`, but later draws stay as they were."""
        self.branches += 1
        return int(np.random.SeedSequence(self.get_state()).generate_state(1, np.uint64)[0]) >> 1

    def get_state(self) -> Array:
        """The seed, the position and the number of branches, as an array of bytes."""
        state = self.numpy.bit_generator.state
        position = state["state"]
        words = (
            self.seed,
            position["state"],
            position["inc"],
            state["has_uint32"],
            state["uinteger"],
            self.branches,
        )
        return np.frombuffer(b"".join(w.to_bytes(_WORD, "little") for w in words), np.uint8).copy()

    def set_state(self, state: Array) -> None:
        """Go back to what `get_state` returned."""
        if state.dtype != np.uint8 or state.shape != (_STATE_BYTES,):
            raise ArgumentError(
                f"A random state is {_STATE_BYTES} uint8 values from nove's get_rng_state, "
                f"not {state.dtype} of shape {state.shape}."
            )
        seed, position, increment, has_half, half, branches = (
            int.from_bytes(word.tobytes(), "little") for word in state.reshape(-1, _WORD)
        )
        self.numpy.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": position, "inc": increment},
            "has_uint32": has_half,
            "uinteger": half,
        }
        self.seed, self.seeded, self.branches = seed, True, branches


class _Current(threading.local):
    stream = Stream()


_current = _Current()


def current_stream() -> Stream:
    """The process's stream, unless this thread is inside `using_stream`."""
    return _current.stream


@contextmanager
def using_stream(stream: Stream) -> Iterator[None]:
    """Take this thread's draws from `stream`, leaving other threads' draws alone."""
    outer, _current.stream = _current.stream, stream
    try:
        yield
    finally:
        _current.stream = outer
