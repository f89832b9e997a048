"""Calling a linear layer and its activation as one op, where nothing could tell the difference."""

from __future__ import annotations

from collections.abc import Callable

from nove.autograd.tensor import Tensor
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.activation import GELU, ReLU, SiLU
from nove.nn.modules.linear import Linear
from nove.ops.linalg import activated_linear

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def unaltered(module: Module) -> bool:
    """Whether calling it runs its class's `forward` and nothing else."""
    hooks = module._hooks_of_forward
    return "forward" not in vars(module) and not (hooks and (hooks.before or hooks.after))


def _kind(activation: Callable[[Tensor], Tensor]) -> str | None:
    if activation is F.relu or (type(activation) is ReLU and unaltered(activation)):
        return "relu"
    if activation is F.silu or (type(activation) is SiLU and unaltered(activation)):
        return "silu"
    if type(activation) is GELU and unaltered(activation):
        return _GELUS.get(activation.approximate)
    return "gelu" if activation is F.gelu else None


def activated(layer: Module, activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`activation(layer(x))`, fused for a plain `Linear` with a bias and a ReLU, SiLU or GELU."""
    if type(layer) is Linear and layer.bias is not None and unaltered(layer):
        kind = _kind(activation)
        if kind is not None:
            return activated_linear(x, layer.weight, layer.bias, kind)
    return activation(layer(x))
