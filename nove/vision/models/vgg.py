"""VGG and AlexNet: convolutions in `features`, and three linear layers in `classifier`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.backend.devices import META, get_default_device
from nove.vision.models.initial import initialise
from nove.vision.models.weights import Builder, register

__all__ = [
    "VGG", "AlexNet", "AlexNet_Weights", "VGG11_BN_Weights", "VGG11_Weights", "VGG13_BN_Weights",
    "VGG13_Weights", "VGG16_BN_Weights", "VGG16_Weights", "VGG19_BN_Weights", "VGG19_Weights",
    "alexnet", "vgg11", "vgg11_bn", "vgg13", "vgg13_bn", "vgg16",
    "vgg16_bn", "vgg19", "vgg19_bn",
]  # fmt: skip

_DEPTHS = {"A": (1, 1, 2, 2, 2), "B": (2,) * 5, "D": (2, 2, 3, 3, 3), "E": (2, 2, 4, 4, 4)}
cfgs: dict[str, list[Any]] = {
    key: [
        layer
        for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=True)
        for layer in [*[width] * depth, "M"]
    ]
    for key, depths in _DEPTHS.items()
}
"""The columns of Simonyan and Zisserman's table 1."""


def make_layers(cfg: Sequence[Any], batch_norm: bool = False) -> nn.Sequential:
    """A VGG's `features`: a 3x3 convolution for each width in `cfg`, and a pool for each "M"."""
    layers, inputs = nn.Sequential(), 3
    for width in cfg:
        if width == "M":
            layers.append(nn.MaxPool2d(2, 2))
            continue
        layers.append(nn.Conv2d(inputs, width, 3, padding=1))
        layers.extend([nn.BatchNorm2d(width)] if batch_norm else [])
        layers.append(nn.ReLU(inplace=True))
        inputs = width
    return layers


def _hidden(inputs: int) -> tuple[nn.Module, ...]:
    return nn.Linear(inputs, 4096), nn.ReLU(inplace=True)


class _Plain(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class VGG(_Plain):
    """`features` that end in 512 channels, then `avgpool` and `classifier`."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d((7, 7))
        with META if init_weights else nullcontext():
            self.classifier = nn.Sequential(
                *_hidden(512 * 7 * 7), nn.Dropout(dropout), *_hidden(4096), nn.Dropout(dropout),
                nn.Linear(4096, num_classes),
            )  # fmt: skip
        if init_weights:
            self.classifier.to_empty(device=get_default_device())
            initialise(self)


class AlexNet(_Plain):
    """Krizhevsky's network, in its form for one GPU."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()

        def conv(*sizes: int) -> tuple[nn.Module, ...]:
            inputs, outputs, kernel, stride, padding = sizes
            return nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True)

        self.features = nn.Sequential(
            *conv(3, 64, 11, 4, 2), nn.MaxPool2d(3, 2), *conv(64, 192, 5, 1, 2), nn.MaxPool2d(3, 2),
            *conv(192, 384, 3, 1, 1), *conv(384, 256, 3, 1, 1), *conv(256, 256, 3, 1, 1),
            nn.MaxPool2d(3, 2),
        )  # fmt: skip
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), *_hidden(256 * 6 * 6), nn.Dropout(dropout), *_hidden(4096),
            nn.Linear(4096, num_classes),
        )  # fmt: skip


def _vgg(title: str, column: str, ending: str) -> tuple[Builder, Any]:
    def make(**options: Any) -> VGG:
        return VGG(make_layers(cfgs[column], title.endswith("_BN")), **options)

    return register(title, make, ending)


vgg11, VGG11_Weights = _vgg("VGG11", "A", "8a719046")
vgg13, VGG13_Weights = _vgg("VGG13", "B", "19584684")
vgg16, VGG16_Weights = _vgg("VGG16", "D", "397923af")
vgg19, VGG19_Weights = _vgg("VGG19", "E", "dcbb9e9d")
vgg11_bn, VGG11_BN_Weights = _vgg("VGG11_BN", "A", "6002323d")
vgg13_bn, VGG13_BN_Weights = _vgg("VGG13_BN", "B", "abd245e5")
vgg16_bn, VGG16_BN_Weights = _vgg("VGG16_BN", "D", "6c64b313")
vgg19_bn, VGG19_BN_Weights = _vgg("VGG19_BN", "E", "c79401a0")
alexnet, AlexNet_Weights = register("AlexNet", AlexNet, "owt-7be5be79", on_hub=False)
