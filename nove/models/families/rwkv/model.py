"""The stack of blocks that every version of RWKV has."""

from __future__ import annotations

from collections import Counter

from nove import nn
from nove.autograd.tensor import Tensor
from nove.models.config import ModelConfig
from nove.models.decoder import Decoder, Past
from nove.models.families.rwkv.detection import MODEL_TYPE
from nove.models.families.rwkv.layers import FeedForward, Pass
from nove.models.families.rwkv.versions import TimeMix4, TimeMix5, TimeMix6, TimeMix7
from nove.models.registry import register
from nove.models.text_model import embedded
from nove.ops.arguments import require
from nove.ops.join import cat

_TIME_MIXES = {4: TimeMix4, 5: TimeMix5, 6: TimeMix6, 7: TimeMix7}


class Block(nn.Module):
    """A time mix and then a channel mix, each added to its input."""

    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        width, version = config.size("hidden_size"), config.size("version", least=4, most=7)
        self.ln0 = nn.Identity() if index else nn.LayerNorm(width, **config.placement)
        self.ln1, self.ln2 = (nn.LayerNorm(width, **config.placement) for _ in range(2))
        self.att = _TIME_MIXES[version](config, f"{index}.att")
        self.ffn = FeedForward(config, f"{index}.ffn", version)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        x = self.ln0(x)
        x = x + self.att(self.ln1(x), run)
        return x + self.ffn(self.ln2(x), run)


@register(MODEL_TYPE)
class RWKV(Decoder):
    """RWKV 4 to 7. It has no positions and no limit to its context. Padding goes at the end."""

    _LEFT_OVER = r"blocks\.0\.att\.v[012]"

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        config.architecture(["RWKV"])
        config.refuse("sliding_window")
        self.vocab_size, width = config.size("vocab_size"), config.size("hidden_size")
        self.emb = config.embedding(self.vocab_size, width)
        depth = config.depth("num_hidden_layers", 12)
        self.blocks = nn.ModuleList(Block(config, index) for index in range(depth))
        self.ln_out = nn.LayerNorm(width, **config.placement)
        self.head = config.linear(width, self.vocab_size, bias=False)

    @property
    def version(self) -> int:
        """4, 5, 6 or 7."""
        return self.config["version"]

    @property
    def width(self) -> int:
        """The size of a token's vector."""
        return self.config["hidden_size"]

    def _body(self, inputs: Tensor, positions: Tensor, past: Past) -> Tensor:
        if past.padding is not None:
            message = "An RWKV remembers every token, so pad only at the end of a row."
            require(past.padding[..., 1:] <= past.padding[..., :-1], message)
        x, run = embedded(self.emb, inputs), Pass(past.cache)
        for block in self.blocks:
            past.keep(x)
            x = block(x, run)
        return self.ln_out(x)

    def _packed(self, inputs: Tensor, positions: Tensor, past: Past, texts: Tensor) -> Tensor:
        # No mask can make a state forget, so each text has a pass of its own.
        (batch, length), rows = inputs.shape[:2], []
        bias = None if past.padding is None else past.padding.expand(batch, 1, 1, length)
        for row, numbers in enumerate(texts.expand(batch, length).tolist()):
            parts, start = [], 0
            for count in Counter(numbers).values():
                span = slice(start, start := start + count)
                kept = None if past.states is None else list[Tensor]()
                own = Past(None if bias is None else bias[row, ..., span], None, kept)
                last = self._body(inputs[row, None, span], positions[:, span], own)
                parts.append([*(kept or ()), last])
            rows.append([cat(pieces, 1) for pieces in zip(*parts, strict=True)])
        *states, last = (cat(pieces) for pieces in zip(*rows, strict=True))
        for state in states:
            past.keep(state)
        return last

    def forward_head(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)

    def _vocabulary_layers(self) -> list[nn.Module]:
        return [self.emb, self.head]
