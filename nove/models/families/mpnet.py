"""MPNet: RoBERTa with no segments, and a learned bias on attention for each relative position."""

import math
from typing import ClassVar

from nove.autograd.tensor import Tensor
from nove.models.config import FIXED
from nove.models.encoder import Builder, Encoder, EncoderSpec
from nove.models.families.roberta import Roberta
from nove.models.registry import register
from nove.models.text_encoder import EmbeddingSpec, TextEncoder
from nove.ops.creation import arange

_BUCKETS = 32  # transformers uses this many, however large the table is
_PROJECTIONS = dict(q="query", k="key", v="value", o="output")


def _buckets(offsets: Tensor) -> Tensor:
    """For each direction: a bucket for each distance below 8, then two for each doubling."""
    distance = offsets.abs()
    doublings = (distance.clamp(min=8).float() / 8).log() / math.log(2)
    far = (2 * doublings + 1e-3).long() + 8  # the margin keeps rounding off the powers of 2
    return distance.minimum(far).clamp(max=15) + (offsets > 0).long() * 16


class RelativeEncoder(Encoder):
    """Blocks that share one table of biases, with a column for each head."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        rows = builder.config.size("relative_attention_num_buckets", _BUCKETS, least=_BUCKETS)
        self.relative_attention_bias = builder.config.embedding(rows, builder.heads)

    def _bias(self, x: Tensor, padding: Tensor | None) -> Tensor:
        places = arange(x.shape[1], device=x.device)
        relative = self.relative_attention_bias(_buckets(places - places[:, None]))
        relative = relative.permute(2, 0, 1)[None].contiguous()
        return relative if padding is None else relative + padding


@register("mpnet")
class MPNet(TextEncoder):
    """MPNet, as in sentence-transformers' all-mpnet-base-v2."""

    _NAME, _CHILD = "MPNet", "mpnet"
    _SPEC = EncoderSpec(
        dict(attention=dict(attn=_PROJECTIONS, dropout="dropout", LayerNorm="post_norm"))
    )
    _EMBEDDINGS = EmbeddingSpec(("vocab_size", 30527), (FIXED, 1), None, skips_padding=True)
    _BLOCKS = "encoder", RelativeEncoder
    _HEADS: ClassVar = {
        name: head._replace(dropout=(FIXED, None)) for name, head in Roberta._HEADS.items()
    }
