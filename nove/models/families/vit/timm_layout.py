"""ViT and DINOv2 as timm publishes them."""

from __future__ import annotations

from typing import Any

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import FIXED, ModelConfig, Options
from nove.models.encoder import (
    Block,
    Builder,
    EncoderSpec,
    first_position,
    may_skip_positions,
    through,
)
from nove.models.families.vit.patches import Patches
from nove.models.image_model import TimmModel, checked_images, in_order
from nove.models.registry import register

_SIZES = {
    "tiny": dict(embed_dim=192, depth=12, num_heads=3),
    "small": dict(embed_dim=384, depth=12, num_heads=6),
    "base": dict(embed_dim=768, depth=12, num_heads=12),
    "large": dict(embed_dim=1024, depth=24, num_heads=16),
    "huge": dict(embed_dim=1280, depth=32, num_heads=16),
}
_VARIANTS = {
    "tiny": "16_224 16_384",
    "small": "8_224 16_224 16_384 32_224 32_384 14_dinov2",
    "base": "8_224 16_224 16_384 32_224 32_384 14_dinov2",
    "large": "14_224 16_224 16_384 32_224 32_384 14_dinov2",
    "huge": "14_224",
}
_MODEL_ARGS = (
    "img_size", "patch_size", "in_chans", "num_classes", "global_pool", "embed_dim", "depth",
    "num_heads", "mlp_ratio", "qkv_bias", "init_values", "fc_norm", "dynamic_img_size", "drop_rate",
    "pos_drop_rate", "proj_drop_rate", "attn_drop_rate", "drop_path_rate",
)  # fmt: skip


def _design(size: str, variant: str) -> dict[str, Any]:
    patch, image = variant.split("_")
    rest = dict(img_size=518, init_values=1e-5) if image == "dinov2" else dict(img_size=int(image))
    return {**_SIZES[size], "patch_size": int(patch), **rest}


_DESIGNS = {
    f"vit_{size}_patch{variant}": _design(size, variant)
    for size, variants in _VARIANTS.items()
    for variant in variants.split()
}


def _arguments(config: ModelConfig) -> Options:
    """What timm would give its VisionTransformer."""
    design, args = _DESIGNS[config.choice("architecture", None, _DESIGNS)], {}
    trained = config.section("pretrained_cfg")
    if "input_size" in trained.values:
        channels, *image = trained.sizes("input_size", (), count=3)
        args = {"in_chans": channels, "img_size": image}
    args["global_pool"] = config.choice("global_pool", "token", ["token", "avg"])
    given = config.section("model_args")
    given.refuse_others(*_MODEL_ARGS)
    return given.updated({**design, **args, **given.values})


def _spec(args: Options) -> EncoderSpec:
    scaled = bool(args.values.get("init_values"))
    ends = [
        {**({f"ls{n}": "layer_scale"} if scaled else {}), f"drop_path{n}": "drop_path"}
        for n in (1, 2)
    ]
    mlp = dict(fc1="up", act="activation", drop1="dropout", fc2="down", drop2="dropout")
    return EncoderSpec(
        {"norm1": "norm", "attn": dict(qkv="qkv", proj="output", proj_drop="dropout"), **ends[0]},
        {"norm2": "norm", "mlp": mlp, **ends[1]},
        width=("embed_dim", 768),
        depth=("depth", 12),
        heads=("num_heads", 12),
        mlp_width=(FIXED, int(args.size("embed_dim") * args.positive("mlp_ratio", 4))),
        norm_eps=(FIXED, 1e-6),
        qkv_bias=("qkv_bias", True),
        layer_scale=("init_values", 1.0),
        dropout=("proj_drop_rate", 0),
        attention_dropout=("attn_drop_rate", 0),
        drop_path_grows=True,
    )


@register(timm="vit_.*")
class TimmViT(TimmModel):
    """`blocks` between the embedded patches and a `head` on `num_features` pooled values."""

    _HEAD, _CLASSIFIER = r"head\..*", "head"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        args = _arguments(config)
        builder = Builder(_spec(args), config, args)
        self.num_features = width = builder.width
        self._patches = Patches(args.pair("img_size", 224), args.pair("patch_size", 16))
        if 0 in self._patches.grid:
            raise args.refusal("patch_size", "it is larger than img_size")
        self._any_size = args.flag("dynamic_img_size", False)
        self.global_pool = args.choice("global_pool", "token", ["token", "avg"])
        self.cls_token = config.normal(1, 1, width)
        self.pos_embed = self._patches.positions(config, width)
        projection = self._patches.projection(config, args.size("in_chans", 3), width)
        self.patch_embed = in_order(proj=projection)
        self.pos_drop = args.dropout("pos_drop_rate", 0)
        self.blocks = nn.Sequential(*(Block(builder, index) for index in range(builder.depth)))
        after_pooling = args.flag("fc_norm", self.global_pool == "avg")
        self.norm = nn.Identity() if after_pooling else builder.layer("norm")
        self.fc_norm = builder.layer("norm") if after_pooling else nn.Identity()
        self.head_drop = args.dropout("drop_rate", 0)
        self.head = self._last_layer(config)

    def _embedded(self, images: Tensor, interpolate_pos_encoding: bool = False) -> Tensor:
        images = checked_images(images, self.patch_embed[0])
        self._patches.check(images, any_size := interpolate_pos_encoding or self._any_size)
        maps = self.patch_embed(images)
        x = self._patches.tokens(maps, self.cls_token, self.pos_embed, any_size, antialias=True)
        return self.pos_drop(x)

    def _encode(self, images: Tensor, states: Any, **options: Any) -> Tensor:
        return self.norm(through(self.blocks, self._embedded(images, **options), states))

    def forward_features(self, pixel_values: Tensor, **options: Any) -> Tensor:
        """What `head` reads: the class token or the mean patch, `(batch, num_features)`."""
        x, first_only = self._embedded(pixel_values, **options), self.global_pool == "token"
        if first_only and may_skip_positions(self.blocks, self.blocks, self.norm):
            x = self.norm(first_position(self.blocks, x))
        else:
            x = self.norm(self.blocks(x))
        return self.fc_norm(x[:, 0] if first_only else x[:, 1:].mean(1))

    def forward_head(self, features: Tensor) -> Tensor:
        """The logits for what `forward_features` gives."""
        return self.head(self.head_drop(features))
