"""`Transform`: one draw, applied to all the images and masks of a sample."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.arguments import flag, real_number
from nove.backend.trees import leaves, map_leaves
from nove.errors import ArgumentError, DTypeError
from nove.vision.images import is_pillow
from nove.vision.transforms import base, conversion
from nove.vision.transforms.v2 import functional
from nove.vision.tv_tensors import Image, Mask, TVTensor


def which_images(parts: list[Any]) -> list[bool]:
    """Which parts of a sample a transform may change.

    A plain tensor is taken for the image if it is the first, and no other part is an image.
    """
    plain = [isinstance(part, Tensor) and not isinstance(part, TVTensor) for part in parts]
    has_image = any(isinstance(part, Image) or is_pillow(part) for part in parts)
    first = plain.index(True) if any(plain) and not has_image else None
    return [not is_plain or place == first for place, is_plain in enumerate(plain)]


class Transform(base.ImageTransform):
    """The base of the `v2` transforms, which take and give any nesting of tuples, lists and dicts.

    A subclass defines `transform(inpt, params)`, and `make_params(flat_inputs)` if it is random.
    """

    def _takes(self, part: Any) -> bool:
        return isinstance(part, Tensor) or is_pillow(part)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raise if the parts of a sample will not do."""

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        self.check_inputs(parts := leaves(sample))
        if not self._applies():
            return sample
        chosen = [
            i for i, image in enumerate(which_images(parts)) if image and self._takes(parts[i])
        ]
        params = self.make_params([parts[place] for place in chosen])
        for place in chosen:
            parts[place] = self.transform(parts[place], params)
        results = iter(parts)
        return map_leaves(lambda part: next(results), sample)


class OfImages(Transform):
    """Makes a transform of one image, as its other base, into one of samples."""

    def _takes(self, part: Any) -> bool:
        return self._moves_masks if isinstance(part, Mask) else super()._takes(part)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if not any(isinstance(part, Tensor) or is_pillow(part) for part in flat_inputs):
            found = ", ".join(type(part).__name__ for part in flat_inputs)
            raise DTypeError(
                f"{type(self).__name__} needs a Pillow image or a tensor, not {found}. "
                "Put ToImage() first."
            )


class ToImage(Transform):
    """Pillow images, (H, W, C) arrays and tensors as (C, H, W) `Image`s of the same values."""

    def _takes(self, part: Any) -> bool:
        is_plain = isinstance(part, Tensor) and not isinstance(part, TVTensor)
        return is_plain or isinstance(part, np.ndarray) or is_pillow(part)

    def transform(self, inpt: Any, params: Any) -> Any:
        return functional.to_image(inpt)


class ToTensor(Transform, conversion.ToTensor):
    """Pillow images and (H, W, C) arrays as (C, H, W) tensors. Bytes become floats in [0, 1]."""

    def _takes(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) or is_pillow(part)


class PILToTensor(Transform, conversion.PILToTensor):
    """Pillow images as (C, H, W) tensors of the same values."""

    def _takes(self, part: Any) -> bool:
        return is_pillow(part)


class ToPILImage(Transform, conversion.ToPILImage):
    """(C, H, W) tensors and (H, W, C) arrays as Pillow images."""

    def _takes(self, part: Any) -> bool:
        return isinstance(part, Tensor | np.ndarray) and not isinstance(part, Mask)


class ToPureTensor(Transform):
    """`Image`s and `Mask`s as plain tensors."""

    def _takes(self, part: Any) -> bool:
        return isinstance(part, TVTensor)

    def transform(self, inpt: Any, params: Any) -> Any:
        return inpt.view_as(inpt)


class ToDtype(Transform):
    """Cast image tensors, and with `scale` rescale them as `ConvertImageDtype` does.

    `dtype` may map `Image`, `Mask`, `Tensor` and "others" each to a dtype or None.
    """

    def __init__(self, dtype: dtypes.dtype | Mapping[Any, Any], scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, dtypes.dtype | Mapping):
            raise DTypeError(f"ToDtype needs a dtype or a dict of them, not {dtype!r}.")
        self.dtype = dtype
        self.scale = flag("scale", scale)

    def _takes(self, part: Any) -> bool:
        is_wanted = isinstance(self.dtype, Mapping) or not isinstance(part, Mask)
        return isinstance(part, Tensor) and is_wanted

    def transform(self, inpt: Any, params: Any) -> Any:
        if isinstance(dtype := self.dtype, Mapping):
            if type(inpt) not in dtype and "others" not in dtype:
                raise ArgumentError(f'ToDtype has no dtype for {type(inpt).__name__} or "others".')
            dtype = dtype.get(type(inpt), dtype.get("others"))
        return inpt if dtype is None else functional.to_dtype(inpt, dtype, self.scale)


class Lambda(Transform, base.Lambda):
    """Apply a function to each part of a sample that has one of `types`, by default any."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__(lambd)
        self.types = types or (object,)

    def _takes(self, part: Any) -> bool:
        return isinstance(part, self.types)


class Identity(Transform):
    """Change nothing."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return inpt


class RGB(OfImages):
    """Grey images in three channels."""

    def transform(self, inpt: Any, params: Any) -> Any:
        return functional.grayscale_to_rgb(inpt)


class GaussianNoise(OfImages):
    """Add normal noise, on the scale where white is 1, to tensors of floats or bytes."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = real_number("mean", mean)
        self.sigma = real_number("sigma", sigma, 0)
        self.clip = flag("clip", clip)

    def transform(self, inpt: Any, params: Any) -> Any:
        return functional.gaussian_noise(inpt, self.mean, self.sigma, self.clip)
