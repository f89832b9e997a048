"""Microsoft's Phi models."""

from nove import nn
from nove.models.config import Config, Options
from nove.models.decoder_layers import SPECS_OF_VERSION_1
from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer


@register("phi")
class Phi(Transformer):
    """Phi 1, 1.5 and 2: attention and a feed-forward layer side by side."""

    spec = DecoderSpec(
        "Phi",
        body=dict(
            tokens="embed_tokens",
            embedding_dropout="embed_dropout",
            blocks="layers",
            norm="final_layernorm",
        ),
        block=dict(
            attention="self_attn",
            mlp="mlp",
            attention_norm="input_layernorm",
            dropout="resid_dropout",
        ),
        attention=dict(
            query="q_proj",
            key="k_proj",
            value="v_proj",
            output="dense",
            query_norm="q_layernorm",
            key_norm="k_layernorm",
        ),
        mlp=dict(up="fc1", activation="activation_fn", down="fc2"),
        vocab_size=("vocab_size", 51200),
        width=("hidden_size", 2048),
        depth=("num_hidden_layers", 24),
        mlp_width=("intermediate_size", 8192),
        norm=nn.LayerNorm,
        norm_eps=("layer_norm_eps", 1e-5),
        qk_norm=("qk_layernorm", False),
        activation=("hidden_act", "gelu_new"),
        partial_rotary=0.5,
        attention_bias=True,
        mlp_bias=True,
        head_bias=True,
    )


SPECS_OF_VERSION_1.append(Phi.spec)


@register("phi3")
class Phi3(Transformer):
    """Phi 3, 3.5 and 4: Llama's form with fused projections, a sliding window and LongRoPE."""

    spec = DecoderSpec(
        "Phi3",
        refused=("layer_types",),
        block=dict(
            attention="self_attn",
            mlp="mlp",
            attention_norm="input_layernorm",
            mlp_norm="post_attention_layernorm",
            dropout="resid_dropout",
        ),
        attention=dict(output="o_proj", qkv="qkv_proj"),
        mlp=dict(gate_up="gate_up_proj", down="down_proj", activation="activation_fn"),
        vocab_size=("vocab_size", 32064),
        context_length=("max_position_embeddings", 4096),
        width=("hidden_size", 3072),
        mlp_width=("intermediate_size", 8192),
        padding_id=("pad_token_id", 32000),
        norm_eps=("rms_norm_eps", 1e-5),
        partial_rotary=1.0,
        window=("sliding_window", None),
        attention_bias=False,
        mlp_bias=False,
    )

    @classmethod
    def _standard(cls, config: Options) -> Config:
        values = {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096}
        standard: Config = {**values, **config.values}
        for name in ("rope_scaling", "rope_parameters"):
            rope = config.section(name).values
            if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # LongRoPE's first names
                standard[name] = {**rope, "type": "longrope", "rope_type": "longrope"}
        return standard
