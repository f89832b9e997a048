"""Transforms that take information away: blur, noise and erased rectangles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend import dtypes
from nove.backend.arguments import flag, real_number
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.conv import conv2d
from nove.ops.creation import as_tensor
from nove.ops.random import randn_like
from nove.vision.transforms.arguments import (
    Range,
    Size,
    get_dimensions,
    get_size,
    interval,
    pair,
    reals,
    shared_size,
)
from nove.vision.transforms.base import ImageTransform, Sometimes, source
from nove.vision.transforms.conversion import (
    as_dtype,
    as_float,
    need_tensor,
    pil_to_tensor,
    to_pil_image,
)
from nove.vision.transforms.geometry import pad, random_box, random_sides, ratio_interval
from nove.vision.tv_tensors import keeps_kind


def _odd_pair(kernel_size: Size) -> tuple[int, int]:
    sizes = pair(kernel_size, "kernel_size")
    if not all(size % 2 for size in sizes):
        raise ArgumentError(f"kernel_size must be odd, not {kernel_size}.")
    return sizes


def _sigmas(sigma: Range) -> tuple[float, float]:
    values = reals("sigma", sigma, (1, 2))
    if min(values) <= 0:
        raise ArgumentError(f"sigma must be above 0, not {sigma}.")
    return values[0], values[-1]


@keeps_kind
def gaussian_blur(img: Any, kernel_size: Size, sigma: Range | None = None) -> Any:
    """Blur with a kernel of (x, y) pixels, mirroring the edges. Its size sets a default `sigma`."""
    size, sizes = get_size(img), _odd_pair(kernel_size)
    if not isinstance(img, Tensor):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), sizes, sigma), img.mode)
    sigmas = _sigmas([0.15 * each + 0.35 for each in sizes] if sigma is None else sigma)
    margins = [each // 2 for each in sizes]
    planes = pad(as_float(img).reshape(-1, 1, *size), margins, padding_mode="reflect")
    for margin, deviation, shape in zip(margins, sigmas, [(1, -1), (-1, 1)], strict=True):
        bell = np.exp(-0.5 * (np.arange(-margin, margin + 1) / deviation) ** 2)
        planes = conv2d(planes, planes.new_tensor((bell / bell.sum()).reshape(1, 1, *shape)))
    return as_dtype(planes.reshape(img.shape), img.dtype)


@keeps_kind
def gaussian_noise(inpt: Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Any:
    """Add normal noise, on the scale where white is 1, to a tensor of floats or bytes."""
    need_tensor("GaussianNoise", inpt)
    noise = mean + randn_like(as_float(inpt)) * real_number("sigma", sigma, 0)
    if inpt.dtype == dtypes.uint8:
        noisy, top = inpt + (noise * 255).to(dtypes.int16), 255
    elif inpt.is_floating_point():
        noisy, top = inpt + noise, 1
    else:
        raise DTypeError(f"GaussianNoise needs floats or bytes, not {inpt.dtype}.")
    return (noisy.clamp(0, top) if clip else noisy).to(inpt.dtype)


@keeps_kind
def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Write `v` over the `h` rows from `i` and the `w` columns from `j`."""
    need_tensor("RandomErasing", img)
    img = img if inplace else img.clone()
    img[..., i : i + h, j : j + w] = as_tensor(v, device=img.device)
    return img


class GaussianBlur(ImageTransform):
    """`functional.gaussian_blur`, with `sigma` fixed or from a range."""

    def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = _odd_pair(kernel_size)
        self.sigma = interval("sigma", _sigmas(sigma))

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """Draw a sigma."""
        return source().uniform(sigma_min, sigma_max)

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return self.get_params(*self.sigma)

    def transform(self, inpt: Any, params: Any) -> Any:
        return gaussian_blur(inpt, self.kernel_size, params)


class RandomErasing(Sometimes):
    """With probability `p`, cover a rectangle of a tensor with `value`, or with "random" noise.

    `scale` is its share of the area, and `ratio` its height over its width.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Range | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ArgumentError(f'value must be numbers or "random", not {value!r}.')
        self.scale = interval("scale", scale, 0, 1)
        self.ratio = ratio_interval(ratio)
        self.value = value
        self.inplace = flag("inplace", inplace)

    @staticmethod
    def get_params(
        img: Tensor,
        scale: Sequence[float],
        ratio: Sequence[float],
        value: Sequence[float] | None = None,
    ) -> tuple[Any, ...]:
        """Draw the arguments of `functional.erase`. With no `value`, they hold noise."""
        channels, height, width = get_dimensions(img)
        if value is not None and len(value) not in (1, channels):
            raise ShapeError(f"value needs one number, or one for each of {channels} channels.")
        for size in random_sides(img, scale, ratio):
            if size[0] < height and size[1] < width:
                cover = source().standard_normal((channels, *size)) if value is None else value
                cover = np.reshape(cover, (-1, *(size if value is None else (1, 1))))
                return *random_box((height, width), size), as_tensor(cover, dtype=dtypes.float32)
        return 0, 0, 0, 0, img[..., :0, :0]

    def make_params(self, flat_inputs: list[Any]) -> Any:
        shared_size(flat_inputs)
        need_tensor("RandomErasing", flat_inputs[0])
        value: Any = self.value if isinstance(self.value, Iterable) else [self.value]
        value = None if isinstance(value, str) else value
        return self.get_params(flat_inputs[0], self.scale, self.ratio, value)

    def transform(self, inpt: Any, params: Any) -> Any:
        i, j, h, w, v = params
        return erase(inpt, i, j, h, w, v, self.inplace)
