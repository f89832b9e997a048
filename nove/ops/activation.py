"""Activations as `nn.functional` spells them. With `inplace`, the input holds the result."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.tensor import Tensor, shape_of
from nove.autograd.views import apply_in_place
from nove.backend import dtypes
from nove.errors import ArgumentError, ShapeError
from nove.kernels import activation as kernels
from nove.ops import softmax as softmaxes
from nove.ops import unary
from nove.ops.arguments import check_floating, operands
from nove.ops.conversion import upcast
from nove.ops.op import op, op_in
from nove.ops.pointwise import Pointwise
from nove.ops.random import rand

_SELU = 1.0507009873554805 * 1.6732632423543772, 1.0507009873554805


def elementwise(
    name: str, input: Tensor, inplace: bool, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """`function(input)` for a float tensor, stored in `input` if `inplace`."""
    check_floating(name, input)
    return apply_in_place(f"{name}_", function, input) if inplace else function(input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return input.relu_() if inplace else unary.relu(input)


_silu = Pointwise("silu", kernels.silu, {"x": kernels.silu_backward})
_gelu = Pointwise("gelu", kernels.gelu, {"x": kernels.gelu_backward}, options=1)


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


_leaky_relu = Pointwise(
    "leaky_relu",
    lambda m, x, slope: m.where(x > 0, x, x * slope),
    {
        "x": lambda m, g, x, slope: m.where(x > 0, g, g * slope),
        "slope": lambda m, g, x: m.where(x > 0, 0, g * x),
    },
    copy_on_write=True,
)


@op
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope` times it elsewhere."""
    slope = float(negative_slope)
    return elementwise("leaky_relu", input, inplace, lambda x: _leaky_relu(x, slope))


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
    return _leaky_relu(input, slopes)


# Unlike `clamp`, this has no gradient at the limits themselves.
_limited = Pointwise(
    "hardtanh",
    lambda m, x, low, high: m.minimum(m.maximum(x, low), high),
    {"x": lambda m, g, x, low, high: m.where((x <= low) | (x >= high), 0, g)},
    options=2,
)
_hardsigmoid = Pointwise(
    "hardsigmoid",
    lambda m, x: m.minimum(m.maximum(x + 3, 0), 6) / 6,
    {"x": lambda m, g, x: m.where(abs(x) < 3, g / 6, 0)},
)
_hardswish = Pointwise(
    "hardswish",
    lambda m, x: x * (m.minimum(m.maximum(x + 3, 0), 6) / 6),
    {"x": lambda m, g, x: m.where(x <= -3, 0, m.where(x >= 3, g, g * (x / 3 + 0.5)))},
)
_elu = Pointwise(
    "elu",
    lambda m, x, below, above: m.where(x > 0, x * above, m.expm1(x) * below),
    {"x": lambda m, g, x, below, above: g * m.where(x > 0, above, m.exp(x) * below), "below": None},
    options=1,
    copy_on_write=True,
)


def log_one_plus_exp(m: Any, x: Any) -> Any:
    """The formula of `log(1 + exp(x))`, without overflow."""
    return m.maximum(x, 0) + m.log1p(m.exp(-abs(x)))


def _mish_gradient(m: Any, g: Any, x: Any) -> Any:
    # tanh(softplus(x)) in terms of the sigmoid s, which is smooth at 0 for the next derivative too.
    s, rest = m.logistic(x), m.logistic(-x)
    gate = s * (1 + rest) / (1 + rest * rest)
    return g * (gate + x * s * (1 - gate * gate))


_logsigmoid = Pointwise(
    "logsigmoid",
    lambda m, x: -log_one_plus_exp(m, -x),
    {"x": lambda m, g, x: g * m.logistic(-x)},
)
_softplus = Pointwise(
    "softplus",
    lambda m, x, beta, limit: m.where(x * beta > limit, x, log_one_plus_exp(m, x * beta) / beta),
    {
        "x": lambda m, g, x, beta, limit: m.where(x * beta > limit, g, g * m.logistic(x * beta)),
        "beta": None,
    },
    options=1,
    copy_on_write=True,
)
_mish = Pointwise("mish", lambda m, x: x * m.tanh(log_one_plus_exp(m, x)), {"x": _mish_gradient})


def _piecewise(
    name: str, input: Tensor, inplace: bool, primitive: Pointwise, *options: float
) -> Tensor:
    """`elementwise` for a primitive that only picks values, and so takes integers too."""
    if input.dtype is dtypes.bool_:
        check_floating(name, input)
    numbers = map(float if input.is_floating_point() else int, options)
    if inplace:
        return apply_in_place(f"{name}_", primitive, input, *numbers)
    return primitive(input, *numbers)


@op
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`input`, limited to [min_val, max_val]."""
    if min_val > max_val:
        raise ArgumentError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    return _piecewise("hardtanh", input, inplace, _limited, min_val, max_val)


@op
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, limited to [0, 6]."""
    return _piecewise("relu6", input, inplace, _limited, 0, 6)


@op
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return elementwise("hardsigmoid", input, inplace, _hardsigmoid)


@op
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return elementwise("hardswish", input, inplace, _hardswish)


@op
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return elementwise("elu", input, inplace, lambda x: _elu(*operands(x, alpha), 1))


@op
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the constants that keep a mean of 0 and a variance of 1."""
    return elementwise("selu", input, inplace, lambda x: _elu(x, *_SELU))


@op
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without its underflow."""
    check_floating("logsigmoid", input)
    return _logsigmoid(input)


@op_in(Cast.FLOAT32_ON_GPU)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is over `threshold`."""
    check_floating("softplus", input)
    return _softplus(*operands(input, beta), float(threshold))


@op
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return elementwise("mish", input, inplace, _mish)


_celu = Pointwise(
    "celu",
    lambda m, x, alpha: m.where(x > 0, x, m.expm1(x / alpha) * alpha),
    {"x": lambda m, g, x, alpha: m.where(x > 0, g, g * m.exp(x / alpha))},
    options=1,
    copy_on_write=True,
)
_threshold = Pointwise(
    "threshold",
    lambda m, x, limit, value: m.where(x <= limit, value, x),
    {"x": lambda m, g, x, limit: m.where(x <= limit, 0, g)},
    options=2,
)
_OUTSIDE = {"x": lambda m, g, x, radius: m.where(abs(x) <= radius, 0, g)}
_hardshrink = Pointwise(
    "hardshrink", lambda m, x, radius: m.where(abs(x) <= radius, 0, x), _OUTSIDE, options=1
)
_softshrink = Pointwise(
    "softshrink",
    lambda m, x, radius: x - m.minimum(m.maximum(x, -radius), radius),
    _OUTSIDE,
    options=1,
)
_tanhshrink = Pointwise(
    "tanhshrink",
    lambda m, x: x - m.tanh(x),
    {"x": lambda m, g, x: g * (t := m.tanh(x)) * t},
    floating=True,
)


@op
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ArgumentError("celu: alpha must not be 0.")
    return elementwise("celu", input, inplace, lambda x: _celu(x, float(alpha)))


@op
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) in training, and else their mean."""
    if not lower <= upper:
        raise ArgumentError(f"rrelu: lower {lower} is above upper {upper}.")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    check_floating("rrelu", input)
    slopes = rand(input.shape, dtype=input.dtype, device=input.device) * (upper - lower) + lower
    return elementwise("rrelu", input, inplace, lambda x: _leaky_relu(x, slopes))


@op
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    return _piecewise("threshold", input, inplace, _threshold, threshold, value)


@op
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` where it is further than `lambd` from 0, and 0 elsewhere."""
    check_floating("hardshrink", input)
    return _hardshrink(input, float(lambd))


@op
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards 0 by at most `lambd`."""
    check_floating("softshrink", input)
    if not 0 <= lambd <= (most := dtypes.finfo(input.dtype).max):
        raise ArgumentError(f"softshrink: lambd must be from 0 to {most}, not {lambd}.")
    return _softshrink(input, float(lambd))


@op
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    return input / (input.abs() + 1)


@op
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return _tanhshrink(input)


def _overwriting(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def overwrite(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input, *args, **kwargs, inplace=True)

    overwrite.__name__ = overwrite.__qualname__ = f"{function.__name__}_"
    overwrite.__doc__ = f"`{function.__name__}`, in place."
    return overwrite


celu_, elu_, selu_ = _overwriting(celu), _overwriting(elu), _overwriting(selu)
relu_, leaky_relu_, rrelu_ = _overwriting(relu), _overwriting(leaky_relu), _overwriting(rrelu)
hardtanh_, threshold_ = _overwriting(hardtanh), _overwriting(threshold)

_gated = Pointwise(
    "glu",
    lambda m, x, gate: x * m.logistic(gate),
    {
        "x": lambda m, g, gate: g * m.logistic(gate),
        "gate": lambda m, g, x, gate: g * x * (s := m.logistic(gate)) * (1 - s),
    },
)


@op
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second."""
    check_floating("glu", input)
    if input.ndim == 0 or input.size(dim) % 2:
        raise ShapeError(f"glu cannot halve dimension {dim} of shape {shape_of(input)}.")
    return _gated(*input.chunk(2, dim))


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


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None
) -> Tensor:
    """`softmax(-input)`."""
    return softmaxes.softmax(-input, _softmax_dim("softmin", input, dim, _stacklevel), dtype)


@op
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw from the classes along `dim`, which is nearer one-hot as `tau` falls.

    With `hard` it is one-hot, and has the gradient of the soft draw. `eps` changes nothing.
    """
    check_floating("gumbel_softmax", logits)
    x = upcast(logits)
    uniform = rand(x.shape, dtype=x.dtype, device=x.device).clamp_min(dtypes.finfo(x.dtype).tiny)
    soft = ((x - (-uniform.log()).log()) / tau).softmax(dim)
    if hard:
        chosen = soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1)
        soft = chosen + (soft - soft.detach())
    return soft.to(logits.dtype)
