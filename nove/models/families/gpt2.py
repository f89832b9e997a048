"""GPT-2: learned positions, and a norm before each attention and each feed-forward layer."""

from nove import nn
from nove.models.config import Config, Options
from nove.models.decoder_layers import SPECS_OF_VERSION_1
from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer

_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


@register("gpt2")
class GPT2(Transformer):
    """GPT-2. Its linear layers are ordinary ones, though its files hold their transposes."""

    _LEFT_OVER = r".*\.attn\.(masked_)?bias"
    _TRANSPOSED = r".*\.c_(attn|proj|fc)\.weight"
    spec = DecoderSpec(
        "GPT2",
        language_models=("GPT2LMHeadModel",),
        body_name="transformer",
        body=dict(tokens="wte", positions="wpe", embedding_dropout="drop", blocks="h", norm="ln_f"),
        block=dict(attention_norm="ln_1", attention="attn", mlp_norm="ln_2", mlp="mlp"),
        attention=dict(qkv="c_attn", output="c_proj", dropout="resid_dropout"),
        mlp=dict(up="c_fc", activation="act", down="c_proj", dropout="dropout"),
        vocab_size=("vocab_size", 50257),
        context_length=("n_positions", 1024),
        width=("n_embd", 768),
        depth=("n_layer", 12),
        heads=("n_head", 12),
        kv_heads=None,
        head_width=None,
        mlp_width=("n_inner", None),
        padding_id=None,
        norm=nn.LayerNorm,
        norm_eps=("layer_norm_epsilon", 1e-5),
        activation=("activation_function", "gelu_new"),
        scale_by_width=("scale_attn_weights", True),
        scale_by_layer=("scale_attn_by_inverse_layer_idx", False),
        attention_bias=True,
        mlp_bias=True,
        tied=("tie_word_embeddings", True),
        scaled_init=True,
        embedding_dropout=("embd_pdrop", 0.1),
        attention_dropout=("attn_pdrop", 0.1),
        residual_dropout=("resid_pdrop", 0.1),
    )

    @classmethod
    def _standard(cls, config: Options) -> Config:
        config.refuse_aliases(_ALIASES)
        return super()._standard(config)


SPECS_OF_VERSION_1.append(GPT2.spec)
