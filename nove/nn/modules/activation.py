"""Activations as layers. With `inplace`, the input holds the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.devices import DeviceLike
from nove.errors import ShapeError
from nove.nn import functional as F
from nove.nn import init
from nove.nn.module import Module
from nove.nn.modules.options import in_place_switch, number, size
from nove.nn.modules.weights import DTypeLike, blank


class _Activation(Module):
    """Calls `_function` with the attributes that `_options` names, as keywords."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[tuple[str, ...]] = ()

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, **{key: getattr(self, key) for key in self._options})

    def extra_repr(self) -> str:
        shown = [key for key in self._options if getattr(self, key) is not False]
        return ", ".join(f"{key}={getattr(self, key)!r}" for key in shown)


class _InPlace(_Activation):
    _options: ClassVar[tuple[str, ...]] = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = in_place_switch(inplace)


class _Hard(_InPlace):
    def extra_repr(self) -> str:
        return ""  # as PyTorch prints these


class _AlongDim(_Activation):
    _options = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class ReLU(_InPlace):
    """`max(input, 0)`."""

    _function = F.relu


class ReLU6(_InPlace):
    """The input, limited to [0, 6]."""

    _function = F.relu6


class SiLU(_InPlace):
    """`input * sigmoid(input)`."""

    _function = F.silu


class Mish(_InPlace):
    """`input * tanh(softplus(input))`."""

    _function = F.mish


class SELU(_InPlace):
    """`ELU`, with the constants that keep a mean of 0 and a variance of 1."""

    _function = F.selu


class Hardsigmoid(_Hard):
    """`relu6(input + 3) / 6`."""

    _function = F.hardsigmoid


class Hardswish(_Hard):
    """`input * relu6(input + 3) / 6`."""

    _function = F.hardswish


class Sigmoid(_Activation):
    """`1 / (1 + exp(-input))`."""

    _function = F.sigmoid


class LogSigmoid(_Activation):
    """`log(sigmoid(input))`."""

    _function = F.logsigmoid


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _function = F.tanh


class Softmax(_AlongDim):
    """`exp(input)`, scaled to sum to 1 along `dim`."""

    _function = F.softmax


class LogSoftmax(_AlongDim):
    """The logarithm of `Softmax`."""

    _function = F.log_softmax


class LeakyReLU(_InPlace):
    """The input where it is positive, and `negative_slope` times it elsewhere."""

    _function, _options = F.leaky_relu, ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        # `nn.LeakyReLU(True)` is a common slip, which PyTorch takes as a slope of 1.
        self.negative_slope = number(
            "negative_slope", 1 if negative_slope is True else negative_slope
        )


class ELU(_InPlace):
    """The input where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _function, _options = F.elu, ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = number("alpha", alpha)


class Hardtanh(_InPlace):
    """The input, limited to [min_val, max_val]."""

    _function, _options = F.hardtanh, ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = number("min_val", min_val), number("max_val", max_val)


class GELU(_Activation):
    """The input times the standard normal distribution function, exact or "tanh" estimated."""

    _function, _options = F.gelu, ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate


class Softplus(_Activation):
    """`log(1 + exp(beta * input)) / beta`, or the input if `beta * input` is over `threshold`."""

    _function, _options = F.softplus, ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = number("beta", beta), number("threshold", threshold)


class GLU(_Activation):
    """The first half of `dim`, times the sigmoid of the second."""

    _function, _options = F.glu, ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim


class CELU(_InPlace):
    """The input where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

    _function, _options = F.celu, ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = number("alpha", alpha)


class RReLU(_InPlace):
    """`LeakyReLU` with slopes drawn from [lower, upper) in training, and else their mean."""

    _options = "lower", "upper", "inplace"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = number("lower", lower), number("upper", upper)

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(_InPlace):
    """The input where it is above `threshold`, and `value` elsewhere."""

    _function, _options = F.threshold, ("threshold", "value", "inplace")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = number("threshold", threshold), number("value", value)


class _Shrink(_Activation):
    _options = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = number("lambd", lambd)

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """The input where it is further than `lambd` from 0, and 0 elsewhere."""

    _function = F.hardshrink


class Softshrink(_Shrink):
    """The input, moved towards 0 by at most `lambd`."""

    _function = F.softshrink


class Softsign(_Activation):
    """`input / (1 + abs(input))`."""

    _function = F.softsign


class Tanhshrink(_Activation):
    """`input - tanh(input)`."""

    _function = F.tanhshrink


class Softmin(_AlongDim):
    """`Softmax` of minus the input."""

    _function = F.softmin


class Softmax2d(Module):
    """`Softmax` over the channels of `(N, C, H, W)` or `(C, H, W)`."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ShapeError(f"Softmax2d needs 3 or 4 dimensions, not shape {shape_of(input)}.")
        return input.softmax(-3)


class PReLU(Module):
    """`LeakyReLU` with a learnt slope: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        self.num_parameters = size("num_parameters", num_parameters)
        self.init = number("init", init)
        self.weight = blank((self.num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the initial slope."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
