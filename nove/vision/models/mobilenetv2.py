"""MobileNetV2 (Sandler and others, 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nove import nn
from nove.autograd.tensor import Tensor
from nove.vision.models.initial import initialise
from nove.vision.models.weights import register
from nove.vision.ops import Conv2dNormActivation, MakeLayer

__all__ = ["MobileNetV2", "MobileNet_V2_Weights", "mobilenet_v2"]

_STAGES = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
    (6, 320, 1, 1),
)  # fmt: skip
"""The paper's table 2: expansion, channels, blocks and stride."""


def _conv(norm_layer: MakeLayer) -> MakeLayer:
    return partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=nn.ReLU6)


def _rounded(width: float, step: int) -> int:
    """The nearest multiple of `step`, or the next if that would lose over a tenth."""
    nearest = max(int(width / step + 0.5), 1) * step
    return nearest + step * (nearest < 0.9 * width)


class InvertedResidual(nn.Module):
    """A depthwise convolution between 1x1 ones that expand and reduce, with a skip if it fits."""

    def __init__(
        self,
        inp: int,
        oup: int,
        stride: int,
        expand_ratio: float,
        norm_layer: MakeLayer | None = None,
    ) -> None:
        super().__init__()
        norm, wide = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        self.stride, self.out_channels = stride, oup
        self.use_res_connect = stride == 1 and inp == oup
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_conv(norm)(inp, wide, 1)]),
            _conv(norm)(wide, wide, 3, stride, groups=wide),
            nn.Conv2d(wide, oup, 1, bias=False),
            norm(oup),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """`features` that end in `last_channel` channels, and a `classifier` on their means."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: MakeLayer | None = None,
        norm_layer: MakeLayer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        norm, block = norm_layer or nn.BatchNorm2d, block or InvertedResidual
        inputs = _rounded(32 * width_mult, round_nearest)
        self.last_channel = _rounded(1280 * max(width_mult, 1), round_nearest)
        self.features = nn.Sequential(_conv(norm)(3, inputs, 3, 2))
        for ratio, width, depth, first_stride in inverted_residual_setting or _STAGES:
            outputs = _rounded(width * width_mult, round_nearest)
            for index in range(depth):
                stride = 1 if index else first_stride
                layer = block(inputs, outputs, stride, expand_ratio=ratio, norm_layer=norm)
                self.features.append(layer)
                inputs = outputs
        self.features.append(_conv(norm)(inputs, self.last_channel, 1))
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes)
        )
        initialise(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


mobilenet_v2, MobileNet_V2_Weights = register(
    "MobileNet_V2", MobileNetV2, "b0353104", "7ebf99e0", on_hub=False
)
