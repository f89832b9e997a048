"""Which inputs of a language model's layers matter most, found without any data.

A few features of a trained transformer are hundreds of times the size of the rest, whatever the
text, and an error in their weights grows with them. Made-up tokens are enough to find them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.modes import no_grad
from nove.autograd.tensor import Tensor, array_of
from nove.backend.devices import to_host
from nove.backend.dtypes import FLOAT32, Array
from nove.cpu.jit.memory import release_memory
from nove.nn.module import Module
from nove.nn.modules.linear import Linear
from nove.ops.creation import tensor

Filling: TypeAlias = Callable[[str], AbstractContextManager[object]]
"""Gives a block in which the layer with this path has its weight."""

_TEXTS, _LENGTH = 4, 64
_COMMON = 30  # Mandelbrot's offset to Zipf's law: about so many ids are equally likely
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def input_importance(
    model: Module, layers: Mapping[str, Linear], filled: Filling
) -> dict[Module, Array]:
    """Roughly the mean square of each input feature, for those `layers` that a text model calls.

    Each model of text from `nove.models` within `model` runs once, in evaluation mode.
    """
    powers: dict[Module, Array] = {}
    paths: dict[Module, str] = {layer: path for path, layer in layers.items()}

    def measure(layer: Module, args: tuple[Any, ...]) -> None:
        latest.close()
        latest.enter_context(filled(paths[layer]))
        if args:
            x = to_host(array_of(args[0])).astype(FLOAT32, copy=False)
            powers[layer] = np.square(x).sum(tuple(range(x.ndim - 1)), np.float64)

    with ExitStack() as undo, ExitStack() as latest, no_grad(), np.errstate(all="ignore"):
        for layer in paths:
            if layer._hooks_of_forward is None:  # an empty table would slow every later call
                undo.callback(vars(layer).pop, "_hooks_of_forward")
            undo.callback(layer.register_forward_pre_hook(measure).remove)
        for part in filter(_reads_tokens, model.modules() if layers else ()):
            for module in part.modules():
                undo.callback(setattr, module, "training", module.training)
            ids = _made_up_tokens(part)
            answer = {"decoder_input_ids": ids} if hasattr(part, "is_encoder_decoder") else {}
            part.eval()(ids, **answer)
    release_memory()  # the pass's logits can be as large as all the codes
    return {layer: _coarse(p) for layer, p in powers.items() if 0 < p.sum() < np.inf}


def _reads_tokens(module: Module) -> bool:
    """Whether it is a `TextModel`, which this package cannot import."""
    return hasattr(type(module), "resize_token_embeddings") and hasattr(module, "context_length")


def _made_up_tokens(model: Any) -> Tensor:
    """Ids that follow Zipf's law, since a tokenizer numbers its common tokens first."""
    length = min(_LENGTH, model.context_length or _LENGTH)
    spread = np.arange(1, _TEXTS * length + 1).reshape(_TEXTS, length) * _GOLDEN_RATIO % 1
    ids = _COMMON * (1 + model.vocab_size / _COMMON) ** spread - _COMMON
    return tensor(ids.astype(np.int64), device=next(model.parameters()).device)


def _coarse(powers: Array) -> Array:
    """Powers of two, which rounding errors seldom change. A feature that was quiet still counts."""
    floor = max(np.median(powers) / 2, powers.mean() / 1000)
    return np.ldexp(1.0, np.frexp(powers / floor + 1)[1])
