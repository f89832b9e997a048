"""Gemma 3: four norms in a block, and a sliding window in five layers of every six."""

import re

from nove.models.config import Config, Options
from nove.models.decoder_layers import OffsetRMSNorm
from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer

_TEXT_CLASSES = {
    "Gemma3ForConditionalGeneration": "Gemma3ForCausalLM",
    "Gemma3ForSequenceClassification": "Gemma3TextForSequenceClassification",
    "Gemma3Model": "Gemma3TextModel",
}
_OF_THE_WHOLE = [
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "tie_word_embeddings",
    "id2label",
    "label2id",
    "num_labels",
    "problem_type",
]


@register("gemma3", "gemma3_text")
class Gemma3(Transformer):
    """Gemma 3. Of a checkpoint that also reads images, it is the language model alone."""

    _LEFT_OVER = Transformer._LEFT_OVER + r"|model\.(vision_tower|multi_modal_projector)\..*"
    spec = DecoderSpec(
        "Gemma3Text",
        language_models=("Gemma3ForCausalLM",),
        refused=("attn_logit_softcapping", "use_bidirectional_attention"),
        block=dict(
            attention="self_attn",
            mlp="mlp",
            attention_norm="input_layernorm",
            attention_post_norm="post_attention_layernorm",
            mlp_norm="pre_feedforward_layernorm",
            mlp_post_norm="post_feedforward_layernorm",
        ),
        attention=dict(
            query="q_proj",
            key="k_proj",
            value="v_proj",
            output="o_proj",
            query_norm="q_norm",
            key_norm="k_norm",
        ),
        vocab_size=("vocab_size", 262208),
        context_length=("max_position_embeddings", 131072),
        width=("hidden_size", 2304),
        depth=("num_hidden_layers", 26),
        heads=("num_attention_heads", 8),
        kv_heads=("num_key_value_heads", 4),
        head_width=("head_dim", 256),
        mlp_width=("intermediate_size", 9216),
        padding_id=("pad_token_id", 0),
        norm=OffsetRMSNorm,
        activation=("hidden_activation", "gelu_pytorch_tanh"),
        scale_width=("query_pre_attn_scalar", 256),
        scaled_embeddings=True,
        logit_cap=("final_logit_softcapping", None),
        rope_theta=1e6,
        sliding_rope_theta=("rope_local_base_freq", 1e4),
        window=("sliding_window", 4096),
        full_layer_period=("sliding_window_pattern", 6),
        mlp_bias=False,
        tied=("tie_word_embeddings", True),
    )

    @classmethod
    def _standard(cls, config: Options) -> Config:
        if config.values.get("model_type") != "gemma3":
            return dict(config.values)
        saved_as = config.architecture(_TEXT_CLASSES) or "Gemma3ForConditionalGeneration"
        whole = {
            key: value for key in _OF_THE_WHOLE if (value := config.values.get(key)) is not None
        }
        own = {"model_type": "gemma3_text", "architectures": [_TEXT_CLASSES[saved_as]]}
        return {**config.section("text_config").values, **whole, **own}

    @classmethod
    def _own_name(cls, key: str) -> str:
        return super()._own_name(re.sub(r"^(model\.)?language_model\.", "", key))
