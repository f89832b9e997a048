"""Image files as tensors of their stored pixels."""

from __future__ import annotations

import os
from enum import Enum
from io import BytesIO
from pathlib import Path

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.data.photos import orientation, upright
from nove.errors import ArgumentError, DTypeError
from nove.ops.protocols import from_numpy
from nove.vision.images import decode
from nove.vision.transforms.conversion import pil_to_tensor, to_pil_image

__all__ = ["ImageReadMode", "decode_image", "read_file", "read_image", "write_jpeg", "write_png"]

_PNG_BIT_DEPTH = 24  # its place in the file


class ImageReadMode(Enum):
    """The channels that a decoded image has."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = 4


def read_file(path: str | os.PathLike[str]) -> Tensor:
    """A file's bytes, as a uint8 tensor."""
    return from_numpy(np.fromfile(path, np.uint8))


def decode_image(
    input: Tensor | str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """The uint8 (C, H, W) pixels of a file, or of its bytes. 16-bit ones are refused."""
    channels = ImageReadMode.__members__.get(mode.upper()) if isinstance(mode, str) else mode
    if not isinstance(channels, ImageReadMode):
        raise ArgumentError(f"mode is one of {', '.join(ImageReadMode.__members__)}, not {mode!r}.")
    if isinstance(input, Tensor):
        name, content = "The tensor", input.cpu().numpy().tobytes()
    else:
        name, content = str(input), Path(input).read_bytes()
    image = decode(BytesIO(content), name)
    if image.mode[0] in "FI" or (image.format == "PNG" and content[_PNG_BIT_DEPTH] > 8):
        raise DTypeError(f"{name} has over 8 bits a level. Use pil_to_tensor(PIL.Image.open(...)).")
    if image.format == "GIF" and getattr(image, "is_animated", False):
        raise ArgumentError(f"{name} is an animation. Read its frames with Pillow.")
    stored = "RGB" if image.format == "GIF" else "L" if image.mode == "1" else image.mode
    pixels = image.convert((stored, "L", "LA", "RGB", "RGBA")[channels.value])
    return pil_to_tensor(upright(pixels, orientation(image)) if apply_exif_orientation else pixels)


def read_image(
    path: str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """`decode_image` of a file."""
    return decode_image(path, mode, apply_exif_orientation)


def _write(pixels: Tensor, filename: str | os.PathLike[str], format: str, **options: int) -> None:
    if pixels.dtype != dtypes.uint8:
        raise DTypeError(f"A {format} file holds uint8, not {pixels.dtype}. Use utils.save_image.")
    to_pil_image(pixels).save(filename, format, **options)


def write_png(input: Tensor, filename: str | os.PathLike[str], compression_level: int = 6) -> None:
    """Write uint8 (C, H, W) pixels as a PNG file."""
    _write(input, filename, "PNG", compress_level=compression_level)


def write_jpeg(input: Tensor, filename: str | os.PathLike[str], quality: int = 75) -> None:
    """Write uint8 (C, H, W) pixels as a JPEG file."""
    _write(input, filename, "JPEG", quality=quality)
