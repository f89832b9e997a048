"""RoBERTa and XLM-RoBERTa: BERT with positions that skip padding, and other heads."""

from nove.models.families.bert import Bert
from nove.models.heads import MASKS, TEXTS
from nove.models.registry import register
from nove.models.text_encoder import EmbeddingSpec, Head, TextEncoder

_CLASSIFIER = dict(
    first_dropout="head_dropout",
    dense="dense",
    activation="tanh",
    dropout="head_dropout",
    out_proj="classes",
)
_LM_HEAD = dict(dense="dense", activation="gelu", layer_norm="norm", decoder="vocabulary")


@register("roberta")
class Roberta(TextEncoder):
    """RoBERTa, and the models published in its form, such as DistilRoBERTa and CodeBERT."""

    _NAME, _CHILD = "Roberta", "roberta"
    _EMBEDDINGS = EmbeddingSpec(("vocab_size", 50265), ("pad_token_id", 1), skips_padding=True)
    _HEADS = Bert._HEADS | {
        TEXTS: Head(dict(classifier=_CLASSIFIER), dropout=("classifier_dropout", None)),
        MASKS: Head(dict(lm_head=_LM_HEAD)),
    }


@register("xlm-roberta")
class XLMRoberta(Roberta):
    """The multilingual RoBERTa."""

    _NAME = "XLMRoberta"
    _EMBEDDINGS = Roberta._EMBEDDINGS._replace(vocab_size=("vocab_size", 30522))
