"""Layers that vision models are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.backend.arguments import real_number
from nove.errors import ArgumentError
from nove.nn import functional as F
from nove.ops.creation import ones, zeros

__all__ = [
    "MLP", "Conv2dNormActivation", "FrozenBatchNorm2d", "Permute", "SqueezeExcitation",
    "StochasticDepth", "stochastic_depth",
]  # fmt: skip

MakeLayer = Callable[..., nn.Module]


def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """Drop a residual branch with probability `p`: for each "row", or for the whole "batch"."""
    if mode not in ("batch", "row"):
        raise ArgumentError(f'mode must be "batch" or "row", not {mode!r}.')
    if not real_number("p", p, 0, 1) or not training:
        return input
    rows = len(input) if mode == "row" else 1
    return input * F.dropout(input.new_ones((rows, *[1] * (input.ndim - 1))), p)


class StochasticDepth(nn.Module):
    """`stochastic_depth` while training."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"


class Permute(nn.Module):
    """Put the dimensions in this order."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(*self.dims)


class FrozenBatchNorm2d(nn.Module):
    """A batch norm whose statistics, weight and bias are all fixed buffers."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight, self.bias = nn.Buffer(ones(num_features)), nn.Buffer(zeros(num_features))
        self.running_mean = nn.Buffer(zeros(num_features))
        self.running_var = nn.Buffer(ones(num_features))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)  # a BatchNorm2d's state has it
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return x * scale[:, None, None] + (self.bias - self.running_mean * scale)[:, None, None]

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


class Conv2dNormActivation(nn.Sequential):
    """A convolution that keeps the size unless it strides, then a norm and an activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: MakeLayer | None = nn.BatchNorm2d,
        activation_layer: MakeLayer | None = nn.ReLU,
        dilation: Any = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            sizes, steps = ((x, x) if isinstance(x, int) else x for x in (kernel_size, dilation))
            padding = tuple((size - 1) // 2 * step for size, step in zip(sizes, steps, strict=True))
        bias = norm_layer is None if bias is None else bias
        super().__init__(
            nn.Conv2d(
                in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
            )
        )
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**{} if inplace is None else {"inplace": inplace}))
        self.out_channels = out_channels


class SqueezeExcitation(nn.Module):
    """Scale each channel by a gate, which two layers compute from all channels' means."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: MakeLayer = nn.ReLU,
        scale_activation: MakeLayer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)
        self.activation, self.scale_activation = activation(), scale_activation()

    def forward(self, input: Tensor) -> Tensor:
        squeezed = self.activation(self.fc1(self.avgpool(input)))
        return input * self.scale_activation(self.fc2(squeezed))


class MLP(nn.Sequential):
    """Linear layers of these widths, each with dropout, and all but the last with an activation."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        norm_layer: MakeLayer | None = None,
        activation_layer: MakeLayer = nn.ReLU,
        inplace: bool | None = None,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        options = {} if inplace is None else {"inplace": inplace}
        for number, width in enumerate(hidden_channels, 1):
            self.append(nn.Linear(in_channels, width, bias))
            if number < len(hidden_channels):
                self.extend([norm_layer(width)] if norm_layer else [])
                self.append(activation_layer(**options))
            self.append(nn.Dropout(dropout, **options))
            in_channels = width
