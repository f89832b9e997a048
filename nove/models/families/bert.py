"""BERT: learned positions and segments, and a norm after each addition."""

from typing import ClassVar

from nove.models.heads import ANSWERS, MASKS, TEXTS, TOKENS
from nove.models.registry import register
from nove.models.text_encoder import Head, TextEncoder

_CLASSIFIER = Head(
    dict(dropout="head_dropout", classifier="classes"), dropout=("classifier_dropout", None)
)
_TRANSFORM = dict(dense="dense", transform_act_fn="activation", LayerNorm="norm")


@register("bert")
class Bert(TextEncoder):
    """BERT. `pooler(hidden[:, 0])` is the summary that its classifier of texts reads."""

    _NAME, _CHILD = "Bert", "bert"
    _HEADS: ClassVar = {
        TEXTS: _CLASSIFIER._replace(pooler=True),
        TOKENS: _CLASSIFIER,
        ANSWERS: Head(dict(qa_outputs="span")),
        MASKS: Head(dict(cls=dict(predictions=dict(transform=_TRANSFORM, decoder="vocabulary")))),
    }
