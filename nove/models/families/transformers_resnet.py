"""ResNet, with transformers' names and config."""

from __future__ import annotations

from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import ModelConfig
from nove.models.encoder import through
from nove.models.families.resnet import initialise_convolutions
from nove.models.image_model import ImageEncoder, checked_images, in_order
from nove.models.registry import register


def _normalised(
    config: ModelConfig, inputs: int, outputs: int, size: int, stride: int = 1, **after: nn.Module
) -> nn.Sequential:
    """A convolution and its batch norm."""
    shape = inputs, outputs, size, stride, size // 2
    convolution = nn.utils.skip_init(nn.Conv2d, *shape, bias=False, **config.placement)
    normalization = nn.BatchNorm2d(outputs, **config.placement)
    return in_order(convolution=convolution, normalization=normalization, **after)


class Residual(nn.Module):
    """Two 3x3 convolutions or a bottleneck, added to their input or to a `shortcut` of it."""

    def __init__(self, config: ModelConfig, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        if config.choice("layer_type", "bottleneck", ["basic", "bottleneck"]) == "basic":
            inner, shapes = outputs, [(inputs, outputs, 3, stride)]
        else:
            early = config.flag("downsample_in_bottleneck", False)
            inner, (first, second) = max(outputs // 4, 1), (stride, 1) if early else (1, stride)
            shapes = [(inputs, inner, 1, first), (inner, inner, 3, second)]
        changes = inputs != outputs or stride != 1
        self.shortcut = (
            _normalised(config, inputs, outputs, 1, stride) if changes else nn.Identity()
        )
        # As in transformers, `hidden_act` is not for the layers within a branch.
        self.layer = nn.Sequential(
            *(_normalised(config, *shape, activation=nn.ReLU()) for shape in shapes),
            _normalised(config, inner, outputs, 3 if len(shapes) == 1 else 1),
        )
        self.activation = config.activation("hidden_act", "relu")

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.layer(x) + self.shortcut(x))


@register("resnet")
class TransformersResNet(ImageEncoder):
    """A stem, `embedder`, and `encoder.stages`. Its classifier reads the mean over the image."""

    _NAME, _CHILD = "ResNet", "resnet"
    _OPTIONAL = r".*\.num_batches_tracked"

    def __init__(self, config: ModelConfig, under_head: bool = False) -> None:
        super().__init__(config)
        widths = config.sizes("hidden_sizes", (256, 512, 1024, 2048))
        depths = config.sizes("depths", (3, 4, 6, 3), len(widths), most=1000)
        colours, inputs = config.size("num_channels", 3), config.size("embedding_size", 64)
        activation = config.activation("hidden_act", "relu")
        stem = _normalised(config, colours, inputs, 7, 2, activation=activation)
        self.embedder = in_order(embedder=stem, pooler=nn.MaxPool2d(3, stride=2, padding=1))
        self.encoder = in_order(stages=nn.Sequential())
        stride = 2 if config.flag("downsample_in_first_stage", False) else 1
        for width, depth in zip(widths, depths, strict=True):
            blocks = [Residual(config, inputs, width, stride)]
            blocks += [Residual(config, width, width, 1) for _ in range(depth - 1)]
            self.encoder.stages.append(in_order(layers=nn.Sequential(*blocks)))
            inputs, stride = width, 2
        self.num_features = inputs
        initialise_convolutions(self)

    def _encode(self, images: Tensor, states: Any) -> Tensor:
        x = self.embedder(checked_images(images, self.embedder[0].convolution))
        return self.encoder(x) if states is None else through(self.encoder.stages, x, states)

    @staticmethod
    def _pooled(body: Any, images: Tensor, **options: Any) -> Tensor:
        return body(images, **options).mean((2, 3))

    def _classifier(self, layer: nn.Module) -> nn.Module:
        return nn.Sequential(nn.Flatten(), layer)
