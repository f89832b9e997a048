"""Decoding from a tape. Python between the kernels can take a third of a small model's time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nove.autograd.modes import mode
from nove.autograd.primitive import Primitive
from nove.autograd.tensor import Tensor, array_of, array_to_write, tensors_in
from nove.backend import devices
from nove.backend.dtypes import Array
from nove.backend.tape import Tape, recording
from nove.models.decoder import Decoder, Past
from nove.models.transformer import body_of
from nove.nn.module import Module
from nove.nn.parametrize import is_plain
from nove.ops.decoding import attend_next
from nove.ops.protocols import read
from nove.text.decode.kv_cache import PackedCache


def _is_builtin(module: Module) -> bool:
    """Whether it runs only nove's code. Any other may read a value, or keep state in Python."""
    written_in = getattr(type(module).forward, "__globals__", {}).get("__name__", "")
    ours = all(name.startswith("nove.") for name in (written_in, type(module).__module__))
    functions = (callable(x) and not isinstance(x, Module) for x in vars(module).values())
    return ours and is_plain(module, allow_builtin=True) and not any(functions)


@contextmanager
def _watched(tape: Tape) -> Iterator[None]:
    """Spoil the tape at any primitive that it would not repeat."""

    def check(primitive: Primitive, arguments: object, results: list[Tensor | None]) -> None:
        arrays = tuple(map(array_of, tensors_in(results)))
        wrote = primitive.writes and primitive is not attend_next
        if wrote or primitive is read or not (arrays and tape.knows(arrays)):
            tape.spoil()

    mode.tracer = check
    try:
        yield
    finally:
        mode.tracer = None


class _Recorded(NamedTuple):
    """A tape, and the memory that it reads and writes."""

    play: Callable[[], None]
    inputs: tuple[Tensor, ...]
    kv_buffers: list[Tensor]
    logits: Array
    weights: list[tuple[Tensor, Array]]

    def fits(self, kv_buffers: list[Tensor]) -> bool:
        """Whether the KV caches and the weights are still in the same memory."""
        same_buffers = list(map(id, kv_buffers)) == list(map(id, self.kv_buffers))
        return same_buffers and all(array_of(tensor) is array for tensor, array in self.weights)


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
        body, watched = body_of(model), mode.observers or mode.tracer
        if not self._usable or body is None or watched or ids.device != devices.CPU:
            return None
        if not (kv_buffers := cache.kv_buffers()):
            return None
        last = self._last
        if last is not None and last.fits(kv_buffers):
            inputs = *body.embed(ids, positions), cache.lengths
            for held, new in zip(last.inputs, inputs, strict=True):
                array_to_write(held)[...] = array_of(new)
            last.play()
            return last.logits.copy()
        self._last, self._usable = None, all(map(_is_builtin, model.modules()))
        if not self._usable:
            return None
        inputs = *body.embed(ids, positions), cache.lengths
        weights = list(model.store.state_dict().values())
        with recording(map(array_of, [*inputs, *weights, *kv_buffers])) as tape, _watched(tape):
            hidden = body.transform(Past(None, cache), *inputs[:-1])
            logits = array_of(model.forward_head(hidden).float())[0]
        if play := tape.finish(logits):
            arrays = [(tensor, array_of(tensor)) for tensor in weights]
            self._last = _Recorded(play, inputs, kv_buffers, logits, arrays)
        self._usable = play is not None
        return logits.copy()
