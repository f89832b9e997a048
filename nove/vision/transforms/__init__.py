"""Image transforms with torchvision's names and arguments. Random ones draw from nove's stream.

Those that change geometry take a Pillow image or a tensor of shape (..., H, W). Sizes are
(height, width).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, is_real, whole_number
from nove.backend.random import current_stream
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.protocols import from_numpy
from nove.vision.transforms import geometry
from nove.vision.transforms.geometry import InterpolationMode

__all__ = [
    "CenterCrop", "Compose", "InterpolationMode", "Lambda", "Normalize", "RandomCrop",
    "RandomHorizontalFlip", "RandomResizedCrop", "RandomVerticalFlip", "Resize", "ToTensor",
]  # fmt: skip

_CROP_ATTEMPTS = 10


def _integers(name: str, value: Any, lengths: tuple[int, ...], least: int = 1) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Iterable) else (value,)
    if len(values) not in lengths:
        raise ArgumentError(f"{name} takes {' or '.join(map(str, lengths))} numbers, not {value}.")
    return tuple(whole_number(name, number, least) for number in values)


def _pair(size: int | Sequence[int]) -> tuple[int, int]:
    values = _integers("size", size, (1, 2))
    return values[0], values[-1]


def _range(name: str, value: Sequence[float]) -> tuple[float, float]:
    if np.shape(value) != (2,) or not 0 <= value[0] <= value[1] < math.inf:
        raise ArgumentError(f"{name} must be (low, high), with 0 <= low <= high, not {value}.")
    return value[0], value[1]


def _interpolation(choice: InterpolationMode | int, antialias: bool | None) -> InterpolationMode:
    mode = geometry.interpolation_mode(choice)
    if not flag("antialias", antialias) and mode not in geometry.NEAREST_MODES:
        raise ArgumentError(f"antialias={antialias} is not supported: Pillow always antialiases.")
    return mode


class _Transform:
    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


class Compose(_Transform):
    """Apply transforms one after another."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)
        for transform in self.transforms:
            if isinstance(transform, type) and issubclass(transform, _Transform):
                raise DTypeError(f"Compose needs {transform.__name__}(...), not the class itself.")

    def __call__(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class Lambda(_Transform):
    """Apply a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        if not callable(lambd):
            raise DTypeError(f"Lambda needs a function, not {type(lambd).__name__}.")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)


class ToTensor(_Transform):
    """A Pillow image or an (H, W, C) array as a (C, H, W) tensor. Bytes become floats in [0, 1]."""

    def __call__(self, pic: Any) -> Tensor:
        if not isinstance(pic, np.ndarray) and not isinstance(pic, geometry.pillow().Image):
            raise DTypeError(f"ToTensor needs a Pillow image or array, not {type(pic).__name__}.")
        pixels = np.asarray(pic)
        if pixels.ndim not in (2, 3):
            raise ShapeError(f"ToTensor needs shape (H, W) or (H, W, C), not {pixels.shape}.")
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)
        if planes.dtype == np.uint8:
            return from_numpy(np.divide(planes, 255, dtype=np.float32, order="C"))
        supported = {"b": np.float32, "u": np.int64}.get(planes.dtype.kind, planes.dtype)
        return from_numpy(planes.astype(supported, order="C"))


class Normalize(_Transform):
    """`(tensor - mean) / std`, with a value for each channel of a (..., C, H, W) tensor."""

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False
    ) -> None:
        if not np.all(np.asarray(std)):
            raise ArgumentError(f"Normalize cannot divide by a std of zero: {std}.")
        self.mean = mean
        self.std = std
        self.inplace = flag("inplace", inplace)

    def __call__(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or not tensor.dtype.is_floating_point:
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise DTypeError(f"Normalize needs a float tensor, not {found}. Put ToTensor() first.")
        mean, std = (tensor.new_tensor(x).reshape(-1, 1, 1) for x in (self.mean, self.std))
        if tensor.ndim < 3 or not {len(mean), len(std)} <= {1, tensor.shape[-3]}:
            raise ShapeError(
                f"Normalize has {len(mean)} means and {len(std)} stds, which do not fit "
                f"(..., C, H, W) = {tuple(tensor.shape)}."
            )
        return (tensor.sub_(mean) if self.inplace else tensor - mean).div_(std)


class Resize(_Transform):
    """Resize to `size`. One number sets the shorter side, and `max_size` caps the longer one."""

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size = _integers("size", size, (1, 2))
        if max_size is not None and (len(self.size) == 2 or max_size <= self.size[0]):
            raise ArgumentError(f"max_size={max_size} needs one number below it, not size={size}.")
        self.interpolation = _interpolation(interpolation, antialias)
        self.max_size = max_size

    def __call__(self, img: Any) -> Any:
        height, width = self.size if len(self.size) == 2 else self._scaled(*geometry.size_of(img))
        return geometry.resize(img, height, width, self.interpolation)

    def _scaled(self, height: int, width: int) -> tuple[int, int]:
        shorter = self.size[0]
        longer = shorter * max(height, width) // min(height, width)
        if self.max_size is not None and longer > self.max_size:
            shorter, longer = max(self.max_size * shorter // longer, 1), self.max_size
        return (longer, shorter) if height > width else (shorter, longer)


class CenterCrop(_Transform):
    """The middle of an image, padded with zeros if it is too small."""

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = _pair(size)

    def __call__(self, img: Any) -> Any:
        rows, columns = (max(-spare, 0) for spare in _spare(img, self.size))
        img = geometry.pad(img, (columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2))
        top, left = (round(spare / 2) for spare in _spare(img, self.size))
        return geometry.crop(img, top, left, *self.size)


def _spare(image: Any, size: tuple[int, int]) -> tuple[int, int]:
    """How many rows and columns an image has beyond `size`."""
    height, width = geometry.size_of(image)
    return height - size[0], width - size[1]


def _crop_anywhere(image: Any, size: tuple[int, int]) -> Any:
    top, left = (int(current_stream().numpy.integers(spare + 1)) for spare in _spare(image, size))
    return geometry.crop(image, top, left, *size)


class RandomCrop(_Transform):
    """A crop at a random place, after `padding`: all sides, (x, y) or (left, top, right, bottom).

    `padding_mode` is "constant", which pads with `fill`, "edge", "reflect" or "symmetric".
    """

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None:
        if padding_mode not in geometry.PADDING_MODES:
            raise ArgumentError(
                f"padding_mode must be one of {geometry.PADDING_MODES}, not {padding_mode!r}."
            )
        self.size = _pair(size)
        self.padding = (_integers("padding", padding or 0, (1, 2, 4), least=0) * 4)[:4]
        self.pad_if_needed = flag("pad_if_needed", pad_if_needed)
        self.fill = fill
        self.padding_mode = padding_mode

    def __call__(self, img: Any) -> Any:
        img = geometry.pad(img, self.padding, self.fill, self.padding_mode)
        rows, columns = (max(-spare, 0) for spare in _spare(img, self.size))
        if (rows or columns) and not self.pad_if_needed:
            raise ShapeError(
                f"RandomCrop cannot take {self.size} from an image of {geometry.size_of(img)}. "
                "Resize it first, or pass pad_if_needed=True."
            )
        img = geometry.pad(img, (columns, rows, columns, rows), self.fill, self.padding_mode)
        return _crop_anywhere(img, self.size)


class RandomResizedCrop(_Transform):
    """A crop with a random share of the area (`scale`) and width over height (`ratio`), resized."""

    def __init__(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: InterpolationMode | int = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        self.size = _pair(size)
        self.scale = _range("scale", scale)
        self.ratio = _range("ratio", ratio)
        if self.ratio[0] == 0:
            raise ArgumentError(f"ratio must be positive, not {ratio}.")
        self.interpolation = _interpolation(interpolation, antialias)

    def __call__(self, img: Any) -> Any:
        return geometry.resize(self._crop(img), *self.size, self.interpolation)

    def _crop(self, image: Any) -> Any:
        source = current_stream().numpy
        height, width = geometry.size_of(image)
        low, high = self.ratio
        for _ in range(_CROP_ATTEMPTS):
            area = height * width * source.uniform(*self.scale)
            ratio = math.exp(source.uniform(math.log(low), math.log(high)))
            size = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < size[0] <= height and 0 < size[1] <= width:
                return _crop_anywhere(image, size)
        # Nothing fitted, so take the largest central part that has an allowed ratio.
        rows = max(min(height, round(width / low)), 1)
        columns = max(min(width, round(height * high)), 1)
        return geometry.crop(image, (height - rows) // 2, (width - columns) // 2, rows, columns)


class _RandomFlip(_Transform):
    _vertically: bool

    def __init__(self, p: float = 0.5) -> None:
        if not is_real(p, 0, 1):
            raise ArgumentError(f"p must be between 0 and 1, not {p!r}.")
        self.p = p

    def __call__(self, img: Any) -> Any:
        flipped = current_stream().numpy.random() < self.p
        return geometry.flip(img, self._vertically) if flipped else img


class RandomHorizontalFlip(_RandomFlip):
    """Swap left and right, with probability `p`."""

    _vertically = False


class RandomVerticalFlip(_RandomFlip):
    """Swap top and bottom, with probability `p`."""

    _vertically = True
