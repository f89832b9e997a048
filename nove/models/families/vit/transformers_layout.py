"""ViT and DINOv2 as transformers publishes them."""

from __future__ import annotations

import re
from typing import Any

from nove.autograd.tensor import Tensor
from nove.models.config import FIXED, ModelConfig
from nove.models.encoder import Builder, Encoder, EncoderSpec, Layout, may_skip_positions
from nove.models.families.vit.patches import Patches
from nove.models.image_model import ImageEncoder, checked_images, in_order
from nove.models.registry import register
from nove.nn.module import Module
from nove.ops.join import cat

_ATTENTION: Layout = dict(
    attention=dict(query="query", key="key", value="value"),
    output=dict(dense="output", dropout="dropout"),
)
_VIT = EncoderSpec(
    dict(layernorm_before="norm", attention=_ATTENTION),
    dict(
        layernorm_after="norm",
        intermediate=dict(dense="up", activation="activation"),
        output=dict(dense="down", dropout="dropout"),
    ),
    head_width="head_dim",
    qkv_bias=("qkv_bias", True),
    dropout=("hidden_dropout_prob", 0),
    attention_dropout=("attention_probs_dropout_prob", 0),
)
_IN_MEMORY = {
    r"^layers\.": "encoder.layer.",
    r"\.q_proj\.": ".attention.query.",
    r"\.k_proj\.": ".attention.key.",
    r"\.v_proj\.": ".attention.value.",
    r"\.o_proj\.": ".output.dense.",
}
"""The names in a `state_dict` of transformers 5, which its published files do not have."""


class PatchEmbeddings(Module):
    """The class token and the patches, with their positions."""

    def __init__(self, builder: Builder, patch: int, mask_token: bool) -> None:
        super().__init__()
        config, width = builder.config, builder.width
        self._patches = Patches(config.pair("image_size", 224), config.pair("patch_size", patch))
        if 0 in self._patches.grid:
            raise config.refusal("patch_size", "it is larger than image_size")
        self.cls_token = config.normal(1, 1, width)
        if mask_token:  # only pre-training uses it
            self.mask_token = config.constant(0, 1, width)
        self.position_embeddings = self._patches.positions(config, width)
        projection = self._patches.projection(config, config.size("num_channels", 3), width)
        self.patch_embeddings = in_order(projection=projection)
        self.dropout = builder.layer("dropout")

    def forward(self, pixel_values: Tensor, any_size: bool = False) -> Tensor:
        images = checked_images(pixel_values, self.patch_embeddings[0])
        self._patches.check(images, any_size)
        maps = self.patch_embeddings(images)
        tokens = self._patches.tokens(maps, self.cls_token, self.position_embeddings, any_size)
        return self.dropout(tokens)


class _VisionTransformer(ImageEncoder):
    _RENAMED = _IN_MEMORY
    _ANY_SIZE = False

    def _add_layers(self, builder: Builder, patch: int, mask_token: bool = False) -> None:
        self.embeddings = PatchEmbeddings(builder, patch, mask_token)
        self.encoder = Encoder(builder)
        self.layernorm = builder.layer("norm")
        self.num_features = builder.width

    def _embedded(self, images: Tensor, interpolate_pos_encoding: bool = False) -> Tensor:
        return self.embeddings(images, interpolate_pos_encoding or self._ANY_SIZE)

    def _encode(self, images: Tensor, states: Any, **options: Any) -> Tensor:
        return self.layernorm(self.encoder(self._embedded(images, **options), None, states))

    def _own_name(self, key: str) -> str:
        key = super()._own_name(key)
        for regex, published in self._RENAMED.items():
            key = re.sub(regex, published, key)
        return key


@register("vit")
class ViT(_VisionTransformer):
    """ViT. Its classifier reads the class token, and no `pooler`."""

    _NAME, _CHILD = "ViT", "vit"
    _LEFT_OVER, _OPTIONAL = r"embeddings\.mask_token|decoder\..*", r"pooler\..*"
    _RENAMED = _IN_MEMORY | {
        r"\.mlp\.fc1\.": ".intermediate.dense.",
        r"\.mlp\.fc2\.": ".output.dense.",
    }

    def __init__(self, config: ModelConfig, under_head: bool = False) -> None:
        super().__init__(config)
        self._add_layers(Builder(_VIT, config), patch=16)
        if not under_head:
            width = config.size("pooler_output_size", self.num_features)
            dense = config.linear(self.num_features, width)
            self.pooler = in_order(dense=dense, activation=config.activation("pooler_act", "tanh"))

    @staticmethod
    def _pooled(body: Any, images: Tensor, **options: Any) -> Tensor:
        ours = isinstance(body, ViT) and isinstance(body.encoder, Encoder)
        if ours and may_skip_positions(body.encoder.layer, body.encoder, body.layernorm, body):
            x = body.encoder(body._embedded(images, **options), first_only=True)
            return body.layernorm(x[:, 0])
        return body(images, **options)[:, 0]


@register("dinov2")
class Dinov2(_VisionTransformer):
    """DINOv2, for images of any size. Its classifier reads the class token and the mean patch."""

    _NAME, _CHILD, _ANY_SIZE = "Dinov2", "dinov2", True

    def __init__(self, config: ModelConfig, under_head: bool = False) -> None:
        super().__init__(config)
        inner = int(config.size(*_VIT.width) * config.positive("mlp_ratio", 4))
        mlp = dict(fc1="up", activation="activation", fc2="down")
        if config.flag("use_swiglu_ffn", False):
            inner = (int(inner * 2 / 3) + 7) // 8 * 8
            mlp = dict(weights_in="gate_up", activation="swiglu", weights_out="down")
        attention: Layout = {**_ATTENTION, "output": dict(dense="output")}
        spec = _VIT._replace(
            attention=dict(
                norm1="norm",
                attention=attention,
                layer_scale1="layer_scale",
                drop_path1="drop_path",
            ),
            mlp=dict(norm2="norm", mlp=mlp, layer_scale2="layer_scale", drop_path2="drop_path"),
            mlp_width=(FIXED, inner),
            norm_eps=("layer_norm_eps", 1e-6),
            layer_scale=("layerscale_value", 1.0),
            layer_scale_name="lambda1",
        )
        self._add_layers(Builder(spec, config), 14, config.flag("use_mask_token", True))

    @staticmethod
    def _pooled(body: Any, images: Tensor, **options: Any) -> Tensor:
        hidden = body(images, **options)
        return cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)

    def _pooled_width(self) -> int:
        return 2 * self.num_features
