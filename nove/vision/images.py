"""Pillow's images: their pixels, and reading a file as a viewer shows it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from nove.autograd.tensor import Tensor
from nove.data.photos import as_shown
from nove.data.photos import pillow as pillow
from nove.errors import CorruptFileError, ShapeError
from nove.ops.creation import as_tensor

if TYPE_CHECKING:
    from PIL.Image import Image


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
        return as_shown(decode(file, path), path)
