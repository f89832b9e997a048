"""Llama: rotary positions, grouped-query attention, RMS norms and gated feed-forward layers."""

from nove.models.decoder_layers import SPECS_OF_VERSION_1
from nove.models.decoder_spec import DecoderSpec
from nove.models.registry import register
from nove.models.transformer import Transformer


@register("llama")
class Llama(Transformer):
    """Llama 1 to 3, and the models published in its form, such as SmolLM2 and TinyLlama."""

    spec = DecoderSpec("Llama", language_models=("LlamaForCausalLM", "LLaMAForCausalLM"))


SPECS_OF_VERSION_1.append(Llama.spec)
