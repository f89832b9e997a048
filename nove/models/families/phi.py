"""Phi: attention and a feed-forward layer side by side, and rotary positions on part of a head."""

from __future__ import annotations

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import Blueprint
from nove.models.decoder import CausalAttention, Decoder, Past, Transformer
from nove.models.rotary import Rotary, Rotation
from nove.models.text_model import split_heads
from nove.nn.fusion import activated


def _norm(plan: Blueprint, width: int) -> nn.LayerNorm:
    return plan.layer_norm(width, "layer_norm_eps", 1e-5)


class Attention(CausalAttention):
    """Self-attention that may normalise each head's queries and keys."""

    def __init__(self, plan: Blueprint, width: int, head_width: int, index: int) -> None:
        super().__init__(index, head_width, head_width**-0.5, plan.fraction("attention_dropout", 0))
        heads = plan.size("num_attention_heads", 32)
        key_heads = plan.divisor("num_key_value_heads", heads, of=heads)
        self.q_proj = plan.linear(width, heads * head_width)
        self.k_proj = plan.linear(width, key_heads * head_width)
        self.v_proj = plan.linear(width, key_heads * head_width)
        self.dense = plan.linear(heads * head_width, width)
        normed = plan.flag("qk_layernorm", False)
        self.q_layernorm = _norm(plan, head_width) if normed else nn.Identity()
        self.k_layernorm = _norm(plan, head_width) if normed else nn.Identity()

    def forward(self, x: Tensor, rotate: Rotation, past: Past) -> Tensor:
        query = rotate(self.q_layernorm(split_heads(self.q_proj(x), self.head_width)))
        key = rotate(self.k_layernorm(split_heads(self.k_proj(x), self.head_width)))
        value = split_heads(self.v_proj(x), self.head_width)
        return self.dense(self._attend(query, key, value, past))


class FeedForward(nn.Module):
    """Two linear layers around an activation."""

    def __init__(self, plan: Blueprint, width: int) -> None:
        super().__init__()
        inner = plan.size("intermediate_size", 8192)
        self.fc1 = plan.linear(width, inner)
        self.activation_fn = plan.activation("hidden_act", "gelu_new")
        self.fc2 = plan.linear(inner, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(activated(self.fc1, self.activation_fn, x))


class Block(nn.Module):
    """Attention and a feed-forward layer, which read the same normalised input."""

    def __init__(self, plan: Blueprint, width: int, head_width: int, index: int) -> None:
        super().__init__()
        self.self_attn = Attention(plan, width, head_width, index)
        self.mlp = FeedForward(plan, width)
        self.input_layernorm = _norm(plan, width)
        self.resid_dropout = plan.dropout("resid_pdrop", 0)

    def forward(self, x: Tensor, rotate: Rotation, past: Past) -> Tensor:
        normed = self.input_layernorm(x)
        attended = self.resid_dropout(self.self_attn(normed, rotate, past))
        return attended + self.resid_dropout(self.mlp(normed)) + x


class Body(Transformer):
    """From token ids to the last hidden states."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        tokens, width = plan.size("vocab_size", 51200), plan.size("hidden_size", 2048)
        depth = plan.depth("num_hidden_layers", 24)
        heads = plan.divisor("num_attention_heads", 32, of=width)
        head_width = plan.size("head_dim", width // heads)
        self._rotary = Rotary(plan, head_width, share=0.5)
        self.embed_tokens = plan.embedding(tokens, width, plan.padding_id(tokens))
        self.embed_dropout = plan.dropout("embd_pdrop", 0)
        self.layers = nn.ModuleList(Block(plan, width, head_width, index) for index in range(depth))
        self.final_layernorm = _norm(plan, width)

    def embed(self, input_ids: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        x = self.embed_dropout(self.embed_tokens(input_ids))
        return x, *self._rotary.at(positions, x.dtype)

    def transform(self, past: Past, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        rotate = Rotation(cos, sin)
        for block in self.layers:
            x = block(x, rotate, past)
        return self.final_layernorm(x)


class Phi(Decoder):
    """Phi 1, 1.5 and 2."""

    _BODY, _EMBEDDING = "model", "embed_tokens"
    _ARCHITECTURES = "PhiForCausalLM", "PhiModel"
    _LEFT_OVER = r".*\.rotary_emb\.inv_freq"

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan)
        self.context_length = plan.size("max_position_embeddings", 2048)
        self.model = Body(plan)
        self._add_head(plan, self.model.embed_tokens, tied=False, bias=True)
