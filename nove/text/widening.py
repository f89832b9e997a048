"""Narrow weights with float32 arithmetic.

Decoding is bound by reading the matrices, so only they gain from being narrow. A CPU has no narrow
arithmetic for the rest, and would pay for a cast on both sides of every op.
"""

from __future__ import annotations

from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor, dtype_of
from nove.backend.dtypes import LOW_PRECISION, float32
from nove.nn import functional as F
from nove.store.moves import Move


class WideLinear(nn.Linear):
    """A `Linear` whose narrow weight may meet a float32 input."""

    _is_plain_linear = True  # so that it can be quantised

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class WideEmbedding(nn.Embedding):
    """An `Embedding` that gives the rows of its narrow table in the dtype of the arithmetic."""

    _arithmetic: Tensor
    """An empty float32 buffer. A cast of the model changes it along with the norms."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).to(self._arithmetic.dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "_arithmetic"):  # a pickle of version 1
            _add_arithmetic(self)


def _add_arithmetic(layer: nn.Embedding) -> None:
    layer.register_buffer("_arithmetic", layer.weight.new_zeros(0, dtype=float32), persistent=False)


_WIDE: dict[type, type] = {nn.Linear: WideLinear, nn.Embedding: WideEmbedding}


def widen(model: nn.Module) -> None:
    """Keep narrow linear and embedding weights as they are, and make all else float32."""
    kept = set()
    for layer in model.modules():
        if type(layer) in _WIDE and dtype_of(weight := layer.store["weight"]) in LOW_PRECISION:
            layer.__class__ = _WIDE[type(layer)]
            kept.add(id(weight))
            if isinstance(layer, WideEmbedding):
                _add_arithmetic(layer)
    others = [tensor for tensor in model.store.state_dict().values() if id(tensor) not in kept]
    move = Move()
    move.convert(
        others, lambda tensor: tensor.float() if dtype_of(tensor) in LOW_PRECISION else tensor
    )
    move.commit()


def restore_classes(model: nn.Module) -> None:
    """Undo `widen` for the layers, before the whole model is cast to one dtype."""
    for layer in model.modules():
        if isinstance(layer, WideEmbedding):
            del layer._arithmetic
        if type(layer) in _WIDE.values():
            layer.__class__ = type(layer).__mro__[1]
