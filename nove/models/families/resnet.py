"""ResNet, with timm's names and config. `nove.vision.models` has torchvision's, on these blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.config import ModelConfig, Options
from nove.models.encoder import through
from nove.models.image_model import TimmModel, checked_images
from nove.models.registry import register
from nove.nn import functional as F
from nove.nn import init

_STEM_WIDTH = 64
_MODEL_ARGS = (
    *("channels", "layers", "in_chans", "num_classes", "global_pool", "zero_init_last"),
    *("drop_rate", "drop_block_rate", "drop_path_rate"),
)


def conv3x3(
    in_planes: int,
    out_planes: int,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
    **placement: Any,
) -> nn.Conv2d:
    """A padded 3x3 convolution with no bias."""
    return nn.Conv2d(
        in_planes, out_planes, 3, stride, dilation, dilation, groups, False, **placement
    )


def conv1x1(in_planes: int, out_planes: int, stride: int = 1, **placement: Any) -> nn.Conv2d:
    """A 1x1 convolution with no bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False, **placement)


class _Block(nn.Module):
    relu = nn.ReLU()  # for the blocks of `ResNet` below, which have no such child
    downsample: nn.Module | None

    def _joined(self, branch: Tensor, x: Tensor) -> Tensor:
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions, added to their input, or to `downsample` of it."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Module] | None = None,
        **placement: Any,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ArgumentError("Only a Bottleneck takes groups, base_width or dilation.")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride, **placement), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes, **placement), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        branch = self.relu(self.bn1(self.conv1(x)))
        return self._joined(self.bn2(self.conv2(branch)), x)


class Bottleneck(_Block):
    """A 3x3 convolution between 1x1 ones that reduce and expand, added to their input."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Module] | None = None,
        **placement: Any,
    ) -> None:
        super().__init__()
        norm, outputs = norm_layer or nn.BatchNorm2d, planes * self.expansion
        inner = max(planes * base_width // 64, 1) * groups
        self.conv1, self.bn1 = conv1x1(inplanes, inner, **placement), norm(inner)
        self.conv2 = conv3x3(inner, inner, stride, groups, dilation, **placement)
        self.bn2 = norm(inner)
        self.conv3, self.bn3 = conv1x1(inner, outputs, **placement), norm(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.relu(self.bn2(self.conv2(branch)))
        return self._joined(self.bn3(self.conv3(branch)), x)


def make_stage(
    block: Any,
    inputs: int,
    planes: int,
    depth: int,
    stride: int,
    groups: int,
    base_width: int,
    norm: Callable[[int], nn.Module],
    dilations: tuple[int, int] = (1, 1),
    **placement: Any,
) -> nn.Sequential:
    """`depth` blocks. The first one strides, changes the width, and has the first dilation."""
    outputs, shortcut = planes * block.expansion, None
    if inputs != outputs or stride != 1:
        shortcut = nn.Sequential(conv1x1(inputs, outputs, stride, **placement), norm(outputs))
    first = block(
        inputs, planes, stride, shortcut, groups, base_width, dilations[0], norm, **placement
    )
    options = dict(groups=groups, base_width=base_width, dilation=dilations[1], norm_layer=norm)
    return nn.Sequential(
        first, *(block(outputs, planes, **options, **placement) for _ in range(depth - 1))
    )


def initialise_convolutions(model: nn.Module) -> None:
    """Draw each convolution's weight by He's rule, for its fan-out."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")


def zero_residuals(model: nn.Module) -> None:
    """Make each block start as the identity."""
    for block in model.modules():
        if isinstance(block, _Block):
            last: Any = block.bn3 if isinstance(block, Bottleneck) else block.bn2
            if last.weight is not None:
                init.zeros_(last.weight)


class Design(NamedTuple):
    """What tells one ResNet from another."""

    block: type[BasicBlock | Bottleneck]
    layers: tuple[int, ...]
    cardinality: int = 1
    base_width: int = 64


DESIGNS = {
    "resnet18": Design(BasicBlock, (2, 2, 2, 2)),
    "resnet34": Design(BasicBlock, (3, 4, 6, 3)),
    "resnet26": Design(Bottleneck, (2, 2, 2, 2)),
    "resnet50": Design(Bottleneck, (3, 4, 6, 3)),
    "resnet101": Design(Bottleneck, (3, 4, 23, 3)),
    "resnet152": Design(Bottleneck, (3, 8, 36, 3)),
    "resnext50_32x4d": Design(Bottleneck, (3, 4, 6, 3), 32, 4),
    "resnext101_32x8d": Design(Bottleneck, (3, 4, 23, 3), 32, 8),
    "resnext101_64x4d": Design(Bottleneck, (3, 4, 23, 3), 64, 4),
    "wide_resnet50_2": Design(Bottleneck, (3, 4, 6, 3), 1, 128),
    "wide_resnet101_2": Design(Bottleneck, (3, 4, 23, 3), 1, 128),
}


class GlobalPool(nn.Module):
    """Each channel's mean over the image, `(batch, channels)`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


@register(timm=".*resne[x]?t.*")
class ResNet(TimmModel):
    """A stem, the stages `layer1` to `layer4`, and a head `fc` on `num_features` pooled values.

    Its children are timm's, in its order, so that all but the last make a backbone.
    """

    _OPTIONAL = r".*\.num_batches_tracked"
    _HEAD, _CLASSIFIER = r"fc\..*", "fc"

    layer1: nn.Sequential
    layer2: nn.Sequential
    layer3: nn.Sequential
    layer4: nn.Sequential
    dropout: nn.Dropout

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        design = DESIGNS[config.choice("architecture", None, DESIGNS)]
        args = config.section("model_args")
        args.refuse_others(*_MODEL_ARGS)
        for options in config, args:
            options.choice("global_pool", "avg", ["avg", "fast", "fastavg"])
        args.refuse("drop_block_rate", "drop_path_rate")
        colours, blank = args.size("in_chans", 3), config.on_meta()  # the draws come below
        self.conv1 = nn.Conv2d(colours, _STEM_WIDTH, 7, 2, 3, bias=False, **blank.placement)
        self.bn1 = nn.BatchNorm2d(_STEM_WIDTH, **blank.placement)
        self.act1 = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.num_features = self._add_stages(blank, args, design)
        for layer in self.to_empty(device=config.placement["device"]).modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.reset_parameters()
        initialise_convolutions(self)
        if args.flag("zero_init_last", True):
            zero_residuals(self)
        self.global_pool = GlobalPool()
        vars(self)["dropout"] = nn.Dropout(args.fraction("drop_rate", 0))  # not a child in timm
        self.fc = self._last_layer(config)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        children = dict(self.named_children())
        if "global_pool" in children or "dropout" not in children:
            return
        # A pickle of version 1 has `dropout` as a child, and no `act1` or `global_pool`.
        for name, child in children.items():
            delattr(self, name)
            if name == "dropout":
                self.global_pool = GlobalPool().train(self.training)
                vars(self)[name] = child
            else:
                self.add_module(name, child)
            if name == "bn1":
                self.act1 = nn.ReLU().train(self.training)

    def _add_stages(self, config: ModelConfig, args: Options, design: Design) -> int:
        depths = args.sizes("layers", design.layers, 4, most=1000)
        widths = args.sizes("channels", (64, 128, 256, 512), 4)
        (block, _, groups, base_width), channels = design, _STEM_WIDTH
        norm = partial(nn.BatchNorm2d, **config.placement)
        for number, (depth, width) in enumerate(zip(depths, widths, strict=True), 1):
            sizes = channels, width, depth, min(number, 2), groups, base_width
            stage = make_stage(block, *sizes, norm, **config.placement)
            for each in stage:  # as in older pickles, which `save` compares with new blocks
                del each.relu, each.stride
                each.downsample = each.downsample or nn.Identity()
            self.add_module(f"layer{number}", stage)
            channels = width * block.expansion
        return channels

    def forward(  # type: ignore[override]
        self, images: Tensor | None = None, *, pixel_values: Any = None
    ) -> Tensor:
        """`(batch, classes)` logits for normalised `(batch, channels, height, width)` images.

        `images` and `pixel_values` are two names for them.
        """
        return self.forward_head(self.forward_features(_either(images, pixel_values)))

    def forward_features(self, images: Tensor | None = None, *, pixel_values: Any = None) -> Tensor:
        """What `fc` reads: the last stage's mean over the image, `(batch, num_features)`."""
        return self.global_pool(self._encode(_either(images, pixel_values), None))

    def forward_head(self, features: Tensor) -> Tensor:
        """The logits for what `forward_features` gives."""
        if "dropout" in dict(self.named_children()):  # the user's own
            return self.fc(self.dropout(features))
        return self.fc(F.dropout(features, self.dropout.p, self.training))

    def _encode(self, images: Tensor, states: Any) -> Tensor:
        x = self.maxpool(self.act1(self.bn1(self.conv1(checked_images(images, self.conv1)))))
        return through([self.layer1, self.layer2, self.layer3, self.layer4], x, states)


def _either(images: Tensor | None, pixel_values: Any) -> Any:
    if images is not None and pixel_values is not None:
        raise ArgumentError("Give either images or pixel_values, not both.")
    return pixel_values if images is None else images
