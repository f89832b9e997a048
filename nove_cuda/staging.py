"""Numbers that change from one replay of a compiled step to the next, kept on the GPU.

A kernel that reads its dropout key, step count or rate from there has the same arguments at each
replay, which is what a CUDA graph needs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nove.backend.dtypes import Array
from nove_cuda.launch import UNTYPED, cupy, launch

_MOST_WORDS = 256  # as in `source/numbers.cu`


class _Key(int):
    address: int
    memory: Any


class _Real(float):
    address: int
    memory: Any


class _Staged(np.ndarray[Any, Any]):
    """A 0-d array on the host, whose item is a number with the `address` of its copy."""

    number: Any

    def item(self, *args: Any) -> Any:
        return self.number


def staged(arrays: list[Array]) -> list[Array]:
    """0-d int64 and float64 arrays of the host, each with a copy on the GPU."""
    memory, results = cupy().cuda.alloc(8 * len(arrays)), []
    for at, array in enumerate(arrays):
        result = array.view(_Staged)
        result.number = number = (_Key if array.dtype.kind == "i" else _Real)(array.item())
        number.address, number.memory = memory.ptr + 8 * at, memory
        results.append(result)
    for start in range(0, len(arrays), _MOST_WORDS):
        part = arrays[start : start + _MOST_WORDS]
        words = b"".join([x.tobytes() for x in part])
        launch("numbers.put_words", UNTYPED, 1, 32, memory.ptr + 8 * start, len(part), words)
    return results
