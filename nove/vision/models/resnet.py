"""ResNet, ResNeXt and Wide ResNet, with torchvision's children. The blocks are `nove.models`'s."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.families.resnet import (
    DESIGNS,
    initialise_convolutions,
    make_stage,
    zero_residuals,
)
from nove.models.families.resnet import BasicBlock as BasicBlock
from nove.models.families.resnet import Bottleneck as Bottleneck
from nove.models.families.resnet import conv1x1 as conv1x1
from nove.models.families.resnet import conv3x3 as conv3x3
from nove.vision.models.weights import Builder, register
from nove.vision.ops import MakeLayer

__all__ = [
    "ResNeXt50_32X4D_Weights", "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights", "ResNet", "ResNet18_Weights", "ResNet34_Weights",
    "ResNet50_Weights", "ResNet101_Weights", "ResNet152_Weights", "Wide_ResNet50_2_Weights",
    "Wide_ResNet101_2_Weights", "resnet18", "resnet34", "resnet50",
    "resnet101", "resnet152", "resnext50_32x4d", "resnext101_32x8d", "resnext101_64x4d",
    "wide_resnet50_2", "wide_resnet101_2",
]  # fmt: skip


class ResNet(nn.Module):
    """A stem, four stages of `layers` blocks each, `avgpool` and the head `fc`.

    `ResNet(BasicBlock, [2, 2, 2, 2], num_classes=10)` is `resnet18(num_classes=10)`.
    """

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: MakeLayer | None = None,
    ) -> None:
        super().__init__()
        dilated = replace_stride_with_dilation or [False] * 3
        if len(layers) < 4 or len(dilated) != 3:
            raise ArgumentError(
                f"A ResNet needs 4 layers and 3 replace_stride_with_dilation: {layers}, {dilated}."
            )
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = self._norm_layer(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], stride=2, dilate=dilated[0])
        self.layer3 = self._make_layer(block, 256, layers[2], stride=2, dilate=dilated[1])
        self.layer4 = self._make_layer(block, 512, layers[3], stride=2, dilate=dilated[2])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512 * block.expansion, num_classes)
        initialise_convolutions(self)
        if zero_init_residual:
            zero_residuals(self)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        inputs, self.inplanes = self.inplanes, planes * block.expansion
        dilations = self.dilation, self.dilation * (stride if dilate else 1)
        self.dilation, stride = dilations[1], 1 if dilate else stride
        design = self.groups, self.base_width, self._norm_layer, dilations
        return make_stage(block, inputs, planes, blocks, stride, *design)

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


def _resnet(title: str, *hashes: str, resize: int = 256) -> tuple[Builder, Any]:
    block, layers, groups, width = DESIGNS[title.lower()]
    make = partial(ResNet, block, layers, groups=groups, width_per_group=width)
    return register(title, make, *hashes, resize=resize)


resnet18, ResNet18_Weights = _resnet("ResNet18", "f37072fd")
resnet34, ResNet34_Weights = _resnet("ResNet34", "b627a593")
resnet50, ResNet50_Weights = _resnet("ResNet50", "0676ba61", "11ad3fa6")
resnet101, ResNet101_Weights = _resnet("ResNet101", "63fe2227", "cd907fc2")
resnet152, ResNet152_Weights = _resnet("ResNet152", "394f9c45", "f82ba261")
resnext50_32x4d, ResNeXt50_32X4D_Weights = _resnet("ResNeXt50_32X4D", "7cdf4587", "1a0047aa")
resnext101_32x8d, ResNeXt101_32X8D_Weights = _resnet("ResNeXt101_32X8D", "8ba56ff5", "110c445d")
resnext101_64x4d, ResNeXt101_64X4D_Weights = _resnet("ResNeXt101_64X4D", "173b62eb", resize=232)
wide_resnet50_2, Wide_ResNet50_2_Weights = _resnet("Wide_ResNet50_2", "95faca4d", "9ba9bcbe")
wide_resnet101_2, Wide_ResNet101_2_Weights = _resnet("Wide_ResNet101_2", "32ee1156", "d733dc28")
