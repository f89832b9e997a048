"""Mistral: Llama's form, with a sliding window."""

from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer


@register("mistral")
class Mistral(Transformer):
    """Mistral 7B, Nemo and Small."""

    spec = DecoderSpec(
        "Mistral",
        context_length=("max_position_embeddings", 131072),
        kv_heads=("num_key_value_heads", 8),
        mlp_width=("intermediate_size", 14336),
        window=("sliding_window", 4096),
        attention_bias=False,
        mlp_bias=False,
    )


@register("ministral")
class Ministral(Transformer):
    """What transformers calls a Mistral whose config has `layer_types`."""

    spec = Mistral.spec._replace(
        name="Ministral", language_models=("MinistralForCausalLM", "MistralForCausalLM")
    )
