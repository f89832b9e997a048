"""Convolutions: the choice of a method for each kind of shape."""

import numpy as np

from nove.backend.dtypes import Array
from nove.cpu.convolution import depthwise, im2col, winograd
from nove.cpu.convolution.windows import pixels
from nove.cpu.jit.tasks import stand_in
from nove.cpu.layout import row_major
from nove.cpu.linalg import column_sums, product
from nove.kernels import conv as portable
from nove.kernels.windows import Window, channels_first


def _is_pointwise(window: Window, groups: int) -> bool:
    plain = groups == max(window.size) == max(window.stride) == 1 and not any(window.padding)
    return plain and window.input == window.output


def _is_depthwise(inputs: int, outputs: int, groups: int) -> bool:
    return inputs == outputs == groups > 1


def _rows(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


def _filters(weight: Array) -> Array:
    return weight.reshape(len(weight), -1)


@stand_in(portable.conv)
def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    x, bias, y = pixels(x), row_major(bias), None
    if _is_pointwise(window, groups):
        y = product(_rows(x), _filters(weight).T, bias).reshape(*x.shape[:-1], -1)
    elif _is_depthwise(x.shape[-1], len(weight), groups) and np.isfinite(weight).all():
        y = depthwise.convolve(x, row_major(_filters(weight).T), bias, window)
    elif groups == 1 and winograd.pays(len(x), x.shape[-1], len(weight), window):
        y = winograd.convolve(x, weight, bias, window)
    if y is None:
        y = im2col.convolve(x, weight, bias, window, groups)
    return channels_first(y)


@stand_in(portable.conv_input_grad)
def _conv_input_grad(grad: Array, weight: Array, window: Window, groups: int) -> Array:
    grad, x_grad = pixels(grad), None
    if _is_pointwise(window, groups):
        x_grad = product(_rows(grad), _filters(weight)).reshape(*grad.shape[:-1], -1)
    elif _is_depthwise(groups * weight.shape[1], len(weight), groups):
        x_grad = depthwise.input_grad(grad, row_major(_filters(weight).T), window)
    elif groups == 1 and winograd.pays(len(grad), len(weight), weight.shape[1], window):
        x_grad = winograd.input_grad(grad, weight, window)
    if x_grad is None:
        x_grad = im2col.input_grad(grad, weight, window, groups)
    return channels_first(x_grad)


@stand_in(portable.conv_weight_grad)
def _conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    shape = (grad.shape[1], x.shape[1] // groups, *window.size)
    grad, x, result = pixels(grad), pixels(x), None
    if _is_pointwise(window, groups):
        result = product(_rows(grad).T, _rows(x)).reshape(shape)
    elif _is_depthwise(x.shape[-1], grad.shape[-1], groups):
        result = row_major(depthwise.filter_grad(grad, x, window).T).reshape(shape)
    elif groups == 1 and winograd.pays(len(x), x.shape[-1], grad.shape[-1], window):
        result = winograd.weight_grad(grad, x, window)
    return im2col.weight_grad(grad, x, window, groups) if result is None else result


@stand_in(portable.conv_bias_grad)
def _conv_bias_grad(grad: Array) -> Array:
    return column_sums(_rows(pixels(grad)))
