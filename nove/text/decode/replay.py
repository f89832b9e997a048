"""Decoding from a tape. Python between the kernels can take a third of a small model's time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nove.autograd.modes import mode
from nove.autograd.observers import Call, Observer, R
from nove.autograd.tensor import Tensor, array_of, tensors_in
from nove.backend import devices
from nove.backend.dtypes import Array
from nove.backend.tape import Tape, recording
from nove.models.decoder import Decoder, Past, Transformer
from nove.nn.module import Module
from nove.nn.parametrize import is_plain
from nove.text.decode.kv_cache import PackedCache


def _is_plain(module: Module) -> bool:
    """Whether it runs only nove's code. Any other may read a value, or keep state in Python."""
    written_in = getattr(type(module).forward, "__globals__", {}).get("__name__", "")
    ours = all(name.startswith("nove.") for name in (written_in, type(module).__module__))
    functions = (callable(x) and not isinstance(x, Module) for x in vars(module).values())
    return ours and is_plain(module, allow_builtin=True) and not any(functions)


class _Watch(Observer):
    """Spoils a tape at any op that writes to an argument, or whose result is not on the tape."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def _forward(self, call: Call, arguments: Sequence[Any], run: Callable[[], R]) -> R:
        memories = [tensor._storage for tensor in tensors_in(arguments)]
        versions, result = [memory.version for memory in memories], run()
        arrays = tuple(array_of(tensor) for tensor in tensors_in([result]))
        wrote = versions != [memory.version for memory in memories]
        if wrote or not (arrays and self._tape.knows(arrays)):
            self._tape.spoil()
        return result


class _Recorded(NamedTuple):
    """A tape, and the memory that it reads and writes."""

    play: Callable[[], None]
    inputs: tuple[Tensor, ...]
    rooms: list[Array]
    lengths: Array
    logits: Array
    weights: list[tuple[Tensor, Array]]

    def fits(self, rooms: list[Array]) -> bool:
        """Whether the sequences and the weights are still in the same memory."""
        same_rooms = list(map(id, rooms)) == list(map(id, self.rooms))
        return same_rooms and all(array_of(tensor) is array for tensor, array in self.weights)


class Replay:
    """The last pass that read one token of each sequence, to repeat on the next tokens.

    It holds the arrays of the model and the sequences, so it must not outlive a request.
    """

    def __init__(self) -> None:
        self._usable = True
        self._last: _Recorded | None = None
        self._modules: list[Module] = []

    def modules(self, model: Decoder) -> list[Module]:
        """Those of the request's first pass. Walking them for every token would show."""
        self._modules = self._modules or list(model.modules())
        return self._modules

    def logits(
        self, model: Decoder, ids: Tensor, positions: Tensor, cache: PackedCache
    ) -> Array | None:
        """The logits of all the tokens, or None if this pass is not for a tape."""
        body = getattr(model, model._BODY)
        if not (self._usable and isinstance(body, Transformer) and ids.device == devices.CPU):
            return None
        rooms = cache.rooms()
        if not rooms or mode.observers:
            return None
        last = self._last
        if last is not None and last.fits(rooms):
            for held, new in zip(last.inputs, body.embed(ids, positions), strict=True):
                held._array[...] = array_of(new)
            last.lengths[...] = cache.lengths
            last.play()
            return last.logits.copy()
        self._last, self._usable = None, all(map(_is_plain, model.modules()))
        if not self._usable:
            return None
        inputs = body.embed(ids, positions)
        weights = [(tensor, array_of(tensor)) for tensor in model.store.state_dict().values()]
        given = [*(array_of(each) for each in inputs), *(array for _, array in weights)]
        with recording([*given, *rooms, cache.lengths]) as tape, _Watch(tape):
            hidden = body.transform(Past(None, cache), *inputs)
            logits = array_of(model.forward_head(hidden).float())[0]
        if play := tape.finish(logits):
            self._last = _Recorded(play, inputs, rooms, cache.lengths, logits, weights)
        self._usable = play is not None
        return logits.copy()
