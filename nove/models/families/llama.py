"""Llama: rotary positions, grouped-query attention, RMS norms and gated feed-forward layers."""

from __future__ import annotations

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import Blueprint
from nove.models.decoder import CausalAttention, Decoder, Past, Transformer
from nove.models.rotary import Rotary, Rotation
from nove.models.text_model import split_heads
from nove.nn.fusion import activated


def _norm(plan: Blueprint, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, plan.positive("rms_norm_eps", 1e-6), **plan.placement)


class Attention(CausalAttention):
    """Self-attention in which several query heads may share a key head."""

    def __init__(self, plan: Blueprint, width: int, head_width: int, index: int) -> None:
        super().__init__(index, head_width, head_width**-0.5, plan.fraction("attention_dropout", 0))
        heads = plan.size("num_attention_heads", 32)
        key_heads = plan.divisor("num_key_value_heads", heads, of=heads)
        bias = plan.flag("attention_bias", False)
        self.q_proj = plan.linear(width, heads * head_width, bias)
        self.k_proj = plan.linear(width, key_heads * head_width, bias)
        self.v_proj = plan.linear(width, key_heads * head_width, bias)
        self.o_proj = plan.linear(heads * head_width, width, bias)

    def forward(self, x: Tensor, rotate: Rotation, past: Past) -> Tensor:
        query = rotate(split_heads(self.q_proj(x), self.head_width))
        key = rotate(split_heads(self.k_proj(x), self.head_width))
        value = split_heads(self.v_proj(x), self.head_width)
        return self.o_proj(self._attend(query, key, value, past))


class FeedForward(nn.Module):
    """A feed-forward layer in which one projection gates another."""

    def __init__(self, plan: Blueprint, width: int) -> None:
        super().__init__()
        inner, bias = plan.size("intermediate_size", 11008), plan.flag("mlp_bias", False)
        self.gate_proj = plan.linear(width, inner, bias)
        self.up_proj = plan.linear(width, inner, bias)
        self.down_proj = plan.linear(inner, width, bias)
        self.act_fn = plan.activation("hidden_act", "silu")

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(activated(self.gate_proj, self.act_fn, x) * self.up_proj(x))


class Block(nn.Module):
    """Attention and then a feed-forward layer, each added to its input."""

    def __init__(self, plan: Blueprint, width: int, head_width: int, index: int) -> None:
        super().__init__()
        self.self_attn = Attention(plan, width, head_width, index)
        self.mlp = FeedForward(plan, width)
        self.input_layernorm = _norm(plan, width)
        self.post_attention_layernorm = _norm(plan, width)

    def forward(self, x: Tensor, rotate: Rotation, past: Past) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotate, past)
        return x + self.mlp(self.post_attention_layernorm(x))


class Body(Transformer):
    """From token ids to the last hidden states."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        tokens, width = plan.size("vocab_size", 32000), plan.size("hidden_size", 4096)
        depth = plan.depth("num_hidden_layers", 32)
        heads = plan.divisor("num_attention_heads", 32, of=width)
        head_width = plan.size("head_dim", width // heads)
        self._rotary = Rotary(plan, head_width, share=1.0)
        if self._rotary.width != head_width:
            raise plan.refusal("partial_rotary_factor", "a Llama turns all of a head's features")
        self.embed_tokens = plan.embedding(tokens, width, plan.padding_id(tokens))
        self.layers = nn.ModuleList(Block(plan, width, head_width, index) for index in range(depth))
        self.norm = _norm(plan, width)

    def embed(self, input_ids: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        x = self.embed_tokens(input_ids)
        return x, *self._rotary.at(positions, x.dtype)

    def transform(self, past: Past, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        rotate = Rotation(cos, sin)
        for block in self.layers:
            x = block(x, rotate, past)
        return self.norm(x)


class Llama(Decoder):
    """Llama 1 to 3, and the models published in its form, such as SmolLM2 and TinyLlama."""

    _BODY, _EMBEDDING = "model", "embed_tokens"
    _ARCHITECTURES = "LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"
    _LEFT_OVER = r".*\.rotary_emb\.inv_freq"

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan)
        self.context_length = plan.size("max_position_embeddings", 2048)
        self.model = Body(plan)
        self._add_head(plan, self.model.embed_tokens, tied=False, bias=False)
