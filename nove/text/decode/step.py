"""The forward pass that reads one more token of each sequence. An engine compiles it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nove.autograd.tensor import Tensor
from nove.models.decoder import Decoder
from nove.ops.decoding import attend_next
from nove.ops.join import cat
from nove.text.decode.eval_mode import for_evaluation
from nove.text.decode.kv_cache import Buffers, RecurrentState, RecurrentStates


class _StepCache:
    """The `cache` of such a pass. All that changes between passes is in its tensors."""

    def __init__(
        self, lengths: Tensor, buffers: Sequence[Buffers], states: Sequence[RecurrentStates]
    ) -> None:
        self._lengths, self._buffers, self._states = lengths, buffers, states
        self.new_states: list[RecurrentStates] = [{} for _ in states]

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        keys, values = map(list, zip(*(own[layer] for own in self._buffers), strict=True))
        return attend_next(query, key, value, keys, values, self._lengths, scale, window or 0)

    def lengths(self, positions: Tensor) -> Tensor:
        return positions + 1

    def recur(
        self,
        layer_index: int | str,
        function: Callable[..., tuple[Tensor, RecurrentState]],
        *inputs: Tensor,
    ) -> Tensor:
        outputs = []
        for at, (old, new) in enumerate(zip(self._states, self.new_states, strict=True)):
            own = [x[:, at : at + 1] for x in inputs]
            output, new[layer_index] = function(old.get(layer_index), *own)
            outputs.append(output)
        return outputs[0] if len(outputs) == 1 else cat(outputs, 1)


def next_logits(
    model: Decoder,
    ids: Tensor,
    positions: Tensor,
    lengths: Tensor,
    buffers: Sequence[Buffers],
    states: Sequence[RecurrentStates],
) -> tuple[Tensor, list[RecurrentStates]]:
    """Each sequence's logits and new recurrent states. Its keys and values go into `buffers`."""
    model, cache = for_evaluation(model), _StepCache(lengths, buffers, states)
    hidden = model.forward_features(ids, None, positions, cache)[0]
    return model.forward_head(hidden).float(), cache.new_states
