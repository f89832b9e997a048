"""Convolutions. The derivatives of each of the three kernels are the other two."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nove.autograd.autocast import Cast
from nove.autograd.modes import mode
from nove.autograd.primitive import Gradient, Primitive, Spec
from nove.autograd.tensor import Tensor, dtype_of, shape_of
from nove.backend.dtypes import Array
from nove.errors import ArgumentError, ShapeError
from nove.kernels import conv as kernels
from nove.kernels.windows import Window
from nove.ops import complex_numbers
from nove.ops.arguments import check_floating, check_same_dtype, one_dtype
from nove.ops.conversion import channels_last, contiguous
from nove.ops.op import in_dims
from nove.ops.windows import (
    Ints,
    Sizes,
    batched,
    batched_as,
    exactly,
    holds_integers,
    per_dimension,
    slide,
)


def _convolved(x: Array, w: Array, bias: Array | None, window: Window, groups: int) -> Array:
    one_dtype("conv", x, w, bias)
    return kernels.conv(x, w, bias, window, groups)


def _transposed(x: Array, w: Array, bias: Array | None, window: Window, groups: int) -> Array:
    one_dtype("conv_transpose", x, w, bias)
    if bias is None:
        return kernels.conv_input_grad(x, w, window, groups)
    return kernels.conv_transpose(x, w, bias, window, groups)


def _gradients(transposed: bool) -> Gradient:
    def gradients(
        g: Tensor, x: Tensor, w: Tensor, window: Window, groups: int, needs: list[bool]
    ) -> list[Tensor | None]:
        g = contiguous(g, channels_last)  # once, for all three kernels
        found: list[Tensor | None] = [None, None, None]
        if needs[0]:
            found[0] = (_forward if transposed else _input_grad)(g, w, None, window, groups)
        if needs[1]:
            found[1] = _weight_grad(*((x, g) if transposed else (g, x)), window, groups)
        if needs[2]:
            found[2] = g.sum((0, *range(2, g.ndim))) if mode.grad else _bias_grad(g)
        return found

    return gradients


_forward: Primitive = Primitive(
    "conv",
    _convolved,
    lambda x, w, bias, window, groups: Spec((x.shape[0], w.shape[0], *window.output), x.dtype),
    _gradients(transposed=False),
    only_for={"x": "w", "w": "x"},
    autocast=Cast.HALF,
)
_input_grad: Primitive = Primitive(
    "conv_transpose",
    _transposed,
    lambda x, w, bias, window, groups: Spec(
        (x.shape[0], w.shape[1] * groups, *window.input), x.dtype
    ),
    _gradients(transposed=True),
    only_for={"x": "w", "w": "x"},
    autocast=Cast.HALF,
)
_weight_grad: Primitive = Primitive(
    "conv_weight_grad",
    kernels.conv_weight_grad,
    lambda y, x, window, groups: Spec((y.shape[1], x.shape[1] // groups, *window.size), y.dtype),
    {
        "grad": lambda g, x, window, groups: _forward(x, g, None, window, groups),
        "x": lambda g, grad, window, groups: _input_grad(grad, g, None, window, groups),
    },
)
_bias_grad: Primitive = Primitive(
    "conv_bias_grad", kernels.conv_bias_grad, lambda g: Spec(g.shape[1:2], g.dtype)
)


def _check(
    name: str, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    check_floating(name, x, *() if mode.autocast else (weight, bias))
    shape, filters = shape_of(x), shape_of(weight)
    if len(filters) != len(shape) or 0 in filters or groups < 1 or filters[0] % groups:
        raise ShapeError(
            f"{name}: an input of shape {shape} does not fit a weight of shape {filters}, which "
            f"needs {len(shape)} positive sizes, the first a multiple of groups={groups}."
        )
    sides = filters[0], filters[1] * groups
    takes, gives = sides if transposed else reversed(sides)
    if shape[1] != takes:
        raise ShapeError(
            f"{name}: an input of shape {shape} has {shape[1]} channels, but a weight of shape "
            f"{filters} with groups={groups} takes {takes}."
        )
    if bias is not None and shape_of(bias) != (gives,):
        raise ShapeError(
            f"{name}: a weight of shape {filters} needs a bias of shape {(gives,)}, "
            f"not {shape_of(bias)}."
        )


def padding_sides(
    name: str, padding: Sizes | str, size: Ints, stride: Ints, dilation: Ints
) -> tuple[Ints, Ints]:
    """How much a convolution's `padding` argument puts before and after the input."""
    if not isinstance(padding, str) or padding == "valid":
        amount = 0 if isinstance(padding, str) else padding
        both = per_dimension(name, "padding", amount, len(size), 0)
        return both, both
    if padding != "same":
        raise ArgumentError(f'{name}: padding must be sizes, "same" or "valid", not {padding!r}.')
    if max(stride) > 1:
        raise ArgumentError(f'{name}: padding="same" needs a stride of 1, not {stride}.')
    totals = [d * (k - 1) for k, d in zip(size, dilation, strict=True)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _by_parts(
    convolve: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    """A complex convolution, from three real ones."""
    check_same_dtype("A convolution", x, weight, bias)
    biases = [None] * 3 if bias is None else [bias.real, None, bias.real + bias.imag]
    inputs, weights = ([z.real, z.imag, z.real + z.imag] for z in (x, weight))
    re, im, mixed = (
        convolve(*parts, *options) for parts in zip(inputs, weights, biases, strict=True)
    )
    return complex_numbers.complex(re - im, mixed - re - im)


def _conv(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    if dtype_of(input).kind == "c":
        return _by_parts(
            partial(_conv, dims), input, weight, bias, stride, padding, dilation, groups
        )
    name = f"conv{dims}d"
    if holds_integers(input) and holds_integers(weight):
        options = stride, padding, dilation, groups
        return exactly(name, lambda x, w, b: _conv(dims, x, w, b, *options), input, weight, bias)
    x = batched(name, input, dims)
    _check(name, x, weight, bias, groups, False)
    size, source = shape_of(weight)[2:], shape_of(x)[2:]
    stride = per_dimension(name, "stride", stride, dims)
    dilation = per_dimension(name, "dilation", dilation, dims)
    before, after = padding_sides(name, padding, size, stride, dilation)
    if before == after:
        window = slide(name, x, size, stride, before, dilation)
    else:  # only "same" pads unevenly
        window = Window(size, stride, before, dilation, source, source)
    return batched_as(_forward(x, weight, bias, window, groups), input)


def transposed_size(source: Ints, size: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Ints:
    """The size that a transposed convolution gives with no output padding."""
    each = zip(source, size, stride, padding, dilation, strict=True)
    return tuple((n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in each)


def _conv_transpose(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    if dtype_of(input).kind == "c":
        options = stride, padding, output_padding, groups, dilation
        return _by_parts(partial(_conv_transpose, dims), input, weight, bias, *options)
    name = f"conv_transpose{dims}d"
    if holds_integers(input) and holds_integers(weight):
        options = stride, padding, output_padding, groups, dilation
        return exactly(
            name, lambda x, w, b: _conv_transpose(dims, x, w, b, *options), input, weight, bias
        )
    x = batched(name, input, dims)
    _check(name, x, weight, bias, groups, True)
    size, source = shape_of(weight)[2:], shape_of(x)[2:]
    stride = per_dimension(name, "stride", stride, dims)
    padding = per_dimension(name, "padding", padding, dims, 0)
    dilation = per_dimension(name, "dilation", dilation, dims)
    extra = per_dimension(name, "output_padding", output_padding, dims, 0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ArgumentError(
            f"{name}: output_padding {extra} must be below the stride {stride} "
            f"or the dilation {dilation}."
        )
    target = tuple(
        map(int.__add__, transposed_size(source, size, stride, padding, dilation), extra)
    )
    if min(target) < 1:
        raise ShapeError(
            f"{name}: padding {padding} leaves nothing of an input of shape {shape_of(x)} "
            f"and a weight of shape {shape_of(weight)}."
        )
    window = Window(size, stride, padding, dilation, target, source)
    return batched_as(_input_grad(x, weight, bias, window, groups), input)


conv1d, conv2d, conv3d = in_dims(
    _conv, "conv", "Cross-correlate `(N, C, {size})` with a weight of `(out, C / groups, *kernel)`."
)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_dims(
    _conv_transpose,
    "conv_transpose",
    "A transposed convolution of `(N, C, {size})`, with a weight of `(C, out / groups, *kernel)`.",
)
