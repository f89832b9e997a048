"""torchvision's pretrained weights, and the functions that build a model with or without them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from enum import Enum
from fnmatch import fnmatch
from functools import partial
from typing import Any, NoReturn

from nove import nn
from nove.autograd.tensor import Tensor
from nove.backend.devices import META
from nove.errors import ArgumentError
from nove.models.hub import locate
from nove.ops.creation import zeros_like
from nove.store import load
from nove.vision.transforms import functional as F
from nove.vision.transforms.arguments import BILINEAR
from nove.vision.transforms.base import ImageTransform

Builder = Callable[..., Any]

_MODELS: dict[str, tuple[Builder, type[WeightsEnum]]] = {}
_TIMM_LAYERS = {
    "pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6",
}  # fmt: skip
"""timm's names for a VGG's linear layers, which it keeps as convolutions."""


class ImageClassification(ImageTransform):
    """How ImageNet's validation images are prepared: resized, cropped and normalised."""

    def __init__(
        self, *, crop_size: int = 224, resize_size: int = 256, antialias: bool | None = True
    ) -> None:
        super().__init__()
        self.crop_size, self.resize_size = [crop_size], [resize_size]
        self.mean, self.std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        self.interpolation, self.antialias = BILINEAR, antialias

    def transform(self, inpt: Any, params: Any) -> Any:
        image = F.resize(inpt, self.resize_size, self.interpolation, None, self.antialias)
        image = F.center_crop(image, self.crop_size)
        image = image if isinstance(image, Tensor) else F.pil_to_tensor(image)
        return F.normalize(F.convert_image_dtype(image), self.mean, self.std)


class WeightsEnum(Enum):
    """The published weights of one model, such as `ResNet18_Weights.DEFAULT`."""

    def __init__(self, file: str, hub_name: str | None, resize_size: int) -> None:
        self.url = f"https://download.pytorch.org/models/{file}.pth"
        self.hub_name = hub_name
        self.transforms = partial(ImageClassification, resize_size=resize_size)

    @property
    def meta(self) -> NoReturn:
        """Refused: nove holds neither ImageNet's class names nor torchvision's figures."""
        raise AttributeError(
            f"{self!r} has no meta. Read ImageNet's class names from a file of your own."
        )

    @classmethod
    def verify(cls, obj: Any) -> Any:
        """A member, given as itself or by its name, or None."""
        if isinstance(obj, str):
            obj = cls.__members__.get(obj.removeprefix(f"{cls.__name__}."), obj)
        if obj is not None and not isinstance(obj, cls):
            raise ArgumentError(
                f"weights must be None, one of {cls.__name__} ({', '.join(cls.__members__)}), or "
                f"the path of a file, not {obj!r}."
            )
        return obj

    def get_state_dict(self, progress: bool = True, check_hash: bool = False) -> dict[str, Tensor]:
        """The weights under torchvision's names, from timm's copy on the Hugging Face Hub."""
        advice = f"Download {self.url}, and pass its path as weights=."
        if self.hub_name is None:
            raise FileNotFoundError(f"nove knows no copy of {self!r} on the Hub. {advice}")
        try:
            published = load(locate(self.hub_name).weights())
        except FileNotFoundError as error:
            raise FileNotFoundError(f"Could not get {self!r}: {error}\n{advice}") from error
        state = {}
        for name, tensor in published.items():
            layer, _, kind = name.rpartition(".")
            if layer in _TIMM_LAYERS:
                name, tensor = (
                    f"{_TIMM_LAYERS[layer]}.{kind}",
                    tensor.flatten(min(tensor.ndim - 1, 1)),
                )
            state[name] = tensor
        return state

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


def register(
    title: str, make: Callable[..., nn.Module], *hashes: str, on_hub: bool = True, resize: int = 256
) -> tuple[Builder, Any]:
    """A model's builder and its enum. Each hash ends the name of the file of one version."""
    name = title.lower()
    versions = {
        f"IMAGENET1K_V{number}": (
            f"{name}-{ending}",
            f"timm/{name}.tv{'' if number == 1 else number}_in1k" if on_hub else None,
            resize if number == 1 else 232,
        )
        for number, ending in enumerate(hashes, 1)
    }
    make_enum: Any = WeightsEnum
    members = versions | {"DEFAULT": [*versions.values()][-1]}
    enum = make_enum(f"{title}_Weights", members, module=__name__)
    enum.__doc__ = f"torchvision's weights for `{name}`: {', '.join(enum.__members__)}."

    def build(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **kwargs: Any
    ) -> Any:
        if not isinstance(pretrained, int | None) or (pretrained and weights is not None):
            raise ArgumentError(f"Give {name} either weights=, by name, or pretrained=True.")
        state = _state(enum, enum.IMAGENET1K_V1 if pretrained else weights, kwargs)
        with nullcontext() if state is None else META:
            model = make(**kwargs)
        if state is not None:
            # Files from before BatchNorm counted its batches have no such entries.
            counts = ((k, v) for k, v in model.state_dict().items() if k.endswith("_tracked"))
            model.load_state_dict({k: zeros_like(v, device="cpu") for k, v in counts} | state)
        return model

    build.__name__ = name
    build.__doc__ = f"A {title}: random, or with `weights` from `{enum.__name__}` or from a file."
    _MODELS[name] = build, enum
    return build, enum


def _state(enum: type[WeightsEnum], weights: Any, options: dict[str, Any]) -> Any:
    if weights is None or weights is False:
        return None
    if isinstance(weights, os.PathLike) or (isinstance(weights, str) and os.path.exists(weights)):
        return load(weights)
    member = enum.verify("IMAGENET1K_V1" if weights is True else weights)
    if options.get("num_classes", 1000) != 1000:
        raise ArgumentError(
            f"{member!r} has 1000 classes. Leave out num_classes, and replace the last layer."
        )
    return member.get_state_dict()


def _entry(name: str | Builder) -> tuple[Builder, type[WeightsEnum]]:
    key = str(getattr(name, "__name__", name)).lower()
    if key not in _MODELS:
        raise ArgumentError(f"nove has no model {key!r}. It has {', '.join(list_models())}.")
    return _MODELS[key]


def list_models(
    module: Any = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """The models' names, or those that fit a wildcard of `include` and none of `exclude`."""

    def fitting(patterns: Iterable[str] | str) -> set[str]:
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return {name for pattern in patterns for name in _MODELS if fnmatch(name, pattern)}

    names = fitting(include or "*") - fitting(exclude or ())
    return sorted(name for name in names if module is None or hasattr(module, name))


def get_model_builder(name: str) -> Builder:
    """The function that builds the model of this name."""
    return _entry(name)[0]


def get_model(name: str, **config: Any) -> Any:
    """Build the model of this name: `get_model("resnet18", weights="DEFAULT")`."""
    return get_model_builder(name)(**config)


def get_model_weights(name: str | Builder) -> type[WeightsEnum]:
    """The enum of a model's weights."""
    return _entry(name)[1]


def get_weight(name: str) -> WeightsEnum:
    """The weights of this full name, such as "ResNet50_Weights.IMAGENET1K_V1"."""
    return get_model_weights(name.partition("_Weights.")[0]).verify(name)
