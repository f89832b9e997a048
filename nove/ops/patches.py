"""Moving the elements of an image between its positions and its channels."""

from __future__ import annotations

from nove.autograd.tensor import Tensor, shape_of
from nove.errors import ShapeError
from nove.ops.op import op
from nove.ops.padding import pad
from nove.ops.views import reshaped_copy
from nove.ops.windows import Sizes, batched, per_dimension, slide


@op
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of `(N, C, H, W)` as the columns of `(N, C * kH * kW, positions)`."""
    x = batched("unfold", input, 2)
    size = per_dimension("unfold", "kernel_size", kernel_size, 2)
    stride = per_dimension("unfold", "stride", stride, 2)
    padding = per_dimension("unfold", "padding", padding, 2, 0)
    dilation = per_dimension("unfold", "dilation", dilation, 2)
    slide("unfold", x, size, stride, padding, dilation)
    x = pad(x, (padding[1], padding[1], padding[0], padding[0]))
    for axis, k, s, d in zip((2, 3), size, stride, dilation, strict=True):
        x = x.unfold(axis, d * (k - 1) + 1, s)[..., ::d]
    columns = x.permute(0, 1, 4, 5, 2, 3).contiguous().flatten(4).flatten(1, 3)
    return columns if input.ndim == 4 else columns[0]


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
