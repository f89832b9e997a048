"""Draws from a PCG64 stream on the host, whose position is an array."""

from __future__ import annotations

import numpy as np

from nove.backend.dtypes import FLOAT32, Array
from nove.backend.table import exact_kernel, expects

_WORD, _HALF = (1 << 64) - 1, (1 << 32) - 1


def position_of(source: np.random.Generator) -> Array:
    """The state and the increment, low word first, and the last 32 bits, less 2**32 once used."""
    state = source.bit_generator.state
    numbers = state["state"]["state"], state["state"]["inc"]
    words = [number >> shift & _WORD for number in numbers for shift in (0, 64)]
    words.append(state["uinteger"] - (0 if state["has_uint32"] else 1 << 32) & _WORD)
    return np.array(words, np.uint64).view(np.int64)


def move_to(source: np.random.Generator, position: Array) -> None:
    """Undo `position_of`."""
    *words, left = map(int, position)
    state, increment = (words[at] & _WORD | (words[at + 1] & _WORD) << 64 for at in (0, 2))
    source.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment},
        "has_uint32": int(left >= 0),
        "uinteger": left & _HALF,
    }


@expects(target="*S", position="int64 5", writes=["target", "position"])
@exact_kernel
def fill_normal(target: Array, position: Array) -> None:
    """Fill with NumPy's standard normal float32 draws, and move `position` past them."""
    source = np.random.Generator(np.random.PCG64(0))
    move_to(source, position)
    if target.dtype == FLOAT32 and target.flags.carray:
        source.standard_normal(dtype=FLOAT32, out=target)
    else:
        target[...] = source.standard_normal(target.shape, FLOAT32)
    position[...] = position_of(source)
