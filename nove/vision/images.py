"""Pillow's images: their pixels, and reading a file as a viewer shows it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.extras import require
from nove.errors import CorruptFileError, ShapeError
from nove.ops.creation import as_tensor

if TYPE_CHECKING:
    from PIL.Image import Image

# TIFF's tags, which EXIF shares.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 258, 262, 274
_WHITE_IS_ZERO = 0
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip
_ORIENTED_BY = "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"


def pillow() -> Any:
    """Pillow's `Image` module."""
    return require("PIL.Image", "vision")


def is_pillow(value: Any) -> bool:
    """Whether this is a Pillow image. Pillow need not be installed."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def planes_of(image: Any) -> Any:
    """A Pillow image or an (H, W, C) array as a (C, H, W) array, of a dtype that tensors have."""
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3):
        raise ShapeError(f"An image's array has shape (H, W) or (H, W, C), not {pixels.shape}.")
    if pixels.dtype.kind == "u" and pixels.dtype != np.uint8:
        pixels = pixels.astype(np.int64)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def by_plane(image: Tensor, operation: Callable[[Image], Image]) -> Tensor:
    """A tensor of bytes or float32, after one of Pillow's operations on each (H, W) plane."""
    planes = image.detach().reshape(-1, *image.shape[-2:]).cpu().numpy()
    results = np.stack([np.asarray(operation(pillow().fromarray(plane))) for plane in planes])
    return as_tensor(results.reshape(*image.shape[:-2], *results.shape[1:]), device=image.device)


def decode(file: BinaryIO, name: object) -> Image:
    """The image in an open file, as it is stored."""
    unknown = pillow().UnidentifiedImageError
    try:
        image = pillow().open(file)
        image.load()
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        known = not isinstance(error, unknown)
        cause = str(error).rstrip(".") if known else "it is in no format that Pillow knows"
        raise CorruptFileError(
            f"{name} cannot be read as an image: {cause}. Replace or remove it."
        ) from error
    return image


def load_image(path: str | os.PathLike[str]) -> Image:
    """An image file as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    with open(path, "rb") as file:
        image = decode(file, path)
        turn = orientation(image)
    if image.mode == "F" or image.mode.startswith("I"):
        image = pillow().fromarray(_eight_bits(image, path))
    if image.has_transparency_data:
        white = pillow().new("RGBA", image.size, "white")
        image = pillow().alpha_composite(white, image.convert("RGBA"))
    return upright(image.convert("RGB"), turn)


def upright(image: Image, turn: str | None) -> Image:
    """The image after the turn that `orientation` found."""
    if turn is None:
        return image
    image = image.transpose(pillow().Transpose[turn])
    for key in _ORIENTED_BY:  # or a transform that reads them would turn it again
        image.info.pop(key, None)
    return image


def orientation(image: Image) -> str | None:
    """What makes the image upright. `exif_transpose` fails on odd tags, as it rewrites them all."""
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # the pixels are whole, whatever the metadata's parser raises
        return None


def _eight_bits(image: Image, path: object) -> Any:
    """Deep grey levels as bytes. Pillow's own conversion clips, which leaves them almost white."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        levels = _fitted(np.nan_to_num(values, posinf=0, neginf=0), path)
    else:
        levels = (values >> (tags.get(_BITS_PER_SAMPLE, [16])[0] - 8)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        levels = 255 - levels
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 255
    return levels


def _fitted(values: Any, path: object) -> Any:
    """Bytes for pixels whose file states no range. Floats from 0 to 1 are the one convention."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    floats = values.dtype.kind == "f"
    if floats and low == 0 and high <= 1:
        return np.round(values * 255).astype(np.uint8)
    warnings.warn(
        f"Images in {os.path.dirname(str(path))} have pixels of no stated range, so each one's "
        "range is guessed from its values. For one scale, pass ImageFolder your own loader=.",
        stacklevel=2,
    )
    if low == 0 and high <= 255 and not (floats and high < 2):
        return np.round(values).astype(np.uint8)
    if low == 0 and high <= 0xFFFF and not floats:
        return (values >> 8).astype(np.uint8)
    return np.round((values.astype(np.float64) - low) * (255 / (high - low))).astype(np.uint8)
