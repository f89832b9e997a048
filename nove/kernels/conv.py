"""Convolution in any number of dimensions, as one matrix product for each group.

`x` is `(N, C, *window.input)`, `weight` is `(O, C / groups, *window.size)` and the result is
`(N, O, *window.output)`. Images come out channels-last in memory.
"""

from math import prod

from nove.backend.devices import matrix_product, namespace
from nove.backend.dtypes import Array
from nove.backend.table import expects, kernel
from nove.kernels.norm import channel_sum
from nove.kernels.windows import (
    Window,
    canvas,
    channels_first,
    channels_last,
    describes,
    interior,
    padded,
    taps,
)


def _divides(groups: int, *channels: int) -> bool:
    return groups > 0 and not any(count % groups for count in channels)


def _patches(x: Array, window: Window, groups: int) -> Array:
    """`(groups, positions, taps * C / groups)`: each row is what one output position reads."""
    source = padded(x, window, 0)
    source = source.reshape(*source.shape[:-1], groups, x.shape[1] // groups)
    patches = namespace(x).stack([source[tap] for tap in taps(window)], axis=-2)
    rows = patches.reshape(len(x) * prod(window.output), groups, prod(patches.shape[-2:]))
    return rows.transpose(1, 0, 2)


def _filters(weight: Array, groups: int) -> Array:
    """`(groups, O / groups, taps * C / groups)`."""
    return channels_last(weight).reshape(groups, len(weight) // groups, prod(weight.shape[1:]))


def _rows(grad: Array, groups: int) -> Array:
    """`(groups, positions, O / groups)`."""
    positions = len(grad) * prod(grad.shape[2:])
    return (
        channels_last(grad).reshape(positions, groups, grad.shape[1] // groups).transpose(1, 0, 2)
    )


@expects(
    x="N C *S",
    weight="F D *K",
    bias="F?",
    where=lambda C, F, D, S, K, window, groups: (
        describes(window, input=S, size=K) and _divides(groups, F) and D * groups == C
    ),
)
@kernel
def conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """The cross-correlation of `x` with `weight`, plus `bias`."""
    y = matrix_product(_patches(x, window, groups), _filters(weight, groups).transpose(0, 2, 1))
    y = y.transpose(1, 0, 2).reshape(len(x), *window.output, len(weight))
    if bias is not None:
        y += bias
    return channels_first(y)


@expects(
    grad="N F *R",
    weight="F D *K",
    where=lambda F, R, K, window, groups: (
        describes(window, output=R, size=K) and _divides(groups, F)
    ),
)
@kernel
def conv_input_grad(grad: Array, weight: Array, window: Window, groups: int) -> Array:
    """The gradient of `conv` for `x`."""
    width = weight.shape[1]
    patches = matrix_product(_rows(grad, groups), _filters(weight, groups)).transpose(1, 0, 2)
    patches = patches.reshape(len(grad), *window.output, groups, prod(window.size), width)
    total = canvas(grad, groups * width, window, 0, grad.dtype)
    grouped = total.reshape(*total.shape[:-1], groups, width)
    for index, tap in enumerate(taps(window)):
        grouped[tap] += patches[..., index, :]
    return channels_first(total[interior(window)].copy())


@expects(
    x="N F *R",
    weight="F D *K",
    bias="C",
    where=lambda C, F, D, R, K, window, groups: (
        describes(window, output=R, size=K) and _divides(groups, F) and D * groups == C
    ),
)
@kernel
def conv_transpose(x: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    """The transposed convolution: `conv_input_grad`, plus `bias`."""
    y = conv_input_grad(x, weight, window, groups)
    y += bias.reshape(-1, *[1] * len(window.size))
    return y


@expects(
    grad="N F *R",
    x="N C *S",
    where=lambda C, F, S, R, window, groups: (
        describes(window, input=S, output=R) and _divides(groups, C, F)
    ),
)
@kernel
def conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The gradient of `conv` for `weight`."""
    filters = matrix_product(_rows(grad, groups).transpose(0, 2, 1), _patches(x, window, groups))
    return channels_first(filters.reshape(grad.shape[1], *window.size, x.shape[1] // groups))


@expects(grad="N F *R")
@kernel
def conv_bias_grad(grad: Array) -> Array:
    """The sum over everything but the channels."""
    return channel_sum(grad)
