"""Batches as one picture. The file has torchvision's name for it."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.arguments import whole_number
from nove.errors import DTypeError, ShapeError
from nove.ops.join import cat, stack
from nove.vision.transforms.conversion import as_float, to_pil_image

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """(N, C, H, W) images as one (C, H, W) image, `nrow` to a row. Grey ones get three channels.

    `normalize` maps `value_range` to [0, 1]: by default the batch's, or with `scale_each` each
    image's own.
    """
    nrow, padding = whole_number("nrow", nrow, 1), whole_number("padding", padding, 0)
    if isinstance(tensor, list | tuple):
        tensor = stack(tensor)
    if not isinstance(tensor, Tensor):
        raise DTypeError(
            f"make_grid needs a tensor or a list of them, not {type(tensor).__name__}."
        )
    if not 2 <= tensor.ndim <= 4 or not tensor.numel():
        raise ShapeError(f"make_grid needs images of (N, C, H, W), not {tuple(tensor.shape)}.")
    images = tensor.detach()[(None,) * (4 - tensor.ndim)]
    if images.shape[1] == 1:
        images = cat([images] * 3, 1)
    if normalize:
        dims = (1, 2, 3) if scale_each else (0, 1, 2, 3)
        images = images if images.is_floating_point() else images.float()
        own = images.amin(dims, keepdim=True), images.amax(dims, keepdim=True)
        low, high = own if value_range is None else map(images.new_tensor, value_range)
        images = (images.clamp(low, high) - low) / (high - low).clamp(min=1e-5)
    count, channels, height, width = images.shape
    if count == 1:
        return images[0]
    down, across = height + padding, width + padding
    size = math.ceil(count / nrow) * down + padding, min(nrow, count) * across + padding
    grid = images.new_full((channels, *size), pad_value)
    for place, image in enumerate(images):
        top, left = place // nrow * down + padding, place % nrow * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


def save_image(
    tensor: Tensor | Sequence[Tensor],
    fp: str | os.PathLike[str] | BinaryIO,
    format: str | None = None,
    **kwargs: Any,
) -> None:
    """Write `make_grid(tensor, **kwargs)`, whose levels run from 0 to 1, as an image file."""
    levels = (as_float(make_grid(tensor, **kwargs)) * 255 + 0.5).clamp(0, 255)
    to_pil_image(levels.to(dtypes.uint8)).save(fp, format=format)
