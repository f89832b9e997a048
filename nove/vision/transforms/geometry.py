"""Cropping, padding, flipping and resizing, for Pillow images and (..., H, W) tensors alike."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, scalar, whole_number
from nove.backend.extras import require
from nove.errors import ArgumentError, ShapeError
from nove.ops.creation import as_tensor
from nove.ops.padding import pad as pad_tensor
from nove.ops.resize import interpolate
from nove.vision.images import by_plane, pillow
from nove.vision.transforms.arguments import (
    BILINEAR,
    NEAREST_MODES,
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    fill_values,
    get_size,
    integers,
    interpolation_mode,
    interval,
    pair,
    pillow_filter,
    shared_size,
)
from nove.vision.transforms.base import ImageTransform, Sometimes, source
from nove.vision.transforms.conversion import as_dtype, as_float
from nove.vision.tv_tensors import keeps_kind

Box = tuple[int, int, int, int]
"""Top, left, height and width."""

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_ATTEMPTS = 10


@keeps_kind
def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A rectangle of an image, with zeros where it lies outside."""
    rows, columns = get_size(img)
    bottom, right = top + height, left + width
    if not isinstance(img, Tensor):
        return img.crop(tuple(map(scalar, (left, top, right, bottom))))
    if top < 0 or left < 0 or bottom > rows or right > columns:
        margin = max(-top, -left, bottom - rows, right - columns)
        padded = pad(img, (margin,))
        return padded[..., top + margin : bottom + margin, left + margin : right + margin]
    return img[..., top:bottom, left:right]


def _spare(image: Any, size: Sequence[int]) -> tuple[int, int]:
    """How many rows and columns an image has beyond `size`."""
    height, width = get_size(image)
    return height - size[0], width - size[1]


@keeps_kind
def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of an image, padded with zeros if it is too small."""
    size = pair(output_size)
    top, left = (round(spare / 2) if spare > 0 else int(spare / 2) for spare in _spare(img, size))
    return crop(img, top, left, *size)


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The top left, top right, bottom left and bottom right corners, and the middle."""
    rows, columns = _spare(img, size := pair(size))
    if min(rows, columns) < 0:
        raise ShapeError(f"Cannot take crops of {size} from an image of {get_size(img)}.")
    corners = (crop(img, top, left, *size) for top in (0, rows) for left in (0, columns))
    return *corners, center_crop(img, size)


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of an image and of its mirror image."""
    return five_crop(img, size) + five_crop((vflip if vertical_flip else hflip)(img), size)


@keeps_kind
def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _flipped(img, -1, "FLIP_LEFT_RIGHT")


@keeps_kind
def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _flipped(img, -2, "FLIP_TOP_BOTTOM")


def _flipped(image: Any, dim: int, way: str) -> Any:
    get_size(image)
    if isinstance(image, Tensor):
        return image.flip(dim)
    return image.transpose(pillow().Transpose[way])


def _sides(padding: Size, mode: str) -> tuple[int, ...]:
    """The padding at the left, top, right and bottom."""
    if mode not in _PADDING_MODES:
        raise ArgumentError(f"padding_mode must be one of {_PADDING_MODES}, not {mode!r}.")
    return (integers("padding", padding, (1, 2, 4), -math.inf) * 4)[:4]


@keeps_kind
def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add borders: all sides, (x, y) or (left, top, right, bottom). A negative one crops.

    `padding_mode` is "constant", which pads with `fill`, "edge", "reflect" or "symmetric".
    """
    sides, (height, width) = _sides(padding, padding_mode), get_size(img)
    if min(sides) < 0:
        left, top, right, bottom = (max(-side, 0) for side in sides)
        height, width = height - top - bottom, width - left - right
        if min(height, width) < 0:
            raise ShapeError(f"padding={padding} crops more than there is of {get_size(img)}.")
        img = crop(img, top, left, height, width)
        sides = tuple(max(side, 0) for side in sides)
    left, top, right, bottom = sides
    if not any(sides):
        return img
    if padding_mode != "constant":
        mode: Any = padding_mode
        rows = np.pad(np.arange(height), (top, bottom), mode)
        return _picked(img, rows, np.pad(np.arange(width), (left, right), mode))
    if not isinstance(img, Tensor):
        return require("PIL.ImageOps", "vision").expand(img, sides, fill_values(fill, img))
    if isinstance(fill, int | float):
        return pad_tensor(img, (left, right, top, bottom), value=fill)
    canvas = img.new_empty((*img.shape[:-2], top + height + bottom, left + width + right))
    canvas.copy_(fill_values(fill, img))
    canvas[..., top : top + height, left : left + width] = img
    return canvas


def _picked(image: Any, rows: Any, columns: Any) -> Any:
    """The image that has these rows and columns of `image`."""
    if isinstance(image, Tensor):
        for dim, places in (-2, rows), (-1, columns):
            image = image.index_select(dim, as_tensor(places, device=image.device))
        return image
    canvas = image.crop((0, 0, len(columns), len(rows)))  # with the image's mode and palette
    canvas.frombytes(pillow().fromarray(np.asarray(image)[rows][:, columns]).tobytes())
    return canvas


def _wanted(size: Size | None, max_size: int | None) -> tuple[int, ...] | None:
    if size is None:
        whole_number("Without a size, max_size", max_size, 1)
        return None
    sizes = integers("size", size, (1, 2))
    if max_size is not None and (len(sizes) == 2 or max_size <= sizes[0]):
        raise ArgumentError(f"max_size={max_size} needs one number below it, not size={size}.")
    return sizes


def _resized_size(old: list[int], size: Size | None, max_size: Any) -> Sequence[int]:
    sizes = _wanted(size, max_size)
    if sizes and len(sizes) == 2:
        return sizes
    shorter, longer = (sizes[0], sizes[0] * max(old) // min(old)) if sizes else sorted(old)
    if max_size is not None and (longer > max_size or not sizes):
        shorter, longer = max(max_size * shorter // longer, 1), max_size
    return (longer, shorter) if old[0] > old[1] else (shorter, longer)


def _nearest(old: int, new: int, mode: InterpolationMode) -> Any:
    """PyTorch's source for each pixel: by its left edge, or with NEAREST_EXACT by its centre."""
    places = np.arange(new, dtype=np.float32) + (0 if mode is InterpolationMode.NEAREST else 0.5)
    return np.minimum((places * np.float32(old / new)).astype(np.int64), old - 1)


@keeps_kind
def resize(
    img: Any,
    size: Size | None,
    interpolation: Interpolation = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resize to `size`. One number sets the shorter side, and `max_size` caps the longer one.

    A Pillow image is always antialiased.
    """
    old, mode = get_size(img), interpolation_mode(interpolation, img)
    height, width = _resized_size(old, size, max_size)
    if old == [height, width]:
        return img
    if not isinstance(img, Tensor):
        return img.resize((width, height), pillow_filter(mode))
    if mode in NEAREST_MODES:
        return _picked(img, _nearest(old[0], height, mode), _nearest(old[1], width, mode))
    if not antialias or img.requires_grad or img.device.type != "cpu" or not img.numel():
        planes = as_float(img).reshape(-1, 1, *old)
        values = interpolate(planes, (height, width), mode=mode.value, antialias=bool(antialias))
    else:
        values = by_plane(
            img.float(), lambda each: each.resize((width, height), pillow_filter(mode))
        )
    return as_dtype(values.reshape(*img.shape[:-2], height, width), img.dtype)


@keeps_kind
def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """`crop`, and then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)


def ratio_interval(ratio: Sequence[float]) -> tuple[float, float]:
    """The bounds of one side over the other."""
    if (bounds := interval("ratio", ratio, 0))[0] == 0:
        raise ArgumentError(f"ratio must be positive, not {ratio}.")
    return bounds


def random_sides(
    image: Any, scale: Sequence[float], ratio: Sequence[float]
) -> Iterator[tuple[int, int]]:
    """A few tries at the sides of a rectangle: by its share of the area, and first over second."""
    for _ in range(_ATTEMPTS):
        area = math.prod(get_size(image)) * source().uniform(scale[0], scale[1])
        aspect = math.exp(source().uniform(math.log(ratio[0]), math.log(ratio[1])))
        yield round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


def random_box(space: Sequence[int], size: Sequence[int]) -> Box:
    """A rectangle of `size`, anywhere in an image of the size `space`."""
    rows, columns = space[0] - size[0], space[1] - size[1]
    if min(rows, columns) < 0:
        raise ShapeError(
            f"RandomCrop cannot take {tuple(size)} from an image of {tuple(space)}. "
            "Resize it first, or pass pad_if_needed=True."
        )
    return int(source().integers(rows + 1)), int(source().integers(columns + 1)), size[0], size[1]


class Geometric(ImageTransform):
    """A transform that moves pixels, so that a mask must move with them."""

    _moves_masks = True


class Resize(Geometric):
    """Resize to `size`. One number sets the shorter side, and `max_size` caps the longer one."""

    antialias = True  # for pickles of version 1

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = _wanted(size, max_size)
        self.interpolation = interpolation_mode(interpolation)
        self.max_size = max_size
        self.antialias = flag("antialias", antialias)

    def transform(self, inpt: Any, params: Any) -> Any:
        return resize(inpt, self.size, self.interpolation, self.max_size, self.antialias)


class _Crop(Geometric):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = pair(size)


class CenterCrop(_Crop):
    """The middle of an image, padded with zeros if it is too small."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return center_crop(inpt, self.size)


class FiveCrop(_Crop):
    """A tuple of the four corners and the middle."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return five_crop(inpt, self.size)


class TenCrop(_Crop):
    """`FiveCrop` of an image and of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = flag("vertical_flip", vertical_flip)

    def transform(self, inpt: Any, params: Any) -> Any:
        return ten_crop(inpt, self.size, self.vertical_flip)


class Pad(Geometric):
    """Add borders, as `functional.pad` does."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding = _sides(padding, padding_mode)
        self.fill = fill
        self.padding_mode = padding_mode

    def transform(self, inpt: Any, params: Any) -> Any:
        return pad(inpt, self.padding, self.fill, self.padding_mode)


class RandomCrop(_Crop):
    """A crop at a random place, after `padding` as in `functional.pad`."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size)
        self.padding = _sides(0 if padding is None else padding, padding_mode)
        self.pad_if_needed = flag("pad_if_needed", pad_if_needed)
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> Box:
        """Draw the top, left, height and width of a crop."""
        return random_box(get_size(img), output_size)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        (height, width), (left, top, right, bottom) = shared_size(flat_inputs), self.padding
        height, width = top + height + bottom, left + width + right
        rows = columns = 0
        if self.pad_if_needed:
            rows, columns = max(self.size[0] - height, 0), max(self.size[1] - width, 0)
        return (columns, rows), random_box((height + 2 * rows, width + 2 * columns), self.size)

    def transform(self, inpt: Any, params: Any) -> Any:
        lacking, box = params
        for padding in filter(any, (self.padding, lacking)):
            inpt = pad(inpt, padding, self.fill, self.padding_mode)
        return crop(inpt, *box)


class RandomResizedCrop(_Crop):
    """A crop with a random share of the area (`scale`) and width over height (`ratio`), resized."""

    antialias = True  # for pickles of version 1

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size)
        self.scale = interval("scale", scale, 0)
        self.ratio = ratio_interval(ratio)
        self.interpolation = interpolation_mode(interpolation)
        self.antialias = flag("antialias", antialias)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """Draw the top, left, height and width of a crop."""
        height, width = get_size(img)
        for columns, rows in random_sides(img, scale, ratio):
            if 0 < rows <= height and 0 < columns <= width:
                return random_box((height, width), (rows, columns))
        # Nothing fitted, so take the largest central part that has an allowed ratio.
        rows = max(min(height, round(width / ratio[0])), 1)
        columns = max(min(width, round(height * ratio[1])), 1)
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def make_params(self, flat_inputs: list[Any]) -> Any:
        shared_size(flat_inputs)
        return self.get_params(flat_inputs[0], self.scale, self.ratio)

    def transform(self, inpt: Any, params: Any) -> Any:
        return resize(crop(inpt, *params), self.size, self.interpolation, None, self.antialias)


class RandomHorizontalFlip(Sometimes, Geometric):
    """Swap left and right, with probability `p`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return hflip(inpt)


class RandomVerticalFlip(Sometimes, Geometric):
    """Swap top and bottom, with probability `p`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return vflip(inpt)
