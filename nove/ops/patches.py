"""Moving the elements of an image between its positions and its channels."""

from __future__ import annotations

from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ShapeError
from nove.kernels.windows import Window
from nove.ops.creation import arange
from nove.ops.op import op
from nove.ops.padding import pad
from nove.ops.views import reshaped_copy
from nove.ops.windows import Sizes, batched, per_dimension, slide


def _window(
    name: str, x: Tensor, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Window:
    size = per_dimension(name, "kernel_size", kernel_size, 2)
    stride = per_dimension(name, "stride", stride, 2)
    padding = per_dimension(name, "padding", padding, 2, 0)
    return slide(name, x, size, stride, padding, per_dimension(name, "dilation", dilation, 2))


def _columns(x: Tensor, window: Window) -> Tensor:
    size, stride, (top, left), dilation, _, _ = window
    x = pad(x, (left, left, top, top))
    for axis, k, s, d in zip((2, 3), size, stride, dilation, strict=True):
        x = x.unfold(axis, d * (k - 1) + 1, s)[..., ::d]
    return x.permute(0, 1, 4, 5, 2, 3).contiguous().flatten(4).flatten(1, 3)


@op
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of `(N, C, H, W)` as the columns of `(N, C * kH * kW, positions)`."""
    x = batched("unfold", input, 2)
    columns = _columns(x, _window("unfold", x, kernel_size, dilation, padding, stride))
    return columns if input.ndim == 4 else columns[0]


@op
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: an image of `output_size` that is the sum of the windows."""
    size = per_dimension("fold", "output_size", output_size, 2)
    # Unfolding the places' numbers tells where each element goes. Padding goes to 0.
    numbers = arange(1, size[0] * size[1] + 1, device=input.device).reshape(1, 1, *size)
    places = _columns(numbers, _window("fold", numbers, kernel_size, dilation, padding, stride))[0]
    shape, (taps, count) = shape_of(input), places.shape
    if len(shape) not in (2, 3) or shape[-2] % taps or shape[-1] != count:
        raise ShapeError(f"fold needs an input of shape (N, C * {taps}, {count}), not {shape}.")
    leading = (*shape[:-2], shape[-2] // taps)
    total = input.new_zeros(*leading, numbers.numel() + 1)
    total.index_add_(-1, places.flatten(), input.reshape(*leading, taps * count))
    return reshaped_copy(total[..., 1:], (*leading, *size))


@op
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """`(N, C, ...)` with its channels dealt out, one from each of `groups` equal runs in turn."""
    shape = shape_of(input)
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise ShapeError(f"channel_shuffle: shape {shape} is not (N, C * {groups}, ...).")
    return reshaped_copy(input.unflatten(1, (groups, shape[1] // groups)).transpose(1, 2), shape)


def _permuted(x: Tensor, last: tuple[int, ...]) -> Tensor:
    """With its last dimensions in this order."""
    batch = x.ndim - len(last)
    return x.permute(*range(batch), *[batch + axis for axis in last])


@op
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`(..., C * r * r, H, W)` as `(..., C, H * r, W * r)`."""
    shape, r = shape_of(input), upscale_factor
    if len(shape) < 3 or r < 1 or shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle: shape {shape} is not (..., C * {r} * {r}, H, W).")
    *batch, channels, height, width = shape
    channels //= r * r
    blocks = _permuted(input.reshape(*batch, channels, r, r, height, width), (0, 3, 1, 4, 2))
    return reshaped_copy(blocks, (*batch, channels, height * r, width * r))


@op
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """`(..., C, H * r, W * r)` as `(..., C * r * r, H, W)`."""
    shape, r = shape_of(input), downscale_factor
    if len(shape) < 3 or r < 1 or shape[-2] % r or shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: shape {shape} is not (..., C, H * {r}, W * {r}).")
    *batch, channels, height, width = shape
    height, width = height // r, width // r
    blocks = _permuted(input.reshape(*batch, channels, height, r, width, r), (0, 2, 4, 1, 3))
    return reshaped_copy(blocks, (*batch, channels * r * r, height, width))
