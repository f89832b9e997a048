"""Activation checkpointing: drop what a function saves for backward, and compute it again there."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from nove.autograd.autocast import casting
from nove.autograd.graph import Saved
from nove.autograd.modes import GradMode, mode
from nove.autograd.node import Node
from nove.autograd.tensor import Storage, Tensor
from nove.autograd.views import overwrite
from nove.backend.arguments import whole_number
from nove.backend.random import Stream, current_stream, using_stream
from nove.errors import AutogradError

R = TypeVar("R")


@contextmanager
def _watching(
    on_save: Callable[[Saved], None], on_write: Callable[[Tensor], None], undo: ExitStack | None
) -> Iterator[None]:
    outer = mode.on_save, mode.on_write, mode.undo
    mode.on_save, mode.on_write, mode.undo = on_save, (*mode.on_write, on_write), undo
    try:
        yield
    finally:
        mode.on_save, mode.on_write, mode.undo = outer


class _Segment:
    """One checkpointed call: its arguments and settings, and the tensors that it let go of."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], replay_draws: bool
    ) -> None:
        self.function = function
        self.args = [_kept(value) for value in args]
        self.kwargs = {key: _kept(value) for key, value in kwargs.items()}
        self.autocast = mode.autocast
        self.draws = current_stream().get_state() if replay_draws else None
        self.dropped: list[tuple[weakref.ref[Saved], Any]] = []
        self.written: weakref.WeakSet[Storage] = weakref.WeakSet()

    def note_write(self, target: Tensor) -> None:
        self.written.add(target._storage.owner or target._storage)

    def plan_undo(self, undo: ExitStack, target: Tensor) -> None:
        """What both runs write to is state, such as a norm's statistics: not a temporary."""
        storage = target._storage.owner or target._storage
        if storage in self.written:
            undo.callback(
                _put_back, target.detach(), target.detach().clone(), storage, storage.version
            )

    def drop(self, saved: Saved) -> None:
        self.dropped.append((weakref.ref(saved), _signature(saved)))
        saved.array, saved.restore = None, self.recompute

    def recompute(self, owner: Node) -> None:
        def given(value: Any) -> Any:
            return value.unpack(owner) if type(value) is Saved else value

        args = [given(value) for value in self.args]
        kwargs = {key: given(value) for key, value in self.kwargs.items()}
        stream = current_stream()
        if self.draws is not None:
            (stream := Stream()).set_state(self.draws)
        again: list[Saved] = []
        with (
            ExitStack() as undo,
            GradMode(True),
            casting(self.autocast),
            using_stream(stream),
            _watching(again.append, partial(self.plan_undo, undo), undo),
        ):
            self.function(*args, **kwargs)
        if [_signature(saved) for saved in again] != [signature for _, signature in self.dropped]:
            raise AutogradError(
                "checkpoint: the function ran other ops, or on other shapes, the second time. "
                "It must not depend on state that changes between forward and backward."
            )
        for (reference, _), recomputed in zip(self.dropped, again, strict=True):
            if (saved := reference()) is not None:
                saved.array = recomputed.array


def _put_back(target: Tensor, values: Tensor, storage: Storage, version: int) -> None:
    overwrite(target, values)
    storage.version = version


def _kept(value: Any) -> Any:
    return Saved(value) if isinstance(value, Tensor) else value


def _signature(saved: Saved) -> Any:
    return saved.shape, saved.array.dtype


def checkpoint(
    function: Callable[..., R],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> R:
    """`function(*args, **kwargs)`, keeping only its arguments and running it again in backward.

    The gradients are those of a plain call, with dropout and autocast replayed, whether or not the
    arguments require gradients. Buffers, such as a norm's running statistics, are updated once.
    `use_reentrant` changes nothing.
    """
    if not mode.grad or mode.substitutes:  # a second run would not have functional_call's tensors
        return function(*args, **kwargs)
    segment = _Segment(function, args, kwargs, preserve_rng_state)
    with _watching(segment.drop, segment.note_write, mode.undo):
        return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **options: Any,
) -> Any:
    """Run layers in turn, as this many `checkpoint`s. The last segment keeps its activations."""
    layers = list(functions)
    size = len(layers) // whole_number("segments", segments, 1, len(layers))

    def run(start: int, end: int, x: Any) -> Any:
        for layer in layers[start:end]:
            x = layer(x)
        return x

    last = size * (segments - 1)
    for start in range(0, last, size):
        input = checkpoint(partial(run, start, start + size), input, **options)
    return run(last, len(layers), input)
