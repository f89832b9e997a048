"""Calling a linear layer and its activation as one op, where nothing could tell the difference."""

from __future__ import annotations

from collections.abc import Callable

from nove.autograd.modes import mode
from nove.autograd.tensor import Tensor
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.activation import GELU, ReLU, SiLU
from nove.nn.modules.linear import Linear
from nove.nn.parametrize import is_plain
from nove.ops.linalg import activated_linear

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def _kind(activation: Callable[[Tensor], Tensor]) -> str | None:
    if activation is F.relu or (type(activation) is ReLU and is_plain(activation)):
        return "relu"
    if activation is F.silu or (type(activation) is SiLU and is_plain(activation)):
        return "silu"
    if type(activation) is GELU and is_plain(activation):
        return _GELUS.get(activation.approximate)
    return "gelu" if activation is F.gelu else None


def activated(layer: Module, activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`activation(layer(x))`, fused for a plain `Linear` with a bias and a ReLU, SiLU or GELU."""
    if type(layer) is Linear and layer.bias is not None and is_plain(layer):
        kind = _kind(activation)
        if kind is not None and (x.dtype is layer.weight.dtype or mode.autocast):
            return activated_linear(x, layer.weight, layer.bias, kind)
    return activation(layer(x))
