"""The transforms, for whole samples: all the images and masks of one get the same draw."""

from typing import TYPE_CHECKING, Any

from nove.vision.transforms import autoaugment, transforms
from nove.vision.transforms.base import ImageTransform as _ImageTransform
from nove.vision.transforms.v2 import functional
from nove.vision.transforms.v2.mixing import CutMix, MixUp
from nove.vision.transforms.v2.transform import (
    RGB,
    GaussianNoise,
    Identity,
    Lambda,
    OfImages,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToPureTensor,
    ToTensor,
    Transform,
)

__all__ = [
    "RGB", "CutMix", "GaussianNoise", "Identity", "Lambda", "MixUp", "PILToTensor", "ToDtype",
    "ToImage", "ToPILImage", "ToPureTensor", "ToTensor", "Transform", "functional",
]  # fmt: skip


def _for_samples(kind: type) -> type:
    if not issubclass(kind, _ImageTransform):  # an enum, or a container such as Compose
        return kind
    doc = f"`transforms.{kind.__name__}`, for whole samples."
    return type(kind.__name__, (OfImages, kind), {"__doc__": doc, "__module__": __name__})


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...

else:
    _SHARED = {
        name: _for_samples(getattr(module, name))
        for module in (transforms, autoaugment)
        for name in module.__all__
        if name not in __all__
    }
    globals().update(_SHARED)
    __all__ += _SHARED
