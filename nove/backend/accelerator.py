"""What the backends of devices that run behind the host share."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from nove.backend.determinism import are_deterministic_algorithms_enabled
from nove.backend.devices import Backend, IndexRange
from nove.backend.dtypes import FLOAT64, INT64, Array, is_floating
from nove.backend.trees import map_leaves


class Accelerator(Backend):
    """A device whose values the host must wait for, and whose library is CuPy or like it.

    Index checks stay on the device, and raise at the next transfer to the host or `synchronize`.
    """

    def __init__(self) -> None:
        self._extremes: dict[IndexRange, tuple[Array, Array]] = {}
        self._lock = threading.Lock()

    def download(self, array: Array) -> Array:
        """A NumPy copy, made once the device has computed the values."""
        raise NotImplementedError

    def wait(self) -> None:
        """Return when the device is idle."""
        raise NotImplementedError

    def to_host(self, array: Array) -> Array:
        self._raise_deferred()
        return self.download(array)

    def synchronize(self) -> None:
        self.wait()
        self._raise_deferred()

    def check_indices(self, indices: Array, allowed: IndexRange) -> None:
        indices = indices.astype(INT64, copy=False)
        least, most = indices.min(), indices.max()
        with self._lock:
            if earlier := self._extremes.get(allowed):
                least, most = self.xp.minimum(least, earlier[0]), self.xp.maximum(most, earlier[1])
            self._extremes[allowed] = least, most

    def checked_ranges(self) -> list[tuple[IndexRange, list[int]]]:
        """The ranges checked since the last call, each with any index found outside it."""
        with self._lock:
            extremes, self._extremes = self._extremes, {}
        return [(key, [int(self.download(x)) for x in pair]) for key, pair in extremes.items()]

    def _raise_deferred(self) -> None:
        for allowed, values in self.checked_ranges():
            try:
                allowed.check(*values)
            except IndexError as error:
                error.add_note(
                    f"The {self.name} device reports this at the first read after the op. "
                    "What was computed since then, updated weights included, is wrong."
                )
                raise

    def _scatter_add_in_order(self, *arguments: Any) -> Array:
        on_host = map_leaves(
            lambda x: self.to_host(x) if type(x) is self.array_type else x, arguments
        )
        Backend().scatter_add(*on_host)
        return self.xp.asarray(on_host[0])

    def scatter_add(self, target: Array, key: Any, values: Array) -> None:
        if are_deterministic_algorithms_enabled():
            target[...] = self._scatter_add_in_order(target, key, values)
            return None
        if is_floating(target.dtype):
            return super().scatter_add(target, key, values)
        if target.dtype.kind == "c":
            super().scatter_add(target.real, key, values.real)
            return super().scatter_add(target.imag, key, values.imag)
        # Atomic addition lacks most integer types, and wraps alike in all of them.
        total = target.astype(INT64).view(np.uint64)
        super().scatter_add(total, key, values.astype(INT64).view(np.uint64))
        target[...] = total.view(INT64).astype(target.dtype)

    def combined_at(self, x: Array, places: Array, values: Array, combine: str) -> Array:
        # No atomic operation does these, and CuPy's maximum of float64 is rounded to float32.
        if combine == "multiply" or not is_floating(x.dtype) or x.dtype == FLOAT64:
            x, places, values = map(self.to_host, (x, places, values))
            return self.xp.asarray(Backend().combined_at(x, places, values, combine))
        # An atomic maximum loses NaN.
        missing = self.xp.where(self.xp.isnan(x), x, 0)
        super().scatter_add(missing, places, self.xp.where(self.xp.isnan(values), values, 0))
        return super().combined_at(x, places, values, combine) + missing

    def fft(self, routine: str, x: Array, lengths: list[int], axes: Any, norm: str) -> Array:
        return getattr(self.xp.fft, routine)(x, lengths, axes, norm)

    def generator(self, stream: np.random.Generator) -> Any:
        return self.xp.random.default_rng(int(stream.integers(2**63)))
