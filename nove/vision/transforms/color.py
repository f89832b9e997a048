"""Changes of colour and tone. Pillow makes them in its images, and tensor ops in tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.arguments import real_number, scalar, whole_number
from nove.backend.extras import require
from nove.errors import ArgumentError, ShapeError
from nove.ops.conv import conv2d
from nove.ops.join import cat
from nove.ops.protocols import from_numpy
from nove.ops.selection import where
from nove.vision.images import by_plane, pillow
from nove.vision.transforms.arguments import Range, get_dimensions, interval
from nove.vision.transforms.base import ImageTransform, Sometimes, source
from nove.vision.transforms.conversion import as_dtype, as_float, convert_image_dtype, white
from nove.vision.tv_tensors import keeps_kind


def _is_tensor(image: Any) -> bool:
    """Whether an image is a tensor. One that is neither grey nor RGB is refused."""
    channels = get_dimensions(image)[0]
    if isinstance(image, Tensor) and (image.ndim < 3 or channels not in (1, 3)):
        raise ShapeError(f"Colours need shape (..., 1 or 3, H, W), not {tuple(image.shape)}.")
    return isinstance(image, Tensor)


def _pillow_ops() -> Any:
    return require("PIL.ImageOps", "vision")


def _enhanced(image: Any, name: str, factor: float, degenerate: Any) -> Any:
    """The image, `factor` times as far from `degenerate(image)`. `name` is Pillow's for this."""
    factor = real_number("The factor", scalar(factor), 0)
    if not _is_tensor(image):
        return getattr(require("PIL.ImageEnhance", "vision"), name)(image).enhance(factor)
    blend = factor * image + (1 - factor) * degenerate(image)
    return blend.clamp(0, white(image)).to(image.dtype)


@keeps_kind
def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luma of ITU-R 601, in one channel or repeated in three."""
    if num_output_channels not in (1, 3):
        raise ArgumentError(f"num_output_channels must be 1 or 3, not {num_output_channels!r}.")
    if not _is_tensor(img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if img.shape[-3] == 3:
        red, green, blue = img.split(1, -3)
        img = (0.2989 * red + 0.587 * green + 0.114 * blue).to(img.dtype)
    return cat([img] * num_output_channels, -3)


@keeps_kind
def grayscale_to_rgb(img: Any) -> Any:
    """A grey image in three channels. An RGB one stays as it is."""
    if not _is_tensor(img):
        return img.convert("RGB")
    return img if img.shape[-3] == 3 else cat([img] * 3, -3)


@keeps_kind
def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale the distance from black. A factor of 1 changes nothing."""
    return _enhanced(img, "Brightness", brightness_factor, lambda image: 0)


@keeps_kind
def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale the distance from the mean grey."""
    return _enhanced(img, "Contrast", contrast_factor, _mean_grey)


def _mean_grey(image: Tensor) -> Tensor:
    return as_float(rgb_to_grayscale(image)).mean((-3, -2, -1), keepdim=True)


@keeps_kind
def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale the distance from the grey image."""
    if _is_tensor(img) and img.shape[-3] == 1:
        return img
    return _enhanced(img, "Color", saturation_factor, rgb_to_grayscale)


@keeps_kind
def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """Scale the distance from the smoothed image."""
    if _is_tensor(img) and min(img.shape[-2:]) < 3:
        return img
    return _enhanced(img, "Sharpness", sharpness_factor, _smoothed)


def _smoothed(image: Tensor) -> Tensor:
    """Pillow's SMOOTH filter, which leaves the border."""
    planes = as_float(image).reshape(-1, 1, *image.shape[-2:])
    kernel = planes.new_tensor([[[[1, 1, 1], [1, 5, 1], [1, 1, 1]]]]) / 13
    result = image.clone()
    inner = result[..., 1:-1, 1:-1]
    inner.copy_(as_dtype(conv2d(planes, kernel), image.dtype).reshape(inner.shape))
    return result


@keeps_kind
def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn each hue by this share of the colour wheel, from -0.5 to 0.5."""
    turn = real_number("hue_factor", scalar(hue_factor), -0.5, 0.5)
    is_tensor = _is_tensor(img)
    if get_dimensions(img)[0] == 1 and getattr(img, "mode", None) != "P":
        return img
    if not is_tensor:
        hue, *others = img.convert("HSV").split()
        hue = hue.point([(level + int(turn * 255)) % 256 for level in range(256)])
        return pillow().merge("HSV", (hue, *others)).convert(img.mode)
    rgb = as_float(img) if img.is_floating_point() else convert_image_dtype(img)
    red, green, blue = rgb.split(1, -3)
    top = rgb.amax(-3, keepdim=True)
    chroma = top - rgb.amin(-3, keepdim=True)
    # In sixths of the wheel, red is at 0, green at 2 and blue at 4.
    off_red = where(top == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sixths = where(top == red, green - blue, off_red) / where(chroma > 0, chroma, 1) + 6 * turn
    place = (sixths + rgb.new_tensor([[[5]], [[3]], [[1]]])) % 6
    return convert_image_dtype(top - chroma * (2 - (place - 2).abs()).clamp(0, 1), img.dtype)


@keeps_kind
def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """`gain * img ** gamma`, for levels from 0 to 1."""
    gamma = real_number("gamma", scalar(gamma), 0)
    if not _is_tensor(img):
        levels = adjust_gamma(from_numpy(np.arange(256).reshape(1, 1, -1) / 255), gamma, gain)
        table = convert_image_dtype(levels, dtypes.uint8).flatten().tolist()
        return img.convert("RGB").point(table * 3).convert(img.mode)
    levels = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype((gain * levels**gamma).clamp(0, 1), img.dtype)


@keeps_kind
def invert(img: Any) -> Any:
    """The negative."""
    return white(img) - img if _is_tensor(img) else _pillow_ops().invert(img)


@keeps_kind
def solarize(img: Any, threshold: float) -> Any:
    """Invert the levels from `threshold` up."""
    if not _is_tensor(img):
        return _pillow_ops().solarize(img, threshold)
    real_number(f"For {img.dtype}, threshold", threshold, most=white(img))
    return where(img >= threshold, white(img) - img, img)


@keeps_kind
def posterize(img: Any, bits: int) -> Any:
    """Keep the highest `bits` bits of each level."""
    levels = 2 ** whole_number("bits", bits, 0, 8)
    if not _is_tensor(img):
        return _pillow_ops().posterize(img, bits)
    if img.is_floating_point():
        return (img * levels).floor().clamp(0, levels - 1) / levels
    return img & (white(img) + 1 - max((white(img) + 1) // levels, 1))


@keeps_kind
def autocontrast(img: Any) -> Any:
    """Stretch each channel from black to white."""
    if not _is_tensor(img):
        return _pillow_ops().autocontrast(img)
    levels = as_float(img)
    low = levels.amin((-2, -1), keepdim=True)
    span = levels.amax((-2, -1), keepdim=True) - low
    stretched = (levels - low) * (where(span > 0, span, 1).reciprocal() * white(img))
    return where(span > 0, stretched, levels).clamp(0, white(img)).to(img.dtype)


@keeps_kind
def equalize(img: Any) -> Any:
    """Flatten each channel's histogram of 256 levels."""
    if not _is_tensor(img):
        return _pillow_ops().equalize(img)
    levels = by_plane(convert_image_dtype(img, dtypes.uint8), _pillow_ops().equalize)
    return convert_image_dtype(levels, img.dtype)


def _jitter(name: str, value: Range | None, center: float, *bounds: float) -> Any:
    """The range of a factor, or None if it changes nothing."""
    if not isinstance(value, Iterable):
        reach = real_number(name, value or 0, 0, bounds[1])
        value = max(center - reach, bounds[0]), center + reach
    ends = interval(name, value, *bounds)
    return None if ends == (center, center) else ends


class ColorJitter(ImageTransform):
    """The four `adjust_` functions in a random order, each with a factor from its range.

    A lone number `a` is the range (1 - a, 1 + a), or for `hue` (-a, a).
    """

    def __init__(
        self,
        brightness: Range | None = 0,
        contrast: Range | None = 0,
        saturation: Range | None = 0,
        hue: Range | None = 0,
    ) -> None:
        super().__init__()
        self.brightness = _jitter("brightness", brightness, 1, 0, math.inf)
        self.contrast = _jitter("contrast", contrast, 1, 0, math.inf)
        self.saturation = _jitter("saturation", saturation, 1, 0, math.inf)
        self.hue = _jitter("hue", hue, 0, -0.5, 0.5)

    @staticmethod
    def get_params(
        brightness: Sequence[float] | None,
        contrast: Sequence[float] | None,
        saturation: Sequence[float] | None,
        hue: Sequence[float] | None,
    ) -> tuple[Any, ...]:
        """Draw the order, and the four factors."""
        order, ranges = from_numpy(source().permutation(4)), (brightness, contrast, saturation, hue)
        return order, *(None if r is None else source().uniform(r[0], r[1]) for r in ranges)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return self.get_params(self.brightness, self.contrast, self.saturation, self.hue)

    def transform(self, inpt: Any, params: Any) -> Any:
        order, *factors = params
        adjusters = adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue
        for index in order.tolist():
            if factors[index] is not None:
                inpt = adjusters[index](inpt, factors[index])
        return inpt


class Grayscale(ImageTransform):
    """The grey image, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def transform(self, inpt: Any, params: Any) -> Any:
        return rgb_to_grayscale(inpt, self.num_output_channels)


class RandomGrayscale(Sometimes):
    """The grey image, in as many channels as before, with probability `p`."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Any, params: Any) -> Any:
        return rgb_to_grayscale(inpt, get_dimensions(inpt)[0])


class RandomInvert(Sometimes):
    """`functional.invert`, with probability `p`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return invert(inpt)


class RandomAutocontrast(Sometimes):
    """`functional.autocontrast`, with probability `p`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return autocontrast(inpt)


class RandomEqualize(Sometimes):
    """`functional.equalize`, with probability `p`."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return equalize(inpt)


class RandomPosterize(Sometimes):
    """`functional.posterize`, with probability `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = whole_number("bits", bits, 0, 8)

    def transform(self, inpt: Any, params: Any) -> Any:
        return posterize(inpt, self.bits)


class RandomSolarize(Sometimes):
    """`functional.solarize`, with probability `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = real_number("threshold", threshold)

    def transform(self, inpt: Any, params: Any) -> Any:
        return solarize(inpt, self.threshold)


class RandomAdjustSharpness(Sometimes):
    """`functional.adjust_sharpness`, with probability `p`."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = real_number("sharpness_factor", sharpness_factor, 0)

    def transform(self, inpt: Any, params: Any) -> Any:
        return adjust_sharpness(inpt, self.sharpness_factor)
