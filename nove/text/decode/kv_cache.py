"""The KV cache of one sequence, and the cache that serves several in one forward pass.

The new tokens of all the sequences lie side by side in one row, so that a linear layer sees one
matrix. Only the layers that look back, through `attend` or `recur`, take the row apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

from nove.autograd.tensor import Tensor, shape_of
from nove.autograd.views import overwrite
from nove.backend import devices, dtypes
from nove.backend.trees import map_leaves
from nove.ops.attention import scaled_dot_product_attention
from nove.ops.conversion import ROW_MAJOR
from nove.ops.join import cat

RecurrentState: TypeAlias = Any
"""A recurrent layer's state: a tensor, or tuples, lists and dicts of them."""

RecurrentStates: TypeAlias = dict[int | str, RecurrentState]
Buffers: TypeAlias = dict[int, tuple[Tensor, Tensor]]

_LEAST_CAPACITY = 256  # tokens


class KVCache:
    """Each layer's keys and values, or recurrent state, for a sequence's first `length` tokens."""

    def __init__(self) -> None:
        self.length = 0
        self.buffers: Buffers = {}
        """Keys and values, `(1, heads, capacity, width)`. What lies past `length` means nothing."""
        self.recurrent: RecurrentStates = {}
        """These are replaced and never written to, so copies share them."""

    def used(self) -> Buffers:
        """Views of the keys and values that count."""
        end = self.length
        return {layer: (k[:, :, :end], v[:, :, :end]) for layer, (k, v) in self.buffers.items()}

    def copy(self, device: devices.device | None = None) -> KVCache:
        """An independent cache, on `device` or else where this one is."""

        def copied(x: Tensor) -> Tensor:
            return x.to(device=device).clone(memory_format=ROW_MAJOR)

        other = KVCache()
        other.length = self.length
        other.buffers = {layer: (copied(k), copied(v)) for layer, (k, v) in self.used().items()}
        other.recurrent = _each_tensor(self.recurrent, lambda x: x.to(device=device))
        return other

    def reserve(self, layer: int, count: int) -> tuple[Tensor, Tensor]:
        """A layer's buffers, grown if need be to hold `count` more tokens."""
        (keys, values), end = self.buffers[layer], self.length + count
        if shape_of(keys)[2] < end:
            self.buffers[layer] = larger = _new_buffer(keys, end), _new_buffer(values, end)
            for new, old in zip(larger, (keys, values), strict=True):
                overwrite(new[:, :, : self.length], old[:, :, : self.length])
        return self.buffers[layer]

    def write(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write after the first `length` tokens, and give the keys and values up to there."""
        count = shape_of(key)[2]
        if layer not in self.buffers:
            self.buffers[layer] = _new_buffer(key, count), _new_buffer(value, count)
        keys, values = self.reserve(layer, count)
        end = self.length + count
        overwrite(keys[:, :, self.length : end], key)
        overwrite(values[:, :, self.length : end], value)
        return keys[:, :, :end], values[:, :, :end]

    def for_one_more(self) -> Buffers:
        """All the buffers, grown if need be to hold one more token."""
        return {layer: self.reserve(layer, 1) for layer in self.buffers}

    def advance(self, count: int, states: RecurrentStates) -> None:
        """Count new tokens as cached, with the recurrent states that they have led to."""
        self.recurrent = self.recurrent | _each_tensor(states, lambda x: x)
        self.length += count


def _new_buffer(like: Tensor, tokens: int) -> Tensor:
    """An empty buffer for more than `tokens`. Capacities are few, since each needs a trace."""
    batch, heads, _, width = shape_of(like)
    return like.new_empty((batch, heads, max(1 << tokens.bit_length(), _LEAST_CAPACITY), width))


def _each_tensor(state: RecurrentState, change: Callable[[Tensor], Tensor]) -> RecurrentState:
    return map_leaves(
        lambda leaf: change(leaf) if isinstance(leaf, Tensor) else leaf,
        state,
        lambda _, items: items if isinstance(items, dict) else tuple(items),
    )


class _Span(NamedTuple):
    """One sequence's part of the row, and its new recurrent states."""

    cache: KVCache
    start: int
    stop: int
    recurrent: RecurrentStates


class PackedCache:
    """The `cache` of one forward pass. No sequence's cache changes its meaning until `commit`."""

    def __init__(self, caches: Sequence[KVCache], counts: Sequence[int]) -> None:
        self._spans, start = [], 0
        for cache, count in zip(caches, counts, strict=True):
            self._spans.append(_Span(cache, start, start + count, {}))
            start += count
        self._masks: dict[int, Tensor] = {}

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Causal attention over `(1, heads, new tokens, width)` and each sequence's own past."""
        results = [self._prefill(s, layer_index, query, key, value, scale) for s in self._spans]
        if len(results) == 1:
            return results[0]
        return cat([result.transpose(1, 2) for result in results], 1).transpose(1, 2)

    def _prefill(
        self, span: _Span, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        cache, start, stop, _ = span
        if len(self._spans) > 1:
            query, key, value = (x[:, :, start:stop] for x in (query, key, value))
        keys, values = cache.write(layer, key, value)
        if cache.length and start not in self._masks:  # `is_causal` knows of no earlier keys
            shape = stop - start, keys.shape[2]
            hidden = query.new_full(shape, -inf, dtype=dtypes.float32)
            self._masks[start] = hidden.triu(cache.length + 1)
        mask = self._masks.get(start)
        return scaled_dot_product_attention(
            query, keys, values, mask, is_causal=mask is None, scale=scale, enable_gqa=True
        )

    def recur(
        self,
        layer_index: int | str,
        function: Callable[..., tuple[Tensor, RecurrentState]],
        *inputs: Tensor,
    ) -> Tensor:
        """`function(state or None, *inputs) -> (output, new state)`, for each sequence by itself.

        The inputs and the output are `(1, new tokens, ...)`. A layer with several states gives
        each a name of its own. `function` must not write to the old state. Tuples stay tuples, and
        lists become them.
        """
        outputs = []
        for cache, start, stop, recurrent in self._spans:
            own = inputs if len(self._spans) == 1 else [x[:, start:stop] for x in inputs]
            output, state = function(cache.recurrent.get(layer_index), *own)
            # A view, such as of the last token, would keep the whole row alive.
            recurrent[layer_index] = _each_tensor(state, Tensor.clone)
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else cat(outputs, 1)

    def commit(self) -> None:
        """Count the new tokens as cached."""
        for cache, start, stop, recurrent in self._spans:
            cache.advance(stop - start, recurrent)
