"""What a model remembers of a sequence, and the cache that serves several in one forward pass.

The new tokens of all the sequences lie side by side in one row, so that a linear layer sees one
matrix. Only the layers that look back, through `attend` or `recur`, take the row apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, array_of, wrap
from nove.backend import devices
from nove.backend.dtypes import Array, compute_type
from nove.kernels.attention import attention
from nove.kernels.decoding import attend_next
from nove.ops.join import cat

Carried: TypeAlias = Any
"""A recurrent layer's state: a tensor, or tuples, lists and dicts of them."""

_LEAST_ROOM = 64


class Memory:
    """What the layers have kept of a sequence's first `length` tokens."""

    def __init__(self) -> None:
        self.length = 0
        self.attended: dict[int, tuple[Array, Array]] = {}
        """Keys and values, `(1, heads, room, width)`. What lies past `length` means nothing."""
        self.carried: dict[int | str, Carried] = {}
        """These are replaced and never written to, so copies share them."""

    def used(self) -> dict[int, tuple[Array, Array]]:
        """Views of the keys and values that count."""
        end = self.length
        return {layer: (k[:, :, :end], v[:, :, :end]) for layer, (k, v) in self.attended.items()}

    def copy(self, device: devices.device | None = None) -> Memory:
        """A memory that goes its own way, on `device` or else where this one is."""

        def own(array: Array) -> Array:
            return array.copy() if device is None else devices.move(array, device).copy()

        twin = Memory()
        twin.length = self.length
        twin.attended = {layer: (own(k), own(v)) for layer, (k, v) in self.used().items()}
        twin.carried = _each_tensor(self.carried, lambda tensor: tensor.to(device=device))
        return twin

    def room(self, layer: int, count: int) -> tuple[Array, Array]:
        """A layer's keys and values, with room for `count` more tokens."""
        (keys, values), end = self.attended[layer], self.length + count
        if keys.shape[2] < end:
            room = end + max(end // 2, _LEAST_ROOM)
            keys, values = _grown(keys, self.length, room), _grown(values, self.length, room)
            self.attended[layer] = keys, values
        return keys, values

    def keep(self, layer: int, key: Array, value: Array) -> tuple[Array, Array]:
        """Write after the first `length` tokens, and give the keys and values up to there."""
        start, end = self.length, self.length + key.shape[2]
        self.attended.setdefault(layer, (key[:, :, :0], value[:, :, :0]))
        keys, values = self.room(layer, key.shape[2])
        keys[:, :, start:end] = key
        values[:, :, start:end] = value
        return keys[:, :, :end], values[:, :, :end]


def _grown(old: Array, used: int, room: int) -> Array:
    shape = (*old.shape[:2], room, old.shape[3])
    new = devices.create(devices.device_of(old), lambda xp: xp.empty(shape, old.dtype))
    new[:, :, :used] = old[:, :, :used]
    return new


def _each_tensor(value: Carried, change: Callable[[Tensor], Tensor]) -> Carried:
    if isinstance(value, dict):
        return {key: _each_tensor(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_each_tensor(item, change) for item in value)
    return change(value) if isinstance(value, Tensor) else value


class _Share(NamedTuple):
    """One sequence's part of the row."""

    memory: Memory
    start: int
    stop: int
    carried: dict[int | str, Carried]


class PackedCache:
    """The `cache` of one forward pass. No memory changes its meaning until `commit`."""

    def __init__(self, memories: Sequence[Memory], counts: Sequence[int]) -> None:
        self._shares, start = [], 0
        for memory, count in zip(memories, counts, strict=True):
            self._shares.append(_Share(memory, start, start + count, {}))
            start += count
        self._masks: dict[int, Array] = {}
        self.lengths = np.array([memory.length for memory in memories], np.int64)
        self._decoding = start == len(memories) and bool(self.lengths.all())

    def rooms(self) -> list[Array]:
        """All the arrays that `attend` will use if each sequence goes on by one token, or none."""
        memories = [share.memory for share in self._shares] if self._decoding else []
        return [x for each in memories for layer in each.attended for x in each.room(layer, 1)]

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Causal attention over `(1, heads, new tokens, width)` and each sequence's own past."""
        q, k, v = array_of(query), array_of(key), array_of(value)
        if self._decoding:
            rooms = [share.memory.room(layer_index, 1) for share in self._shares]
            kept = [room[0] for room in rooms], [room[1] for room in rooms]
            new = q[0].swapaxes(0, 1), k[0].swapaxes(0, 1), v[0].swapaxes(0, 1)
            return wrap(attend_next(*new, *kept, self.lengths, scale).swapaxes(0, 1)[None])
        results = []
        for memory, start, stop, _ in self._shares:
            keys, values = memory.keep(layer_index, k[:, :, start:stop], v[:, :, start:stop])
            results.append(self._attention(q[:, :, start:stop], keys, values, start, scale))
        if len(results) == 1:
            return wrap(results[0])
        by_position = [result.swapaxes(1, 2) for result in results]
        return wrap(devices.namespace(q).concatenate(by_position, axis=1).swapaxes(1, 2))

    def _attention(self, query: Array, key: Array, value: Array, start: int, scale: float) -> Array:
        new, total = query.shape[2], key.shape[2]
        if new == total:
            return attention(query, key, value, None, True, scale)[0]
        if start not in self._masks:  # the kernel's own causal mask knows of no earlier keys
            mask = np.triu(np.full((new, total), -inf, compute_type(query.dtype)), total - new + 1)
            self._masks[start] = devices.move(mask[None, None], devices.device_of(query))
        return attention(query, key, value, self._masks[start], False, scale)[0]

    def recur(
        self,
        layer_index: int | str,
        function: Callable[..., tuple[Tensor, Carried]],
        *inputs: Tensor,
    ) -> Tensor:
        """`function(state or None, *inputs) -> (output, new state)`, for each sequence by itself.

        The inputs and the output are `(1, new tokens, ...)`. A layer with several states gives
        each a name of its own. `function` must not write to the old state. Tuples stay tuples, and
        lists become them.
        """
        outputs = []
        for memory, start, stop, carried in self._shares:
            own = inputs if len(self._shares) == 1 else [x[:, start:stop] for x in inputs]
            output, state = function(memory.carried.get(layer_index), *own)
            # A view, such as of the last token, would keep the whole row alive.
            carried[layer_index] = _each_tensor(state, Tensor.clone) if stop > 1 else state
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else cat(outputs, 1)

    def commit(self) -> None:
        """Count the new tokens as remembered."""
        for memory, start, stop, carried in self._shares:
            memory.carried, memory.length = memory.carried | carried, memory.length + stop - start
