"""Linear layers."""

from __future__ import annotations

from nove.autograd.parameter import Parameter
from nove.autograd.tensor import Tensor
from nove.backend.devices import DeviceLike
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import shown, size, switch
from nove.nn.modules.weights import DTypeLike, blank, reset_projection


class Identity(Module):
    """Gives back its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """`input @ weight.T + bias`, from `(..., in_features)` to `(..., out_features)`."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features = size("in_features", in_features)
        self.out_features = out_features = size("out_features", out_features)
        bias = switch("bias", bias)
        self.weight = blank((out_features, in_features), device, dtype)
        self.register_parameter("bias", blank((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew."""
        reset_projection(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]`, for each k of `out_features`."""

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.in1_features = size("in1_features", in1_features, 1)
        self.in2_features = size("in2_features", in2_features)
        self.out_features = size("out_features", out_features)
        shape, bias = (
            (self.out_features, self.in1_features, self.in2_features),
            switch("bias", bias),
        )
        self.weight = blank(shape, device, dtype)
        self.register_parameter("bias", blank(shape[:1], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew."""
        reset_projection(self.weight, self.bias, self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = shown(self, "in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"
