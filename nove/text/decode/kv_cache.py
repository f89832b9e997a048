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
    """Each layer's keys and values, or recurrent state, for a sequence's first `length` tokens.

    A layer with a sliding window keeps all its keys too, so that a session can go back.
    """

    long = False
    """Whether its tokens were read as part of a sequence past the model's `short_context`."""

    def __init__(self) -> None:
        self.length = 0
        self.buffers: Buffers = {}
        """Keys and values, `(1, heads, capacity, width)`. What lies past `length` means nothing."""
        self.recurrent: RecurrentStates = {}
        """These, or an encoder's keys and values, are never written to, so copies share them."""

    def used(self) -> Buffers:
        """Views of the keys and values that count."""
        end = self.length
        return {layer: (k[:, :, :end], v[:, :, :end]) for layer, (k, v) in self.buffers.items()}

    def copy(self, device: devices.device | None = None) -> KVCache:
        """An independent cache, on `device` or else where this one is."""

        def copied(x: Tensor) -> Tensor:
            return x.to(device=device).clone(memory_format=ROW_MAJOR)

        other = KVCache()
        other.length, other.long = self.length, self.long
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


def _causal_mask(like: Tensor, new: int, earlier: int, window: int | None) -> Tensor | None:
    """What hides later keys, and those outside the window. None where `is_causal` will do."""
    slides = window is not None and earlier + new > window
    if not earlier and not slides:
        return None
    hidden = like.new_full((new, earlier + new), -inf, dtype=dtypes.float32)
    later = hidden.triu(earlier + 1)
    return later + hidden.tril(earlier - window) if window and slides else later


class _Span(NamedTuple):
    """One sequence's part of the row, and its new recurrent states."""

    cache: KVCache
    start: int
    stop: int
    recurrent: RecurrentStates


class PackedCache:
    """The `cache` of one forward pass. No sequence's cache changes its meaning until `commit`.

    `counts` are the sequences' new tokens, and `totals` their lengths once all is read.
    """

    def __init__(
        self, caches: Sequence[KVCache], counts: Sequence[int], totals: Sequence[int] = ()
    ) -> None:
        self._spans, start = [], 0
        for cache, count in zip(caches, counts, strict=True):
            self._spans.append(_Span(cache, start, start + count, {}))
            start += count
        self._totals = totals or [cache.length + n for cache, n in zip(caches, counts, strict=True)]
        self._masks: dict[tuple[int, int, int | None], Tensor | None] = {}

    def lengths(self, positions: Tensor) -> Tensor:
        """For each new token, the length of its sequence, with the tokens that are yet to come."""
        spans = zip(self._spans, self._totals, strict=True)
        return cat([positions.new_full((1, s.stop - s.start), total) for s, total in spans], 1)

    def sizes(self) -> set[tuple[int, int]]:
        """The sequences' numbers of earlier and of new tokens."""
        return {(cache.length, stop - start) for cache, start, stop, _ in self._spans}

    def each(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(cache, *inputs)` for each sequence. All are `(1, heads, new tokens, width)`."""
        if len(self._spans) == 1:
            return function(self._spans[0].cache, *inputs)
        results = [
            function(cache, *(x[:, :, start:stop] for x in inputs)).transpose(1, 2)
            for cache, start, stop, _ in self._spans
        ]
        return cat(results, 1).transpose(1, 2)

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        """Causal attention over `(1, heads, new tokens, width)` and each sequence's own past."""

        def own(cache: KVCache, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            keys, values = cache.write(layer, key, value)
            earlier = cache.length if window is None else min(cache.length, window - 1)
            if first := cache.length - earlier:
                keys, values = keys[:, :, first:], values[:, :, first:]
            if (sizes := (shape_of(query)[2], earlier, window)) not in self._masks:
                self._masks[sizes] = _causal_mask(query, *sizes)
            mask = self._masks[sizes]
            return scaled_dot_product_attention(
                query, keys, values, mask, is_causal=mask is None, scale=scale, enable_gqa=True
            )

        return self.each(own, query, key, value)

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
