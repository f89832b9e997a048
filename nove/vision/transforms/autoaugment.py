"""Augmentations that pick among fourteen operations, by a learned policy or at random."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, real_number, whole_number
from nove.errors import ArgumentError
from nove.vision.transforms import color
from nove.vision.transforms.arguments import (
    BILINEAR,
    NEAREST,
    Fill,
    Interpolation,
    get_size,
    interpolation_mode,
)
from nove.vision.transforms.base import ImageTransform, source
from nove.vision.transforms.conversion import as_float, pil_to_tensor, to_pil_image, white
from nove.vision.transforms.warps import affine, rotate
from nove.vision.tv_tensors import Mask, wrap

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

_WARPS = "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"
_ENHANCEMENTS: dict[str, Callable[[Any, float], Any]] = {
    "Brightness": color.adjust_brightness,
    "Color": color.adjust_saturation,
    "Contrast": color.adjust_contrast,
    "Sharpness": color.adjust_sharpness,
}
_SIGNED = *_WARPS, *_ENHANCEMENTS
_FIXED: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda image: image,
    "AutoContrast": color.autocontrast,
    "Equalize": color.equalize,
    "Invert": color.invert,
}
_TONES = "Posterize", "Solarize", "AutoContrast", "Equalize"
_RANDOM_CHOICES = "Identity", *_SIGNED, *_TONES


class AutoAugmentPolicy(Enum):
    """The data set that a policy was learned on."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


# From Cubuk and others, "AutoAugment" (2019): pairs of an operation, its chance and its level.
_POLICIES = {
    AutoAugmentPolicy.IMAGENET: """
        Posterize 0.4 8, Rotate 0.6 9; Solarize 0.6 5, AutoContrast 0.6;
        Equalize 0.8, Equalize 0.6; Posterize 0.6 7, Posterize 0.6 6;
        Equalize 0.4, Solarize 0.2 4; Equalize 0.4, Rotate 0.8 8; Solarize 0.6 3, Equalize 0.6;
        Posterize 0.8 5, Equalize 1; Rotate 0.2 3, Solarize 0.6 8;
        Equalize 0.6, Posterize 0.4 6; Rotate 0.8 8, Color 0.4 0; Rotate 0.4 9, Equalize 0.6;
        Equalize 0, Equalize 0.8; Invert 0.6, Equalize 1; Color 0.6 4, Contrast 1 8;
        Rotate 0.8 8, Color 1 2; Color 0.8 8, Solarize 0.8 7; Sharpness 0.4 7, Invert 0.6;
        ShearX 0.6 5, Equalize 1; Color 0.4 0, Equalize 0.6; Equalize 0.4, Solarize 0.2 4;
        Solarize 0.6 5, AutoContrast 0.6; Invert 0.6, Equalize 1; Color 0.6 4, Contrast 1 8;
        Equalize 0.8, Equalize 0.6""",
    AutoAugmentPolicy.CIFAR10: """
        Invert 0.1, Contrast 0.2 6; Rotate 0.7 2, TranslateX 0.3 9;
        Sharpness 0.8 1, Sharpness 0.9 3; ShearY 0.5 8, TranslateY 0.7 9;
        AutoContrast 0.5, Equalize 0.9; ShearY 0.2 7, Posterize 0.3 7;
        Color 0.4 3, Brightness 0.6 7; Sharpness 0.3 9, Brightness 0.7 9;
        Equalize 0.6, Equalize 0.5; Contrast 0.6 7, Sharpness 0.6 5;
        Color 0.7 7, TranslateX 0.5 8; Equalize 0.3, AutoContrast 0.4;
        TranslateY 0.4 3, Sharpness 0.2 6; Brightness 0.9 6, Color 0.2 8;
        Solarize 0.5 2, Invert 0; Equalize 0.2, AutoContrast 0.6; Equalize 0.2, Equalize 0.6;
        Color 0.9 9, Equalize 0.6; AutoContrast 0.8, Solarize 0.2 8;
        Brightness 0.1 3, Color 0.7 0; Solarize 0.4 5, AutoContrast 0.9;
        TranslateY 0.9 9, TranslateY 0.7 9; AutoContrast 0.9, Solarize 0.8 3;
        Equalize 0.8, Invert 0.1; TranslateY 0.7 9, AutoContrast 0.9""",
    AutoAugmentPolicy.SVHN: """
        ShearX 0.9 4, Invert 0.2; ShearY 0.9 8, Invert 0.7; Equalize 0.6, Solarize 0.6 6;
        Invert 0.9, Equalize 0.6; Equalize 0.6, Rotate 0.9 3; ShearX 0.9 4, AutoContrast 0.8;
        ShearY 0.9 8, Invert 0.4; ShearY 0.9 5, Solarize 0.2 6; Invert 0.9, AutoContrast 0.8;
        Equalize 0.6, Rotate 0.9 3; ShearX 0.9 4, Solarize 0.3 3; ShearY 0.8 8, Invert 0.7;
        Equalize 0.9, TranslateY 0.6 6; Invert 0.9, Equalize 0.6; Contrast 0.3 3, Rotate 0.8 4;
        Invert 0.8, TranslateY 0 2; ShearY 0.7 6, Solarize 0.4 8; Invert 0.6, Rotate 0.8 4;
        ShearY 0.3 7, TranslateX 0.9 3; ShearX 0.1 6, Invert 0.6;
        Solarize 0.7 2, TranslateY 0.6 7; ShearY 0.8 4, Invert 0.8;
        ShearX 0.7 9, TranslateY 0.8 3; ShearY 0.8 5, AutoContrast 0.7; ShearX 0.7 2, Invert 0.1""",
}


class _Augmentation(ImageTransform):
    _moves_masks = True  # so that `make_params` sees one, and refuses it
    # The strongest of each operation.
    _shear: ClassVar[float] = 0.3
    _degrees: ClassVar[float] = 30
    _enhancement: ClassVar[float] = 0.9
    _bits: ClassVar[tuple[int, int]] = 8, 4

    def __init__(self, interpolation: Interpolation, fill: Fill, bins: int) -> None:
        super().__init__()
        self.interpolation = interpolation_mode(interpolation)
        self.fill = fill
        self.num_magnitude_bins = whole_number("num_magnitude_bins", bins, 2)

    def _farthest(self, size: int) -> float:
        return 150 / 331 * size

    def make_params(self, flat_inputs: list[Any]) -> Any:
        if len(flat_inputs) > 1 or isinstance(flat_inputs[0], Mask):
            raise ArgumentError(f"{type(self).__name__} takes one image, and no mask.")

    def _at(self, level: int, start: float, end: float) -> float:
        """A level's value, rounded as by PyTorch's `linspace`, since pixels are then truncated."""
        bins, (start, end) = self.num_magnitude_bins, np.array([start, end], np.float32).tolist()
        step = float(np.float32((end - start) / (bins - 1)))
        value = start + step * level if level < bins // 2 else end - step * (bins - 1 - level)
        return float(np.float32(value))

    def _operate(self, image: Any, name: str, level: int, negative: bool) -> Any:
        """One operation, at a level below `num_magnitude_bins`."""
        last, (height, width) = self.num_magnitude_bins - 1, get_size(image)
        if name in _FIXED:
            return _FIXED[name](image)
        if name == "Posterize":
            most, least = self._bits
            return color.posterize(image, most - round((most - least) * level / last))
        if name == "Solarize":
            top = white(image) if isinstance(image, Tensor) else 255
            return color.solarize(image, self._at(level, top, 0))

        def amount(most: float) -> float:
            return self._at(level, 0, -most if negative else most)

        if name in _ENHANCEMENTS:
            return _ENHANCEMENTS[name](image, 1 + amount(self._enhancement))
        if name == "Rotate":
            return rotate(image, amount(self._degrees), self.interpolation, fill=self.fill)
        move, shear, axis = [0, 0], [0.0, 0.0], "XY".index(name[-1])
        if name.startswith("Shear"):
            shear[axis] = math.degrees(math.atan(amount(self._shear)))
        else:
            move[axis] = int(amount(self._farthest((width, height)[axis])))
        return affine(image, 0, move, 1, shear, self.interpolation, self.fill, (0, 0))

    def _any(self, image: Any, names: tuple[str, ...], levels: range) -> Any:
        """One of these operations, at one of these levels, in either direction."""
        name = names[source().integers(len(names))]
        level = 0 if name in _FIXED else levels[source().integers(len(levels))]
        return self._operate(image, name, level, name in _SIGNED and bool(source().integers(2)))


class AutoAugment(_Augmentation):
    """One of a learned policy's 25 pairs of operations (Cubuk and others, 2019)."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill, 10)
        if not isinstance(policy, AutoAugmentPolicy):
            raise ArgumentError(f"policy must be an AutoAugmentPolicy, not {policy!r}.")
        self.policy = policy

    def transform(self, inpt: Any, params: Any) -> Any:
        pairs = _POLICIES[self.policy].split(";")
        steps = pairs[source().integers(len(pairs))].split(",")
        draws, signs = source().random(2), source().integers(2, size=2)
        for step, draw, sign in zip(steps, draws, signs, strict=True):
            name, chance, level, *_ = *step.split(), "0"
            if draw <= float(chance):
                inpt = self._operate(inpt, name, int(level), not sign)
        return inpt


class RandAugment(_Augmentation):
    """`num_ops` random operations, all at one `magnitude` (Cubuk and others, 2020)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill, num_magnitude_bins)
        self.num_ops = whole_number("num_ops", num_ops, 0)
        self.magnitude = whole_number("magnitude", magnitude, 0, num_magnitude_bins - 1)

    def transform(self, inpt: Any, params: Any) -> Any:
        for _ in range(self.num_ops):
            inpt = self._any(inpt, _RANDOM_CHOICES, range(self.magnitude, self.magnitude + 1))
        return inpt


class TrivialAugmentWide(_Augmentation):
    """One random operation at a random strength (Müller and Hutter, 2021)."""

    _shear, _degrees, _enhancement, _bits = 0.99, 135, 0.99, (8, 2)

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill, num_magnitude_bins)

    def _farthest(self, size: int) -> float:
        return 32

    def transform(self, inpt: Any, params: Any) -> Any:
        return self._any(inpt, _RANDOM_CHOICES, range(self.num_magnitude_bins))


class AugMix(_Augmentation):
    """A random mixture of an image with short chains of operations (Hendrycks and others, 2020)."""

    _bits = 4, 0

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = BILINEAR,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill, 10)
        self.severity = whole_number("severity", severity, 1, 10)
        self.mixture_width = whole_number("mixture_width", mixture_width, 1)
        self.chain_depth = whole_number("chain_depth", chain_depth)
        self.alpha = real_number("alpha", alpha, 0)
        self.all_ops = flag("all_ops", all_ops)

    def _farthest(self, size: int) -> float:
        return size / 3

    def transform(self, inpt: Any, params: Any) -> Any:
        if not isinstance(inpt, Tensor):
            return to_pil_image(self.transform(pil_to_tensor(inpt), params))
        names = *_WARPS, *_TONES, *(_ENHANCEMENTS if self.all_ops else ())
        batch = inpt[None] if inpt.ndim < 4 else inpt
        shape = -1, len(batch), *[1] * (batch.ndim - 1)
        (kept, mixed), shares = (
            as_float(batch).new_tensor(source().dirichlet([self.alpha] * n, len(batch)).T)
            .reshape(shape) for n in (2, self.mixture_width)
        )  # fmt: skip
        mixture = kept * batch
        for share in shares:
            chain = batch
            for _ in range(self.chain_depth if self.chain_depth > 0 else source().integers(1, 4)):
                chain = self._any(chain, names, range(self.severity))
            mixture = mixture + share * mixed * chain
        return wrap(mixture.reshape(inpt.shape).to(inpt.dtype), like=inpt)
