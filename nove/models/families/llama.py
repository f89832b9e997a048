"""Llama: rotary positions, grouped-query attention, RMS norms and gated feed-forward layers."""

from nove.models.registry import register
from nove.models.transformer import DecoderSpec, Transformer


@register("llama")
class Llama(Transformer):
    """Llama 1 to 3, and the models published in its form, such as SmolLM2 and TinyLlama."""

    _SPEC = DecoderSpec(("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"))
