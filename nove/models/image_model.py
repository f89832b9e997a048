"""What the models of images share: checked inputs, and transformers' and timm's classifiers."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import DTypeError, ShapeError
from nove.models.base import Model
from nove.models.config import Config, ModelConfig, Options
from nove.models.heads import IMAGES, Backbone, count_classes

_TIMM_LABELS = "label_names", "label_descriptions"


def in_order(**layers: nn.Module) -> nn.Sequential:
    """The layers one after another, under these names."""
    return nn.Sequential(OrderedDict(layers))


def checked_images(pixel_values: object, first: nn.Module) -> Tensor:
    """A batch of images, in the dtype of the `first` convolution that they meet."""
    if not isinstance(pixel_values, Tensor):
        raise DTypeError(f"pixel_values must be a tensor, not {type(pixel_values).__name__}.")
    if not pixel_values.is_floating_point():
        raise DTypeError(
            f"pixel_values must be floats that the model's preprocessing has scaled and "
            f"normalised, not {pixel_values.dtype}."
        )
    shape, channels = tuple(pixel_values.shape), getattr(first, "in_channels", "channels")
    if len(shape) != 4 or channels not in ("channels", shape[1]):
        raise ShapeError(
            f"pixel_values must be (batch, channels, height, width), here (batch, {channels}, "
            f"height, width), not {shape}."
        )
    weight = first.store.params.get("weight")
    return pixel_values if weight is None else pixel_values.to(weight.dtype)


class ImageModel(Model):
    """A model of normalised `(batch, channels, height, width)` images."""

    num_features: int
    _encode: Callable[..., Tensor]
    """The last hidden states for `(images, states, **options)`. See `through` for `states`."""

    def forward(self, pixel_values: Tensor, **options: Any) -> Tensor:
        """`(batch, classes)` logits, or an encoder's last hidden states.

        A ViT takes images of another size than its own with `interpolate_pos_encoding=True`.
        """
        return self.forward_head(self.forward_features(pixel_values, **options))

    def hidden_states(self, pixel_values: Tensor, **options: Any) -> tuple[Tensor, ...]:
        """The output of the embeddings, and of each block of a transformer or each stage."""
        states: list[Tensor] = []
        self._encode(pixel_values, states, **options)
        return tuple(states)


class ImageEncoder(Backbone, ImageModel):
    """One of transformers' encoders of images, with no classifier."""

    _HEADS: ClassVar[dict[str, object]] = {IMAGES: None}
    _HEAD = r"classifier\..*"
    _PARTS = r"(embeddings|embedder|encoder|layernorm|pooler)\..*"

    def __init__(self, config: ModelConfig, under_head: bool = False) -> None:
        super().__init__(config)
        config.refuse("pruned_heads", "is_causal")

    def forward_features(self, pixel_values: Tensor, **options: Any) -> Tensor:
        """The last hidden states: a transformer's tokens, or the last stage's feature maps."""
        return self._encode(pixel_values, None, **options)

    @staticmethod
    def _pooled(body: Any, images: Tensor, **options: Any) -> Tensor:
        """What a classifier reads of `body`: such an encoder, which a user may have wrapped."""
        raise NotImplementedError

    def _pooled_width(self) -> int:
        return self.num_features

    def _classifier(self, layer: nn.Module) -> nn.Module:
        """The head, given its last layer."""
        return layer

    @classmethod
    def _under(cls, head: str, config: ModelConfig) -> Model:
        return ImageClassifier(config, cls)


class ImageClassifier(ImageModel):
    """An encoder, under its family's name such as `vit`, and a linear `classifier`."""

    _LEFT_OVER = r"\w+\.(pooler\..*|embeddings\.mask_token)|decoder\..*"
    _OPTIONAL = r".*\.num_batches_tracked"
    _HEAD = ImageEncoder._HEAD

    def __init__(self, config: ModelConfig, family: type[ImageEncoder]) -> None:
        super().__init__(config)
        self._family, classes = family, count_classes(config, least=0)
        setattr(self, family._CHILD, body := family(config, under_head=True))
        self.num_features = body._pooled_width()
        layer = config.linear(self.num_features, classes) if classes else nn.Identity()
        self.classifier = body._classifier(layer)

    @property
    def _body(self) -> ImageEncoder:
        return getattr(self, self._family._CHILD)

    def _encode(self, images: Tensor, states: list[Tensor] | None, **options: Any) -> Tensor:
        return self._body._encode(images, states, **options)

    def forward_features(self, pixel_values: Tensor, **options: Any) -> Tensor:
        """What the classifier reads, `(batch, num_features)`."""
        return self._family._pooled(self._body, pixel_values, **options)

    def forward_head(self, features: Tensor) -> Tensor:
        """The logits for what `forward_features` gives."""
        return self.classifier(features)

    def _own_name(self, key: str) -> str:
        name = self._body._own_name(key)
        return f"{self._family._CHILD}.{name}" if re.fullmatch(self._body._PARTS, name) else name

    def _current_config(self) -> Config:
        last = self.classifier
        if isinstance(last, nn.Sequential) and len(last):
            last = last[-1]
        classes: int | None = getattr(last, "out_features", 0)
        if classes == count_classes(Options(self.config, "The config"), least=0):
            classes = None
        return self._body._with_head(self.config, IMAGES, classes)


class TimmModel(ImageModel):
    """A classifier with timm's names and config. With no classes, it gives its features."""

    _CLASSIFIER: ClassVar[str]
    """The dotted name of the last linear layer."""

    def _last_layer(self, config: ModelConfig) -> nn.Module:
        usual = config.size("num_classes", 1000, least=0)
        classes = config.section("model_args").size("num_classes", usual, least=0)
        if not classes:
            return nn.Identity()
        return nn.Linear(self.num_features, classes, **config.placement)

    @classmethod
    def _with_classes(cls, options: Options, num_classes: int) -> Config:
        config = {key: value for key, value in options.values.items() if key not in _TIMM_LABELS}
        for name in "model_args", "pretrained_cfg":
            if "num_classes" in (section := options.section(name).values):
                config[name] = {**section, "num_classes": num_classes}
        return config | {"num_classes": num_classes}

    def _current_config(self) -> Config:
        config: Config = {"pretrained_cfg": {}, "num_features": self.num_features} | self.config
        classes = getattr(dict(self.named_modules()).get(self._CLASSIFIER), "out_features", 0)
        labels = {
            key: config[key] for key in _TIMM_LABELS if len(config.get(key) or ()) == classes > 0
        }
        return self._with_classes(Options(config, "The config"), classes) | labels
