"""Norm layers that treat each example alone and keep no statistics."""

from __future__ import annotations

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend.devices import DeviceLike
from nove.errors import ArgumentError
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import number, shown, size, switch
from nove.nn.modules.weights import DTypeLike, blank, reset_affine
from nove.ops.arguments import integers
from nove.ops.windows import Sizes


class LayerNorm(Module):
    """Normalises over the last dimensions, and then scales and shifts each element."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = integers([normalized_shape])
        self.eps, bias = number("eps", eps, 0), switch("bias", bias)
        self.elementwise_affine = switch("elementwise_affine", elementwise_affine)
        for name, wanted in ("weight", elementwise_affine), ("bias", elementwise_affine and bias):
            self.register_parameter(name, blank(shape, device, dtype) if wanted else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class RMSNorm(Module):
    """Divides by the root mean square over the last dimensions, and then scales each element."""

    weight: Parameter | None

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = integers([normalized_shape])
        self.eps = None if eps is None else number("eps", eps, 0)
        self.elementwise_affine = switch("elementwise_affine", elementwise_affine)
        weight = blank(shape, device, dtype) if elementwise_affine else None
        self.register_parameter("weight", weight)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to a scale of 1."""
        reset_affine(self.weight, None)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class GroupNorm(Module):
    """Normalises each group of channels of `(N, C, ...)`, then scales and shifts each channel."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        num_groups = size("num_groups", num_groups)
        num_channels = size("num_channels", num_channels)
        affine, bias = switch("affine", affine), switch("bias", bias)
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm cannot split {num_channels} channels into {num_groups} equal groups."
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = number("eps", eps, 0), affine
        for name, wanted in ("weight", affine), ("bias", affine and bias):
            self.register_parameter(name, blank((num_channels,), device, dtype) if wanted else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        reset_affine(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        affine = f"affine={self.affine}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, {affine}"


class LocalResponseNorm(Module):
    """Divides `(N, C, ...)` by `(k + alpha * power) ** beta`, the power of `size` channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha = size, number("alpha", alpha)
        self.beta, self.k = number("beta", beta), number("k", k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {shown(self, 'alpha', 'beta', 'k')}"
