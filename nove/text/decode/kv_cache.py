"""The KV cache of one sequence, and the cache that serves several in one forward pass.

The new tokens of all the sequences lie side by side in one row, so that a linear layer sees one
matrix. Only the layers that look back, through `attend` or `recur`, take the row apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.backend import devices, dtypes
from nove.backend.trees import map_leaves
from nove.ops.attention import scaled_dot_product_attention
from nove.ops.conversion import ROW_MAJOR
from nove.ops.decoding import attend_next, cache_append
from nove.ops.join import cat
from nove.ops.protocols import constant

RecurrentState: TypeAlias = Any
"""A recurrent layer's state: a tensor, or tuples, lists and dicts of them."""

_LEAST_SPARE = 64  # tokens


class KVCache:
    """Each layer's keys and values, or recurrent state, for a sequence's first `length` tokens."""

    def __init__(self) -> None:
        self.length = 0
        self.buffers: dict[int, tuple[Tensor, Tensor]] = {}
        """Keys and values, `(1, heads, capacity, width)`. What lies past `length` means nothing."""
        self.recurrent: dict[int | str, RecurrentState] = {}
        """These are replaced and never written to, so copies share them."""

    def used(self) -> dict[int, tuple[Tensor, Tensor]]:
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
                cache_append(new, old, 0)
        return self.buffers[layer]

    def write(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write after the first `length` tokens, and give the keys and values up to there."""
        count = shape_of(key)[2]
        if layer not in self.buffers:
            self.buffers[layer] = _new_buffer(key, count), _new_buffer(value, count)
        keys, values = self.reserve(layer, count)
        return cache_append(keys, key, self.length), cache_append(values, value, self.length)


def _new_buffer(like: Tensor, tokens: int) -> Tensor:
    """An empty buffer for `tokens`, with capacity to spare."""
    batch, heads, _, width = shape_of(like)
    return like.new_empty((batch, heads, tokens + max(tokens // 2, _LEAST_SPARE), width))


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
    recurrent: dict[int | str, RecurrentState]


class PackedCache:
    """The `cache` of one forward pass. No sequence's cache changes its meaning until `commit`."""

    def __init__(self, caches: Sequence[KVCache], counts: Sequence[int]) -> None:
        self._spans, start = [], 0
        for cache, count in zip(caches, counts, strict=True):
            self._spans.append(_Span(cache, start, start + count, {}))
            start += count
        self._masks: dict[int, Tensor] = {}
        lengths = [cache.length for cache in caches]
        self.lengths = constant(np.array(lengths), dtypes.INT64, devices.CPU)
        self._decoding = start == len(caches) and all(lengths)

    def kv_buffers(self) -> list[Tensor]:
        """Each layer's KV-cache buffers, grown to hold one more token. Empty during prefill."""
        caches = [span.cache for span in self._spans] if self._decoding else []
        return [x for cache in caches for layer in cache.buffers for x in cache.reserve(layer, 1)]

    def attend(
        self, layer_index: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Causal attention over `(1, heads, new tokens, width)` and each sequence's own past."""
        if self._decoding:
            buffers = [span.cache.reserve(layer_index, 1) for span in self._spans]
            keys, values = map(list, zip(*buffers, strict=True))
            return attend_next(query, key, value, keys, values, self.lengths, scale)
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
            recurrent[layer_index] = _each_tensor(state, Tensor.clone) if stop > 1 else state
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else cat(outputs, 1)

    def commit(self) -> None:
        """Count the new tokens as cached."""
        for cache, start, stop, recurrent in self._spans:
            cache.recurrent, cache.length = cache.recurrent | recurrent, cache.length + stop - start
