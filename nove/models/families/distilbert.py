"""DistilBERT: BERT with no segments and no pooler, under other names."""

from typing import ClassVar

from nove.autograd.modes import no_grad
from nove.models.config import FIXED, ModelConfig
from nove.models.encoder import Encoder, EncoderSpec
from nove.models.heads import ANSWERS, MASKS, TEXTS, TOKENS
from nove.models.registry import register
from nove.models.text_encoder import EmbeddingSpec, Head, TextEncoder
from nove.ops.creation import arange

_ALIASES = {"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"}
_CLASSIFIER = dict(dropout="head_dropout", classifier="classes")


@register("distilbert")
class DistilBert(TextEncoder):
    """DistilBERT. Its blocks are `transformer.layer`."""

    _NAME, _CHILD, _PARTS = "DistilBert", "distilbert", r"(embeddings|transformer)\..*"
    _SPEC = EncoderSpec(
        dict(
            attention=dict(q_lin="query", k_lin="key", v_lin="value", out_lin="output"),
            sa_layer_norm="post_norm",
        ),
        dict(
            ffn=dict(lin1="up", activation="activation", lin2="down", dropout="dropout"),
            output_layer_norm="post_norm",
        ),
        width=("dim", 768),
        depth=("n_layers", 6),
        heads=("n_heads", 12),
        mlp_width=("hidden_dim", 3072),
        activation=("activation", "gelu"),
        norm_eps=(FIXED, 1e-12),
        dropout=("dropout", 0.1),
        attention_dropout=("attention_dropout", 0.1),
    )
    _EMBEDDINGS = EmbeddingSpec(segments=None)
    _BLOCKS = "transformer", Encoder
    _HAS_POOLER = False
    _HEADS: ClassVar = {
        TEXTS: Head(
            _CLASSIFIER,
            features=dict(pre_classifier="dense", activation="relu"),
            dropout=("seq_classif_dropout", 0.2),
        ),
        TOKENS: Head(_CLASSIFIER),
        ANSWERS: Head(dict(dropout="head_dropout", qa_outputs="span"), dropout=("qa_dropout", 0.1)),
        MASKS: Head(
            dict(
                vocab_transform="dense",
                activation="activation",
                vocab_layer_norm="norm",
                vocab_projector="vocabulary",
            )
        ),
    }

    def __init__(self, config: ModelConfig, pooler: bool = True) -> None:
        config.refuse_aliases(_ALIASES)
        super().__init__(config, pooler)
        if config.flag("sinusoidal_pos_embds", False):  # only where the table starts from
            table = self.embeddings.position_embeddings.weight
            places, columns = (arange(size, device=table.device) for size in table.shape)
            angles = places[:, None].double() / 1e4 ** (columns // 2 * 2 / len(columns)).double()
            with no_grad():
                table.copy_(angles.sin().where(columns % 2 == 0, angles.cos()))
