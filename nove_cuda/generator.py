"""Random draws from a counter-based generator, which has no state to set up."""

from __future__ import annotations

from itertools import count
from math import prod

from nove.backend.dtypes import FLOAT32, FLOAT64, INT64, Array, NumpyDType
from nove.errors import ArgumentError
from nove_cuda.launch import UNTYPED, VECTOR_BYTES, cupy, launch_each


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class Philox:
    """The methods of NumPy's `Generator` that nove uses. Each key of 63 bits has its own draws."""

    def __init__(self, key: int) -> None:
        self._key, self._turns = key, count()

    def _floats(self, name: str, shape: tuple[int, ...], dtype: NumpyDType) -> Array:
        vectors = -(-prod(shape) * dtype.itemsize // VECTOR_BYTES)
        result = cupy().ndarray(shape, dtype, cupy().cuda.alloc(vectors * VECTOR_BYTES))
        if vectors:
            kernel = f"random.draw_{name} REAL={'float' if dtype == FLOAT32 else 'double'}"
            launch_each(kernel, UNTYPED, vectors, result, vectors, self._key, next(self._turns))
        return result

    def random(self, shape: tuple[int, ...], dtype: NumpyDType = FLOAT64) -> Array:
        """Uniform in [0, 1)."""
        return self._floats("uniform", shape, dtype)

    def standard_normal(self, shape: tuple[int, ...], dtype: NumpyDType = FLOAT64) -> Array:
        """With mean 0 and variance 1."""
        return self._floats("normal", shape, dtype)

    def integers(self, low: int, high: int, shape: tuple[int, ...]) -> Array:
        """Uniform in [low, high)."""
        if not -(2**63) <= low < high <= 2**63:
            raise ArgumentError(f"Random integers must fit in int64, and [{low}, {high}) does not.")
        result = cupy().ndarray(shape, INT64)
        if size := result.size:
            draw = self._key, next(self._turns), low, _signed(high - low)
            launch_each("random.draw_integers REAL=float", UNTYPED, size, result, size, *draw)
        return result
