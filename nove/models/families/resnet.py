"""ResNet, with timm's names and config."""

from __future__ import annotations

from typing import Any, NamedTuple

from nove import nn
from nove.autograd.tensor import Tensor
from nove.errors import ShapeError
from nove.models.base import Model
from nove.models.config import Config, ModelConfig, Options
from nove.nn import functional as F
from nove.nn import init
from nove.nn.random_init import skipping_random


class Design(NamedTuple):
    """What tells one ResNet from another."""

    bottleneck: bool
    layers: tuple[int, ...]
    cardinality: int = 1
    base_width: int = 64


_DESIGNS = {
    "resnet18": Design(False, (2, 2, 2, 2)),
    "resnet34": Design(False, (3, 4, 6, 3)),
    "resnet26": Design(True, (2, 2, 2, 2)),
    "resnet50": Design(True, (3, 4, 6, 3)),
    "resnet101": Design(True, (3, 4, 23, 3)),
    "resnet152": Design(True, (3, 8, 36, 3)),
    "resnext50_32x4d": Design(True, (3, 4, 6, 3), 32, 4),
    "resnext101_32x8d": Design(True, (3, 4, 23, 3), 32, 8),
    "wide_resnet50_2": Design(True, (3, 4, 6, 3), 1, 128),
    "wide_resnet101_2": Design(True, (3, 4, 23, 3), 1, 128),
}
_STEM_WIDTH = 64
_MODEL_ARGS = (
    *("channels", "layers", "in_chans", "num_classes", "global_pool", "zero_init_last"),
    *("drop_rate", "drop_block_rate", "drop_path_rate"),
)
_OF_THE_HEAD = "label_names", "label_descriptions"


def _conv(
    config: ModelConfig, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    with skipping_random():
        layer = nn.Conv2d(
            inputs, outputs, size, stride, size // 2, groups=groups, bias=False, **config.placement
        )
    init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _norm(config: ModelConfig, channels: int, last: bool = False) -> nn.BatchNorm2d:
    layer = nn.BatchNorm2d(channels, **config.placement)
    zeroed = last and config.section("model_args").flag("zero_init_last", True)
    if zeroed and layer.weight is not None:
        init.zeros_(layer.weight)  # a new block starts as the identity
    return layer


def _shortcut(config: ModelConfig, inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(_conv(config, inputs, outputs, 1, stride), _norm(config, outputs))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions, added to their input."""

    def __init__(self, config: ModelConfig, design: Design, inputs: int, width: int, stride: int):
        super().__init__()
        self.out_channels = width
        self.conv1, self.bn1 = _conv(config, inputs, width, 3, stride), _norm(config, width)
        self.conv2, self.bn2 = _conv(config, width, width, 3), _norm(config, width, last=True)
        self.downsample = _shortcut(config, inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        branch = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(branch)) + self.downsample(x))


class Bottleneck(nn.Module):
    """A 3x3 convolution between 1x1 ones that reduce and expand, added to their input."""

    def __init__(self, config: ModelConfig, design: Design, inputs: int, width: int, stride: int):
        super().__init__()
        groups = design.cardinality
        inner = max(width * design.base_width // 64, 1) * groups
        self.out_channels = outputs = 4 * width
        self.conv1, self.bn1 = _conv(config, inputs, inner, 1), _norm(config, inner)
        self.conv2, self.bn2 = _conv(config, inner, inner, 3, stride, groups), _norm(config, inner)
        self.conv3, self.bn3 = _conv(config, inner, outputs, 1), _norm(config, outputs, last=True)
        self.downsample = _shortcut(config, inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        branch = F.relu(self.bn1(self.conv1(x)))
        branch = F.relu(self.bn2(self.conv2(branch)))
        return F.relu(self.bn3(self.conv3(branch)) + self.downsample(x))


class GlobalPool(nn.Module):
    """Each channel's mean over the image, `(batch, channels)`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class ResNet(Model):
    """A stem, the stages `layer1` to `layer4`, and a head `fc` on `num_features` pooled values.

    Its children are timm's, in its order, so that all but the last make a backbone.
    """

    _OPTIONAL = r".*\.num_batches_tracked"
    _HEAD = r"fc\..*"

    layer1: nn.Sequential
    layer2: nn.Sequential
    layer3: nn.Sequential
    layer4: nn.Sequential
    dropout: nn.Dropout

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        design = _DESIGNS[config.choice("architecture", None, _DESIGNS)]
        args = config.section("model_args")
        args.refuse_others(*_MODEL_ARGS)
        for options in config, args:
            options.choice("global_pool", "avg", ["avg", "fast", "fastavg"])
        args.refuse("drop_block_rate", "drop_path_rate")
        self.conv1 = _conv(config, args.size("in_chans", 3), _STEM_WIDTH, 7, stride=2)
        self.bn1 = _norm(config, _STEM_WIDTH)
        self.act1 = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.num_features = self._add_stages(config, args, design)
        self.global_pool = GlobalPool()
        vars(self)["dropout"] = nn.Dropout(args.fraction("drop_rate", 0))  # not a child in timm
        classes = args.size("num_classes", config.size("num_classes", 1000, least=0), least=0)
        self.fc: nn.Module = (
            nn.Linear(self.num_features, classes, **config.placement) if classes else nn.Identity()
        )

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
        depths = args.four_sizes("layers", design.layers, most=1000)
        widths = args.four_sizes("channels", (64, 128, 256, 512), most=2**16)
        make, channels = Bottleneck if design.bottleneck else BasicBlock, _STEM_WIDTH
        for number, (depth, width) in enumerate(zip(depths, widths, strict=True), 1):
            stage = nn.Sequential()
            for index in range(depth):
                block = make(config, design, channels, width, 2 if number > 1 and not index else 1)
                stage.append(block)
                channels = block.out_channels
            self.add_module(f"layer{number}", stage)
        return channels

    def forward(self, images: Tensor) -> Tensor:
        """`(batch, classes)` logits for normalised `(batch, channels, height, width)` images."""
        features = self.forward_features(images)
        if "dropout" in dict(self.named_children()):  # the user's own
            return self.fc(self.dropout(features))
        return self.fc(F.dropout(features, self.dropout.p, self.training))

    def forward_features(self, images: Tensor) -> Tensor:
        """What `fc` reads: the last stage's mean over the image, `(batch, num_features)`."""
        if images.ndim != 4:
            raise ShapeError(
                f"A ResNet takes (batch, channels, height, width), not {tuple(images.shape)}."
            )
        x = self.maxpool(self.act1(self.bn1(self.conv1(images))))
        return self.global_pool(self.layer4(self.layer3(self.layer2(self.layer1(x)))))

    @classmethod
    def _with_classes(cls, options: Options, num_classes: int) -> Config:
        config = {key: value for key, value in options.values.items() if key not in _OF_THE_HEAD}
        for name in "model_args", "pretrained_cfg":
            if "num_classes" in (section := options.section(name).values):
                config[name] = {**section, "num_classes": num_classes}
        return config | {"num_classes": num_classes}

    def _current_config(self) -> Config:
        config: Config = {"pretrained_cfg": {}, "num_features": self.num_features} | self.config
        classes = getattr(self.fc, "out_features", 0)
        labels = {
            key: config[key] for key in _OF_THE_HEAD if len(config.get(key) or ()) == classes > 0
        }
        return self._with_classes(Options(config, "The config"), classes) | labels
