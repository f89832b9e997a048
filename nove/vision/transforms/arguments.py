"""The sizes, ranges, filters and fill values that transforms take, checked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from nove.autograd.tensor import Tensor, shape_of
from nove.backend.arguments import is_real, real_number, scalar, whole_number
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.vision.images import is_pillow, pillow
from nove.vision.tv_tensors import Mask

Size: TypeAlias = int | Sequence[int]
Range: TypeAlias = float | Sequence[float]
Fill: TypeAlias = float | Sequence[float] | Mapping[Any, Any] | None


class InterpolationMode(Enum):
    """The filter that a resize or a warp uses."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation: TypeAlias = InterpolationMode | int | str
NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR
NEAREST_MODES = NEAREST, InterpolationMode.NEAREST_EXACT


def interpolation_mode(choice: Interpolation, image: Any = None) -> InterpolationMode:
    """A mode, given as itself, by its name or as one of Pillow's constants. A mask's is nearest."""
    try:
        if isinstance(choice, int):
            mode = InterpolationMode[pillow().Resampling(choice).name]
        else:
            mode = InterpolationMode(choice)
    except ValueError:
        raise ArgumentError(f"interpolation needs an InterpolationMode, not {choice!r}.") from None
    return NEAREST if isinstance(image, Mask) and mode not in NEAREST_MODES else mode


def pillow_filter(mode: InterpolationMode) -> Any:
    """Pillow's constant for a mode."""
    return pillow().Resampling["NEAREST" if mode in NEAREST_MODES else mode.name]


def _several(name: str, value: Any, lengths: tuple[int, ...]) -> list[Any]:
    values = [*value] if isinstance(value := scalar(value), Iterable) else [value]
    if len(values) not in lengths:
        raise ArgumentError(f"{name} takes {' or '.join(map(str, lengths))} numbers, not {value}.")
    return [scalar(each) for each in values]


def integers(name: str, value: Any, lengths: tuple[int, ...], least: float = 1) -> tuple[int, ...]:
    """A whole number or several, as a tuple."""
    is_tuple = type(value) is tuple and len(value) in lengths
    if is_tuple and {*map(type, value)} == {int} and min(value) >= least:
        return value  # as a transform passes it for each image
    return tuple(whole_number(name, each, least) for each in _several(name, value, lengths))


def reals(name: str, value: Any, lengths: tuple[int, ...], *bounds: float) -> tuple[float, ...]:
    """A number or several, as a tuple."""
    return tuple(real_number(name, each, *bounds) for each in _several(name, value, lengths))


def pair(size: Size, name: str = "size") -> tuple[int, int]:
    """Two sizes, from one or two. A lone float is rounded down, as in torchvision."""
    values = integers(name, int(size) if isinstance(size, float) else size, (1, 2))
    return values[0], values[-1]


def interval(name: str, value: Any, *bounds: float) -> tuple[float, float]:
    """`(low, high)`, within the bounds."""
    low, high = reals(name, value, (2,), *bounds)
    if not -math.inf < low <= high < math.inf:
        raise ArgumentError(f"{name} must be (low, high), with low <= high, not {value}.")
    return low, high


def probability(p: float) -> float:
    """A chance."""
    if not is_real(p, 0, 1):
        raise ArgumentError(f"p must be between 0 and 1, not {p!r}.")
    return p


def get_dimensions(img: Any) -> list[int]:
    """An image's channels, height and width."""
    if isinstance(img, Tensor):
        if img.ndim < 2:
            raise ShapeError(f"An image has shape (..., H, W), not {tuple(img.shape)}.")
        return [1, *shape_of(img)][-3:]
    if not is_pillow(img):
        raise DTypeError(f"An image is a Pillow image or a tensor, not {type(img).__name__}.")
    return [len(img.getbands()), img.height, img.width]


def get_size(img: Any) -> list[int]:
    """An image's height and width."""
    return get_dimensions(img)[1:]


def shared_size(images: Sequence[Any]) -> list[int]:
    """The height and width of a sample's images and masks, which must agree."""
    sizes = [get_size(image) for image in images]
    if not sizes or sizes.count(sizes[0]) < len(sizes):
        raise ShapeError(f"A sample's images and masks need one size, not {sizes}.")
    return sizes[0]


def get_image_size(img: Any) -> list[int]:
    """An image's width and height."""
    return get_size(img)[::-1]


def get_image_num_channels(img: Any) -> int:
    """An image's number of channels."""
    return get_dimensions(img)[0]


def fill_values(fill: Any, image: Any) -> Any:
    """`fill` as a Pillow image's colour, or as a tensor that broadcasts over a tensor's pixels.

    A mapping has one for each type of image, or for "others".
    """
    if isinstance(fill, Mapping):
        fill = fill.get(type(image), fill.get("others"))
    if not isinstance(image, Tensor) and (fill is None or type(fill) is int):
        return (fill or 0,) * count if (count := len(image.getbands())) > 1 else fill or 0
    values, channels = np.ravel(0 if fill is None else fill), get_dimensions(image)[0]
    if values.size not in (1, channels) or values.dtype.kind not in "biuf":
        raise ShapeError(f"fill needs one number, or one for each of {channels} channels: {fill}.")
    if isinstance(image, Tensor):
        return image.new_tensor(values.reshape((-1, 1, 1)[-image.ndim :]))
    color = [(float if image.mode == "F" else int)(value) for value in values]
    return color[0] if channels == 1 else tuple(color * (channels // len(color)))
