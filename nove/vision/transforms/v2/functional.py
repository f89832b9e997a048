"""The functions of `transforms.functional`, and the names that `v2` adds."""

from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.errors import DTypeError
from nove.vision.images import is_pillow, planes_of
from nove.vision.transforms import functional
from nove.vision.transforms.arguments import get_size
from nove.vision.transforms.color import grayscale_to_rgb
from nove.vision.transforms.conversion import need_tensor
from nove.vision.transforms.corruption import gaussian_noise
from nove.vision.transforms.functional import *
from nove.vision.tv_tensors import Image, Mask, keeps_kind

__all__ = [
    "gaussian_noise", "get_num_channels", "get_size", "grayscale_to_rgb", "horizontal_flip",
    "to_dtype", "to_image", "vertical_flip",
]  # fmt: skip
__all__ += functional.__all__

get_num_channels = functional.get_image_num_channels
horizontal_flip = functional.hflip
vertical_flip = functional.vflip


def to_image(inpt: Any) -> Image:
    """A Pillow image, an (H, W, C) array or a tensor as a (C, H, W) `Image` of the same values."""
    if isinstance(inpt, np.ndarray):
        return Image(np.array(planes_of(inpt), order="C"))
    if not isinstance(inpt, Tensor) and not is_pillow(inpt):
        raise DTypeError(f"to_image needs an image, array or tensor, not {type(inpt).__name__}.")
    return Image(inpt)


@keeps_kind
def to_dtype(inpt: Tensor, dtype: dtypes.dtype = dtypes.float32, scale: bool = False) -> Tensor:
    """Cast, and with `scale` rescale as `convert_image_dtype` does. A mask is never rescaled."""
    need_tensor("to_dtype", inpt)
    if scale and not isinstance(inpt, Mask):
        return functional.convert_image_dtype(inpt, dtype)
    return inpt.to(dtype)
