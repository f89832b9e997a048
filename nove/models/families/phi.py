"""Phi: attention and a feed-forward layer side by side, and rotary positions on part of a head."""

from nove import nn
from nove.models.registry import register
from nove.models.transformer import FIXED, DecoderSpec, Transformer


@register("phi")
class Phi(Transformer):
    """Phi 1, 1.5 and 2."""

    _SPEC = DecoderSpec(
        ("PhiForCausalLM", "PhiModel"),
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
        attention_bias=(FIXED, True),
        mlp_bias=(FIXED, True),
        head_bias=True,
    )
