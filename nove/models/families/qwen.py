"""Qwen: Llama's form, with biases or with norms on the queries and keys."""

from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer


@register("qwen2")
class Qwen2(Transformer):
    """Qwen 1.5, 2 and 2.5."""

    spec = DecoderSpec(
        "Qwen2",
        vocab_size=("vocab_size", 151936),
        context_length=("max_position_embeddings", 32768),
        kv_heads=("num_key_value_heads", 32),
        mlp_width=("intermediate_size", 22016),
        window=("sliding_window", 4096),
        use_window=("use_sliding_window", False),
        first_sliding_layer=("max_window_layers", 28),
        attention_bias=True,
        output_bias=False,
        mlp_bias=False,
    )


@register("qwen3")
class Qwen3(Transformer):
    """Qwen 3, without experts."""

    spec = Qwen2.spec._replace(
        name="Qwen3",
        attention=dict(Qwen2.spec.attention, query_norm="q_norm", key_norm="k_norm"),
        head_width=("head_dim", 128),
        attention_bias=("attention_bias", False),
        output_bias=None,
    )
