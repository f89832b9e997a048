"""Activations as `nn.functional` spells them. With `inplace`, the input holds the result."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from nove.autograd.autocast import Cast
from nove.autograd.primitive import PRIMITIVES
from nove.autograd.tensor import Tensor, shape_of
from nove.autograd.views import apply_in_place
from nove.backend import dtypes
from nove.errors import ArgumentError, ShapeError
from nove.kernels import activation as kernels
from nove.ops import softmax as softmaxes
from nove.ops import unary
from nove.ops.arguments import check_floating
from nove.ops.conversion import upcast
from nove.ops.op import op, op_in
from nove.ops.pointwise import Derivative, Pointwise
from nove.ops.selection import where

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def elementwise(
    name: str, input: Tensor, inplace: bool, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(input)` for a float tensor, stored in `input` if `inplace`."""
    check_floating(name, input)
    return apply_in_place(f"{name}_", function, input) if inplace else function(input)


def _formula(
    name: str, input: Tensor, inplace: bool, formula: Callable[[Tensor], Tensor]
) -> Tensor:
    """`elementwise` for a function of several steps, which rounds to half precision only once."""
    return elementwise(name, input, inplace, lambda x: formula(upcast(x)).to(x.dtype))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else unary.relu(input)


_silu_backward, _gelu_backward = (
    Derivative(kernels.silu_backward),
    Derivative(kernels.gelu_backward, 1),
)
_silu = Pointwise("silu", kernels.silu, {"x": _silu_backward})
_gelu = Pointwise("gelu", kernels.gelu, {"x": _gelu_backward}, options=1)

ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "relu": (unary.relu, PRIMITIVES["relu_backward"]),
    "silu": (_silu, _silu_backward),
    "gelu": (lambda x: _gelu(x, False), lambda g, x: _gelu_backward(g, x, False)),
    "gelu_tanh": (lambda x: _gelu(x, True), lambda g, x: _gelu_backward(g, x, True)),
}
"""Those that a linear layer's kernel can apply: each function, and its gradient given its input."""


@op
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the standard normal distribution function, exact or with "tanh" estimated."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f'gelu: approximate must be "none" or "tanh", not {approximate!r}.')
    check_floating("gelu", input)
    return _gelu(input, approximate == "tanh")


@op
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return elementwise("silu", input, inplace, _silu)


_leaky_relu: Pointwise = Pointwise(
    "leaky_relu",
    lambda m, x, slope, positive: m.where(positive, x, x * slope),
    {"x": lambda g, slope, positive: _leaky_relu(g, slope, positive)},
    options=2,
)


@op
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope` times it elsewhere."""
    slope = float(negative_slope)
    return elementwise("leaky_relu", input, inplace, lambda x: _leaky_relu(x, slope, x > 0))


@op_in(Cast.HALF)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope: one in all, or one for each channel of `(N, C, ...)`."""
    check_floating("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(
            f"prelu: an input of shape {shape_of(input)} needs 1 or {channels} slopes, "
            f"not shape {shape_of(weight)}."
        )
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim else ())
    return where(input > 0, input, input * slopes)


# Unlike `clamp`, this has no gradient at the limits themselves.
_limited = Pointwise(
    "hardtanh",
    lambda m, x, low, high: m.minimum(m.maximum(x, low), high),
    {"x": lambda g, x, low, high: where((x <= low) | (x >= high), 0, g)},
    options=2,
)
_hardsigmoid = Pointwise(
    "hardsigmoid",
    lambda m, x: m.minimum(m.maximum(x + 3, 0), 6) / 6,
    {"x": lambda g, x: where(x.abs() < 3, g / 6, 0)},
)
_logsigmoid = Pointwise(
    "logsigmoid",
    lambda m, x: m.minimum(x, 0) - m.log1p(m.exp(-abs(x))),
    {"x": lambda g, x: g * (-x).sigmoid()},
)


@op
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, limited to [min_val, max_val]."""
    if min_val > max_val:
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    limits = float(min_val), float(max_val)
    return elementwise("hardtanh", input, inplace, lambda x: _limited(x, *limits))


@op
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, limited to [0, 6]."""
    return elementwise("relu6", input, inplace, lambda x: _limited(x, 0, 6))


@op
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return elementwise("hardsigmoid", input, inplace, _hardsigmoid)


@op
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _formula("hardswish", input, inplace, lambda x: x * (_limited(x + 3, 0, 6) / 6))


def _elu(x: Tensor, alpha: float) -> Tensor:
    return where(x > 0, x, alpha * where(x > 0, 0, x).expm1())


@op
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _formula("elu", input, inplace, lambda x: _elu(x, alpha))


@op
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
    return _formula("selu", input, inplace, lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA))


@op
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without its underflow."""
    check_floating("logsigmoid", input)
    return _logsigmoid(input)


@op_in(Cast.FLOAT32_ON_GPU)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is over `threshold`."""

    def formula(x: Tensor) -> Tensor:
        return where(x * beta > threshold, x, logsigmoid(x * -beta) / -beta)

    return _formula("softplus", input, False, formula)


@op
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _formula("mish", input, inplace, lambda x: x * softplus(x).tanh())


@op
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""
    check_floating("glu", input)
    if input.ndim == 0 or input.size(dim) % 2:
        raise ShapeError(f"glu cannot halve dimension {dim} of shape {shape_of(input)}.")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def _softmax_dim(name: str, x: Tensor, dim: int | None, stacklevel: int) -> int:
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
        message = f"{name} was given no dim and takes dim={dim}. Pass the one that you mean."
        warnings.warn(message, stacklevel=stacklevel)
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return softmaxes.softmax(input, _softmax_dim("softmax", input, dim, _stacklevel), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    dim = _softmax_dim("log_softmax", input, dim, _stacklevel)
    return softmaxes.log_softmax(input, dim, dtype)
