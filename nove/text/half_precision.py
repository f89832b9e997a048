"""Half-precision matrices with float32 arithmetic.

Decoding is bound by reading the matrices, so only they gain from half precision. A CPU has no such
arithmetic for the rest, and would pay for a cast on both sides of every op. `linear` takes a
half-precision weight with a float32 input as it is, so only an embedding needs altering.
"""

from __future__ import annotations

from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor, dtype_of
from nove.backend.dtypes import LOW_PRECISION, float32
from nove.models.decoder_layers import ScaledEmbedding
from nove.nn import parametrize
from nove.store.moves import Move


class OutputCast(parametrize.OutputParametrization):
    """Gives an embedding's rows in the dtype of the arithmetic.

    That is the dtype of an empty buffer, so a cast of the model changes it along with the norms.
    """

    names, persistent = ("_arithmetic",), False

    def __call__(self, layer: Any, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        return output.to(layer._arithmetic.dtype)


def _cast_output(layer: nn.Module, like: Tensor) -> None:
    parametrize.remove(layer, OutputCast)
    parametrize.register(layer, OutputCast(), like)


def compute_in_float32(model: nn.Module) -> None:
    """Keep half-precision linear and embedding weights as they are, and make all else float32."""
    kept = set()
    for layer in model.modules():
        kind, weight = type(layer), layer.store.params.get("weight")
        if kind not in (nn.Linear, nn.Embedding, ScaledEmbedding) or weight is None:
            continue
        if dtype_of(weight) in LOW_PRECISION:
            kept.add(id(weight))
            if kind is not nn.Linear:
                _cast_output(layer, weight.new_zeros(0, dtype=float32, device="cpu"))
    others = [tensor for tensor in model.store.state_dict().values() if id(tensor) not in kept]
    move = Move()
    move.convert(
        others, lambda tensor: tensor.float() if dtype_of(tensor) in LOW_PRECISION else tensor
    )
    move.commit()


class PickledEmbedding(nn.Embedding):
    """Such an embedding's class in older pickles. It loads as an `Embedding` with the cast."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        object.__setattr__(self, "__class__", nn.Embedding)
        _cast_output(self, state.get("_arithmetic", self.weight.new_zeros(0, dtype=float32)))
