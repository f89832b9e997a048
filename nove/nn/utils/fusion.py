"""Folding a batch norm into the convolution before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from nove.autograd.modes import no_grad
from nove.autograd.parameter import Parameter
from nove.errors import ArgumentError


@no_grad
def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that gives `bn(conv(x))`. Set `transpose` for a transposed convolution."""
    if conv.training or bn.training or bn.running_mean is None:
        raise ArgumentError("Fusion needs both layers in eval mode, and running statistics.")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    bias = bias if bn.bias is None else bias + bn.bias
    weight = conv.weight * scale.view(-1, *[1] * (conv.weight.ndim - 1 - transpose))
    fused = copy.deepcopy(conv)
    fused.weight, fused.bias = (
        Parameter(value.to(conv.weight.dtype), conv.weight.requires_grad)
        for value in (weight, bias)
    )
    return fused
