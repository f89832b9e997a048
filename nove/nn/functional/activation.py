"""Activations as `nn.functional` spells them. With `inplace`, the input holds the result."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from nove.autograd.aliasing import in_place
from nove.autograd.dispatch import check_floating, compute, op
from nove.autograd.graph import record
from nove.autograd.ops import activation
from nove.autograd.ops.masking import where
from nove.autograd.ops.reduction import widened
from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.errors import ArgumentError, ShapeError

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def elementwise(
    name: str, input: Tensor, inplace: bool, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(input)` for a float tensor, stored in `input` if `inplace`."""
    check_floating(name, input)
    return in_place(f"{name}_", function)(input) if inplace else function(input)


def _formula(
    name: str, input: Tensor, inplace: bool, formula: Callable[[Tensor], Tensor]
) -> Tensor:
    """`elementwise` for a function of several steps, which rounds narrow floats only once."""
    return elementwise(name, input, inplace, lambda x: formula(widened(x)).to(x.dtype))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else activation.relu(input)


@op
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return elementwise("silu", input, inplace, activation.silu)


@op
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope` times it elsewhere."""

    def scaled(values: Tensor, positive: Tensor) -> Tensor:
        value = compute(
            lambda xp, x, slope: xp.where(positive._array, x, x * slope),
            values,
            float(negative_slope),
        )
        return record("leaky_relu", value, (values, scaled, positive))

    return elementwise("leaky_relu", input, inplace, lambda x: scaled(x, x > 0))


@op
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope: one in all, or one for each channel of `(N, C, ...)`."""
    check_floating("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(
            f"prelu: an input of shape {input._array.shape} needs 1 or {channels} slopes, "
            f"not shape {weight._array.shape}."
        )
    slopes = weight.reshape((-1, *[1] * (input.ndim - 2)) if input.ndim else ())
    return where(input > 0, input, input * slopes)


def _limited(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clamp`, this has no gradient at the limits themselves."""
    value = compute(lambda xp, x: xp.clip(x, float(low), float(high)), x)
    return record("hardtanh", value, (x, lambda g, x: where((x <= low) | (x >= high), 0, g), x))


@op
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, limited to [min_val, max_val]."""
    if min_val > max_val:
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    return elementwise("hardtanh", input, inplace, lambda x: _limited(x, min_val, max_val))


@op
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, limited to [0, 6]."""
    return elementwise("relu6", input, inplace, lambda x: _limited(x, 0, 6))


@op
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return _formula("hardsigmoid", input, inplace, lambda x: _limited(x + 3, 0, 6) / 6)


@op
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _formula("hardswish", input, inplace, lambda x: x * hardsigmoid(x))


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
    value = compute(lambda xp, x: xp.minimum(x, 0) - xp.log1p(xp.exp(-abs(x))), input)
    return record("logsigmoid", value, (input, lambda g, x: g * (-x).sigmoid(), input))


@op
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
        raise ShapeError(f"glu cannot halve dimension {dim} of shape {input._array.shape}.")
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
    return activation.softmax(input, _softmax_dim("softmax", input, dim, _stacklevel), dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    dim = _softmax_dim("log_softmax", input, dim, _stacklevel)
    return activation.log_softmax(input, dim, dtype)
