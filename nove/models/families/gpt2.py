"""GPT-2: learned positions, and a norm before each attention and each feed-forward layer."""

from __future__ import annotations

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import Blueprint
from nove.models.decoder import CausalAttention, Decoder, Past, Transformer
from nove.models.text_model import split_heads
from nove.nn.fusion import activated


def _norm(plan: Blueprint, width: int) -> nn.LayerNorm:
    return plan.layer_norm(width, "layer_norm_epsilon", 1e-5)


class Attention(CausalAttention):
    """Self-attention whose queries, keys and values come from one projection."""

    def __init__(self, plan: Blueprint, width: int, index: int, gain: float) -> None:
        head_width = width // plan.divisor("n_head", 12, of=width)
        scale = head_width**-0.5 if plan.flag("scale_attn_weights", True) else 1.0
        if plan.flag("scale_attn_by_inverse_layer_idx", False):
            scale /= index + 1
        super().__init__(index, head_width, scale, plan.fraction("attn_pdrop", 0.1))
        self.c_attn = plan.linear(width, 3 * width)
        self.c_proj = plan.linear(width, width, gain=gain)
        self.resid_dropout = plan.dropout("resid_pdrop", 0.1)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        query, key, value = split_heads(self.c_attn(x), self.head_width).chunk(3, 1)
        return self.resid_dropout(self.c_proj(self._attend(query, key, value, past)))


class FeedForward(nn.Module):
    """Two linear layers around an activation."""

    def __init__(self, plan: Blueprint, width: int, gain: float) -> None:
        super().__init__()
        inner = plan.size("n_inner", 4 * width)
        self.c_fc = plan.linear(width, inner)
        self.act = plan.activation("activation_function", "gelu_new")
        self.c_proj = plan.linear(inner, width, gain=gain)
        self.dropout = plan.dropout("resid_pdrop", 0.1)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.c_proj(activated(self.c_fc, self.act, x)))


class Block(nn.Module):
    """Attention and then a feed-forward layer, each added to its input."""

    def __init__(self, plan: Blueprint, width: int, index: int, gain: float) -> None:
        super().__init__()
        self.ln_1 = _norm(plan, width)
        self.attn = Attention(plan, width, index, gain)
        self.ln_2 = _norm(plan, width)
        self.mlp = FeedForward(plan, width, gain)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        x = x + self.attn(self.ln_1(x), past)
        return x + self.mlp(self.ln_2(x))


class Body(Transformer):
    """From token ids to the last hidden states."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        width, depth = plan.size("n_embd", 768), plan.depth("n_layer", 12)
        gain = (2 * depth) ** -0.5  # so that the sum of all the branches starts as large as one
        self.wte = plan.embedding(plan.size("vocab_size", 50257), width)
        self.wpe = plan.embedding(plan.size("n_positions", 1024), width)
        self.drop = plan.dropout("embd_pdrop", 0.1)
        self.h = nn.ModuleList(Block(plan, width, index, gain) for index in range(depth))
        self.ln_f = _norm(plan, width)

    def embed(self, input_ids: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        return (self.drop(self.wte(input_ids) + self.wpe(positions)),)

    def transform(self, past: Past, x: Tensor) -> Tensor:
        for block in self.h:
            x = block(x, past)
        return self.ln_f(x)


class GPT2(Decoder):
    """GPT-2. Its linear layers are ordinary ones, though its files hold their transposes."""

    _BODY, _EMBEDDING = "transformer", "wte"
    _ARCHITECTURES = "GPT2LMHeadModel", "GPT2Model"
    _LEARNS_POSITIONS = True
    _LEFT_OVER = r".*\.attn\.(masked_)?bias"
    _TRANSPOSED = r".*\.c_(attn|proj|fc)\.weight"

    def __init__(self, plan: Blueprint) -> None:
        super().__init__(plan)
        for alias, name in _ALIASES.items():
            if plan.values.get(alias) not in (None, plan.values.get(name)):
                raise plan.refusal(alias, f"GPT-2 calls it {name}")
        self.transformer = Body(plan)
        self.context_length = self.transformer.wpe.num_embeddings
        self._add_head(plan, self.transformer.wte, tied=True, bias=False)


_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
