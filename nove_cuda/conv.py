"""Convolutions in up to three dimensions by cuDNN, channels-last."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from nove.backend.devices import namespace
from nove.backend.dtypes import Array, NumpyDType
from nove.backend.table import as_dtype
from nove.kernels import conv as portable
from nove.kernels.elementwise import add_into, duplicate
from nove.kernels.windows import Window, channels_first, channels_last
from nove_cuda import columns, graphs
from nove_cuda.graphs import Graph, Slot
from nove_cuda.launch import VECTOR_BYTES, Unsupported, stand_in
from nove_cuda.layout import empty, pixels
from nove_cuda.operands import image

_FLAT = Window((1,), (1,), (0,), (1,), (1,), (1,))  # the height of a one-dimensional window


def _padding_after(window: Window) -> list[int]:
    """What makes cuDNN find the window's output: the padding before, if that does."""
    after = []
    for size, stride, before, dilation, length, output in zip(*window, strict=True):
        least = (output - 1) * stride + (size - 1) * dilation + 1 - before - length
        if least + stride <= 0:
            raise Unsupported
        after.append(before if least <= before < least + stride else max(least, 0))
    return after


@lru_cache(graphs.MOST_PLANS)
def _graph(operation: str, window: Window, dtype: NumpyDType, *shapes: tuple[int, ...]) -> Graph:
    """For the shapes of two inputs and the result, from which cuDNN tells the number of groups."""
    if len(window.size) > 3 or 0 in shapes[2]:
        raise Unsupported
    if len(window.size) == 1:
        window = Window(*(height + width for height, width in zip(_FLAT, window, strict=True)))
        shapes = tuple((*shape[:2], 1, shape[2]) for shape in shapes)
    options = {
        "pre_padding": list(window.padding),
        "post_padding": _padding_after(window),
        "stride": list(window.stride),
        "dilation": list(window.dilation),
    }

    def define(graph: Any, first: Any, second: Any) -> list[Any]:
        return [getattr(graph, operation)(first, second, **options)]

    slots = [Slot.dense(shape, (0, *range(2, len(shape)), 1), dtype) for shape in shapes]
    return Graph("convolution", define, slots[:2], slots[2:])


def _aligned(x: Array) -> Array:
    x = image(x)
    return duplicate(x) if x.data.ptr % VECTOR_BYTES else x


def _run(operation: str, a: Array, b: Array, window: Window, shape: tuple[int, ...]) -> Array:
    plan = graphs.plan(_graph(operation, window, a.dtype, a.shape, b.shape, shape))
    a, b, out = _aligned(a), _aligned(b), empty(a, (shape[0], *shape[2:], shape[1]))
    plan.run(a.data.ptr, b.data.ptr, out.data.ptr)
    return channels_first(out)


def _with_bias(y: Array, bias: Array) -> Array:
    add_into(last := channels_last(y), namespace(y).broadcast_to(bias, last.shape))
    return y


@stand_in(portable.conv, operands=3)
def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    y = _run("conv_fprop", x, weight, window, (len(x), len(weight), *window.output))
    return y if bias is None else _with_bias(y, bias)


@stand_in(portable.conv_input_grad, operands=2)
def _conv_input_grad(grad: Array, weight: Array, window: Window, groups: int) -> Array:
    shape = len(grad), groups * weight.shape[1], *window.input
    return _run("conv_dgrad", grad, weight, window, shape)


@stand_in(portable.conv_transpose, operands=3)
def _conv_transpose(x: Array, weight: Array, bias: Array, window: Window, groups: int) -> Array:
    return _with_bias(_conv_input_grad(x, weight, window, groups), bias)


@stand_in(portable.conv_weight_grad, operands=2)
def _conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    shape = grad.shape[1], x.shape[1] // groups, *window.size
    return _run("conv_wgrad", x, grad, window, shape)


@stand_in(portable.conv_bias_grad)
def _conv_bias_grad(grad: Array) -> Array:
    return as_dtype(columns.sums(pixels(grad).reshape(-1, grad.shape[1])), grad.dtype)


def samples(draw: Callable[..., Array]) -> dict[str, tuple[Any, ...]]:
    """A strided window whose last place is partly padding."""
    window = Window((3, 3), (2, 2), (1, 1), (1, 1), (11, 10), (6, 5))
    x, y, weight = draw(2, 8, 11, 10), draw(2, 8, 6, 5), draw(8, 8, 3, 3)
    return {
        "conv": (x, weight, draw(8), window, 1),
        "conv_input_grad": (y, weight, window, 1),
        "conv_transpose": (y, weight, draw(8), window, 1),
        "conv_weight_grad": (y, x, window, 1),
        "conv_bias_grad": (y,),
    }
