"""ConvNeXt, in the layouts of transformers and of timm."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import ModelConfig, Options
from nove.models.encoder import DropPath, through
from nove.models.image_model import ImageEncoder, TimmModel, checked_images, in_order
from nove.models.registry import register

_EPS = 1e-6


class ChannelNorm(nn.LayerNorm):
    """A LayerNorm of each pixel of `(batch, channels, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Block(nn.Module):
    """A residual branch: a depthwise convolution, `layers` on each pixel, and a learned scale."""

    def __init__(
        self,
        layers: dict[str, nn.Module],
        scale: tuple[str, nn.Parameter | None],
        drop_path: float,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        self._layers, self._scale, self._channels_last = tuple(layers), scale[0], channels_last
        self.register_parameter(*scale)
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.drop_path = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        depthwise, *others = (getattr(self, name) for name in self._layers)
        branch = depthwise(x)
        if self._channels_last:
            branch = through(others, branch.permute(0, 2, 3, 1), None).permute(0, 3, 1, 2)
        else:
            branch = through(others, branch, None)
        if (scale := getattr(self, self._scale)) is not None:
            branch = branch * scale[:, None, None]
        return x + self.drop_path(branch)


class _Builder(NamedTuple):
    """The parts that both layouts have."""

    config: ModelConfig
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    scale: float
    drop_path: float

    def norm(self, width: int, channels_last: bool = False) -> nn.Module:
        kind = nn.LayerNorm if channels_last else ChannelNorm
        return kind(width, _EPS, **self.config.placement)

    def depthwise(self, width: int) -> nn.Module:
        return self.config.convolution(width, width, 7, padding=3, groups=width)

    def layer_scale(self, width: int) -> nn.Parameter | None:
        return self.config.constant(self.scale, width) if self.scale > 0 else None

    def stages(self) -> Iterator[tuple[nn.Module, int, list[float]]]:
        """For each stage: what halves the maps before it, its width, and its blocks' drop rates."""
        step, numbers = self.drop_path / max(sum(self.depths) - 1, 1), count()
        for index, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            halving: nn.Module = nn.Identity()
            if index:
                inputs = self.widths[index - 1]
                convolution = self.config.convolution(inputs, width, 2, stride=2)
                halving = nn.Sequential(self.norm(inputs), convolution)
            yield halving, width, [min(step * next(numbers), 1) for _ in range(depth)]


@register("convnext")
class ConvNext(ImageEncoder):
    """transformers' ConvNeXt. Its classifier reads `layernorm` of the mean over the image."""

    _NAME, _CHILD = "ConvNext", "convnext"

    def __init__(self, config: ModelConfig, under_head: bool = False) -> None:
        super().__init__(config)
        config.refuse_aliases({"num_hidden_layers": "num_stages"})
        stages = config.depth("num_stages", 4)
        builder = _Builder(
            config,
            config.sizes("hidden_sizes", (96, 192, 384, 768), stages),
            config.sizes("depths", (3, 3, 9, 3), stages, most=1000),
            config.number("layer_scale_init_value", 1e-6),
            config.fraction("drop_path_rate", 0),
        )
        first, patch = builder.widths[0], config.pair("patch_size", 4)
        patches = config.convolution(config.size("num_channels", 3), first, patch, stride=patch)
        self.embeddings = in_order(patch_embeddings=patches, layernorm=builder.norm(first))

        def block(width: int, rate: float) -> Block:
            layers = dict(
                dwconv=builder.depthwise(width),
                layernorm=builder.norm(width, channels_last=True),
                pwconv1=config.linear(width, 4 * width),
                act=config.activation("hidden_act", "gelu"),
                pwconv2=config.linear(4 * width, width),
            )
            return Block(layers, ("layer_scale_parameter", builder.layer_scale(width)), rate)

        self.encoder = in_order(stages=nn.Sequential())
        for halving, width, rates in builder.stages():
            blocks = nn.Sequential(*(block(width, rate) for rate in rates))
            self.encoder.stages.append(in_order(downsampling_layer=halving, layers=blocks))
        self.num_features, eps = builder.widths[-1], config.positive("layer_norm_eps", 1e-12)
        self.layernorm = nn.LayerNorm(self.num_features, eps, **config.placement)

    def _encode(self, images: Tensor, states: Any) -> Tensor:
        x = self.embeddings(checked_images(images, self.embeddings[0]))
        return self.encoder(x) if states is None else through(self.encoder.stages, x, states)

    @staticmethod
    def _pooled(body: Any, images: Tensor, **options: Any) -> Tensor:
        return body.layernorm(body(images, **options).mean((2, 3)))


_DESIGNS = {
    f"convnext_{name}": dict(
        dims=[width << stage for stage in range(4)], depths=depths, conv_mlp=width < 96
    )
    for name, width, depths in [
        ("atto", 40, (2, 2, 6, 2)),
        ("femto", 48, (2, 2, 6, 2)),
        ("pico", 64, (2, 2, 6, 2)),
        ("nano", 80, (2, 2, 8, 2)),
        ("tiny", 96, (3, 3, 9, 3)),
        ("small", 96, (3, 3, 27, 3)),
        ("base", 128, (3, 3, 27, 3)),
        ("large", 192, (3, 3, 27, 3)),
        ("xlarge", 256, (3, 3, 27, 3)),
    ]
}
_MODEL_ARGS = (
    "in_chans", "num_classes", "global_pool", "depths", "dims", "ls_init_value", "patch_size",
    "conv_mlp", "drop_rate", "drop_path_rate",
)  # fmt: skip


@register(timm="convnext_.*")
class TimmConvNext(TimmModel):
    """timm's ConvNeXt: a `stem`, four `stages`, and `head.fc` on `num_features` pooled values."""

    _HEAD, _CLASSIFIER = r"head\.fc\..*", "head.fc"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        design = _DESIGNS[config.choice("architecture", None, _DESIGNS)]
        args = config.section("model_args")
        args.refuse_others(*_MODEL_ARGS)
        for options in config, args:
            options.choice("global_pool", "avg", ["avg", "fast", "fastavg"])
        args = args.updated({**design, **args.values})
        unscaled = args.values.get("ls_init_value", 1) is None
        builder = _Builder(
            config,
            args.sizes("dims", (), 4),
            args.sizes("depths", (), 4, most=1000),
            0 if unscaled else args.positive("ls_init_value", 1e-6),
            args.fraction("drop_path_rate", 0),
        )
        first, patch = builder.widths[0], args.size("patch_size", 4, least=3)
        patches = config.convolution(args.size("in_chans", 3), first, patch, stride=patch)
        self.stem = nn.Sequential(patches, builder.norm(first))
        self.stages = nn.Sequential()
        for halving, width, rates in builder.stages():
            blocks = (_timm_block(builder, args, width, rate) for rate in rates)
            self.stages.append(in_order(downsample=halving, blocks=nn.Sequential(*blocks)))
        self.num_features = builder.widths[-1]
        self.head = in_order(
            norm=builder.norm(self.num_features, channels_last=True),
            drop=args.dropout("drop_rate", 0),
            fc=self._last_layer(config),
        )

    def _encode(self, images: Tensor, states: Any) -> Tensor:
        x = self.stem(checked_images(images, self.stem[0]))
        return self.stages(x) if states is None else through(self.stages, x, states)

    def forward_features(self, pixel_values: Tensor) -> Tensor:
        """What `head.fc` reads: the last stage's mean, normalised, `(batch, num_features)`."""
        return self.head.norm(self._encode(pixel_values, None).mean((2, 3)))

    def forward_head(self, features: Tensor) -> Tensor:
        """The logits for what `forward_features` gives."""
        return self.head.fc(self.head.drop(features))


def _timm_block(builder: _Builder, args: Options, width: int, rate: float) -> Block:
    config, linear = builder.config, not args.flag("conv_mlp", False)

    def pointwise(inputs: int, outputs: int) -> nn.Module:
        return config.linear(inputs, outputs) if linear else config.convolution(inputs, outputs, 1)

    layers = dict(
        conv_dw=builder.depthwise(width),
        norm=builder.norm(width, channels_last=linear),
        mlp=in_order(
            fc1=pointwise(width, 4 * width), act=nn.GELU(), fc2=pointwise(4 * width, width)
        ),
    )
    return Block(layers, ("gamma", builder.layer_scale(width)), rate, channels_last=linear)
