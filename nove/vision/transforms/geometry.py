"""Cropping, padding, flipping and resizing, for Pillow images and (..., H, W) tensors alike."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor, dtype_of
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.protocols import from_numpy
from nove.vision.images import pillow

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class InterpolationMode(Enum):
    """The filter that a resize uses."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


NEAREST_MODES = InterpolationMode.NEAREST, InterpolationMode.NEAREST_EXACT


def interpolation_mode(choice: InterpolationMode | int | str) -> InterpolationMode:
    """A mode, given as itself, by its name or as one of Pillow's constants."""
    try:
        if isinstance(choice, int):
            return InterpolationMode[pillow().Resampling(choice).name]
        return InterpolationMode(choice)
    except ValueError:
        raise ArgumentError(f"interpolation needs an InterpolationMode, not {choice!r}.") from None


def size_of(image: Any) -> tuple[int, int]:
    """An image's height and width."""
    if isinstance(image, Tensor):
        if image.ndim < 2:
            raise ShapeError(f"An image has shape (..., H, W), not {tuple(image.shape)}.")
        return image.shape[-2], image.shape[-1]
    if not isinstance(image, pillow().Image):
        raise DTypeError(f"An image is a Pillow image or a tensor, not {type(image).__name__}.")
    return image.height, image.width


def crop(image: Any, top: int, left: int, height: int, width: int) -> Any:
    """A rectangle that lies inside the image."""
    if isinstance(image, Tensor):
        return image[..., top : top + height, left : left + width]
    return image.crop((left, top, left + width, top + height))


def flip(image: Any, vertically: bool) -> Any:
    """The mirror image."""
    size_of(image)
    if isinstance(image, Tensor):
        return image.flip(-2 if vertically else -1)
    ways = pillow().Transpose
    return image.transpose(ways.FLIP_TOP_BOTTOM if vertically else ways.FLIP_LEFT_RIGHT)


def pad(image: Any, sides: Sequence[int], fill: Any = 0, mode: Any = "constant") -> Any:
    """Add borders at the left, top, right and bottom. `fill` is a number, or one a channel."""
    height, width = size_of(image)
    if not any(sides):
        return image
    left, top, right, bottom = sides
    if isinstance(image, Tensor):
        return from_numpy(_padded(image.numpy(), sides, fill, mode))
    planes = _padded(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), sides, fill, mode)
    pixels = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
    # A crop past the edges makes a canvas with the image's own mode and palette.
    canvas = image.crop((-left, -top, width + right, height + bottom))
    canvas.frombytes(pillow().fromarray(pixels).tobytes())
    return canvas


def _padded(planes: Any, sides: Sequence[int], fill: Any, mode: Any) -> Any:
    left, top, right, bottom = sides
    *channels, height, width = planes.shape
    if mode != "constant":
        return np.pad(planes, [(0, 0)] * len(channels) + [(top, bottom), (left, right)], mode)
    if np.size(fill) not in (1, *channels[-1:]):
        raise ShapeError(f"fill needs one value, or one a channel of {planes.shape}, not {fill}.")
    result = np.empty((*channels, top + height + bottom, left + width + right), planes.dtype)
    result[...] = np.reshape(fill, (-1, 1, 1))
    result[..., top : top + height, left : left + width] = planes
    return result


def _nearest(old: int, new: int, mode: InterpolationMode) -> Tensor:
    """PyTorch's source for each pixel: by its left edge, or with NEAREST_EXACT by its centre."""
    places = np.arange(new, dtype=np.float32) + (0 if mode is InterpolationMode.NEAREST else 0.5)
    return from_numpy(np.minimum((places * np.float32(old / new)).astype(np.int64), old - 1))


def resize(image: Any, height: int, width: int, mode: InterpolationMode) -> Any:
    """Resample. Pillow applies the filters, to a tensor a plane at a time, and antialiases."""
    if size_of(image) == (height, width):
        return image
    if isinstance(image, Tensor) and mode in NEAREST_MODES:
        rows, columns = map(_nearest, size_of(image), (height, width), (mode, mode))
        return image[..., rows[:, None], columns]
    method = pillow().Resampling["NEAREST" if mode in NEAREST_MODES else mode.name]
    if not isinstance(image, Tensor):
        return image.resize((width, height), method)
    planes = image.float().reshape(-1, *size_of(image)).numpy()
    resized = [np.asarray(pillow().fromarray(p).resize((width, height), method)) for p in planes]
    values = np.stack(resized).reshape(*image.shape[:-2], height, width)
    if not image.dtype.is_floating_point:
        values = values.round()
    if dtype_of(image) == np.uint8:
        values = values.clip(0, 255)  # the sharper filters overshoot
    return from_numpy(values).to(image.dtype)
