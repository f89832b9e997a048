"""A Pillow image of any mode and orientation, as a viewer shows it."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from nove.backend.extras import require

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


def as_shown(image: Image, path: object) -> Image:
    """The image upright, in 8-bit RGB, and on white where it is transparent."""
    image.load()  # which turns a TIFF, and drops its tag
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
