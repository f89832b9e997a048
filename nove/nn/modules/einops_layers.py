"""einops's layers as nove's Modules. `einops.layers.nove` is this file."""

from __future__ import annotations

from typing import Any

from einops.layers import RearrangeMixin, ReduceMixin
from einops.layers._einmix import _EinmixMixin

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.nn.module import Module
from nove.ops.creation import empty
from nove.ops.einsum import einsum


class Rearrange(RearrangeMixin, Module):
    """`einops.rearrange` as a layer."""

    forward = RearrangeMixin._apply_recipe


class Reduce(ReduceMixin, Module):
    """`einops.reduce` as a layer."""

    forward = ReduceMixin._apply_recipe


class EinMix(_EinmixMixin, Module):
    """An einsum with a weight, and maybe a bias."""

    def _create_parameters(
        self, weight_shape: Any, weight_bound: float, bias_shape: Any, bias_bound: float
    ) -> None:
        self.weight = Parameter(empty(weight_shape).uniform_(-weight_bound, weight_bound))
        bias = None if bias_shape is None else empty(bias_shape).uniform_(-bias_bound, bias_bound)
        self.bias = None if bias is None else Parameter(bias)

    def _create_rearrange_layers(
        self, pre: Any, pre_sizes: Any, post: Any, post_sizes: Any
    ) -> None:
        self.pre_rearrange = None if pre is None else Rearrange(pre, **pre_sizes)
        self.post_rearrange = None if post is None else Rearrange(post, **post_sizes)

    def forward(self, input: Tensor) -> Tensor:
        """The mixed input."""
        x = input if self.pre_rearrange is None else self.pre_rearrange(input)
        x = einsum(self.einsum_pattern, x, self.weight)
        x = x if self.bias is None else x + self.bias
        return x if self.post_rearrange is None else self.post_rearrange(x)


def like(layer: Any) -> Module:
    """A new layer with the settings of one that einops has built on PyTorch's Module."""
    if isinstance(layer, _EinmixMixin):
        return EinMix(layer.pattern, layer.weight_shape, layer.bias_shape, **layer.axes_lengths)
    if isinstance(layer, ReduceMixin):
        return Reduce(layer.pattern, layer.reduction, **layer.axes_lengths)
    return Rearrange(layer.pattern, **layer.axes_lengths)
