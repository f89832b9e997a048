"""Convolutions: the choice of a method for each kind of shape."""

from nove.backend.dtypes import Array
from nove.cpu.convolution import direct, winograd
from nove.cpu.convolution.windows import pixels
from nove.cpu.jit.tasks import stand_in
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums, product
from nove.kernels import conv as portable
from nove.kernels.windows import Window, channels_first


def _is_pointwise(window: Window, groups: int) -> bool:
    plain = groups == max(window.size) == max(window.stride) == 1 and not any(window.padding)
    return plain and window.input == window.output


def _rows(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


def _filters(weight: Array) -> Array:
    return weight.reshape(len(weight), -1)


@stand_in(portable.conv)
def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    x, bias, y = pixels(x), row_major(bias), None
    if _is_pointwise(window, groups):
        y = product(_rows(x), _filters(weight).T, bias).reshape(*x.shape[:-1], -1)
    elif groups == 1 and winograd.pays(len(x), x.shape[-1], len(weight), window):
        y = winograd.convolve(x, weight, bias, window)
    if y is None:
        y = direct.convolve(x, weight, bias, window, groups, False)
    return channels_first(y)


@stand_in(portable.conv_transpose)
def _conv_transpose(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    x, bias, y = pixels(x), row_major(bias), None
    if _is_pointwise(window, groups):
        y = product(_rows(x), _filters(weight), bias).reshape(*x.shape[:-1], -1)
    elif groups == 1 and winograd.pays(len(x), len(weight), weight.shape[1], window):
        y = winograd.convolve_transposed(x, weight, bias, window)
    if y is None:
        y = direct.convolve(x, weight, bias, window, groups, True)
    return channels_first(y)


@stand_in(portable.conv_input_grad)
def _conv_input_grad(grad: Array, weight: Array, window: Window, groups: int) -> Array:
    return _conv_transpose(grad, weight, None, window, groups)


@stand_in(portable.conv_weight_grad)
def _conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    shape = (grad.shape[1], x.shape[1] // groups, *window.size)
    grad, x, result = pixels(grad), pixels(x), None
    if _is_pointwise(window, groups):
        result = product(_rows(grad).T, _rows(x)).reshape(shape)
    elif groups == 1 and winograd.pays(len(x), x.shape[-1], grad.shape[-1], window):
        result = winograd.weight_grad(grad, x, window)
    return direct.weight_grad(grad, x, window, groups) if result is None else result


@stand_in(portable.conv_bias_grad)
def _conv_bias_grad(grad: Array) -> Array:
    return column_sums(_rows(pixels(grad)))
