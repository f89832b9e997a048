"""A small config of each family of encoders, with each of its heads, and inputs for it."""

import nove
from tests.models.configs import BERT, TOKENS, padding

_LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
_TEXT_HEADS = {
    "": ("Model", {}),
    "-texts": ("ForSequenceClassification", _LABELS),
    "-tokens": ("ForTokenClassification", _LABELS),
    "-answers": ("ForQuestionAnswering", {}),
    "-masks": ("ForMaskedLM", {"nove_head": "fill-mask"}),
}
_IMAGE_HEADS = {"": ("Model", {}), "-images": ("ForImageClassification", _LABELS)}
_BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_WIDE = {"initializer_range": 0.2}
_STAGES = _WIDE | {"hidden_sizes": [8, 16, 16, 24], "depths": [2, 1, 1, 1]}

ROBERTA = BERT | {"model_type": "roberta", "max_position_embeddings": 18, "type_vocab_size": 1}
XLM_ROBERTA = ROBERTA | {"model_type": "xlm-roberta"}
MPNET = BERT | {"model_type": "mpnet", "max_position_embeddings": 18}
DISTILBERT = _WIDE | {"model_type": "distilbert", "vocab_size": TOKENS, "dim": 32, "hidden_dim": 40}
DISTILBERT |= {"n_layers": 2, "n_heads": 4, "max_position_embeddings": 16}
VIT = _WIDE | _BLOCKS | {"model_type": "vit", "intermediate_size": 40}
VIT |= {"image_size": 32, "patch_size": 8}
DINOV2 = _WIDE | _BLOCKS | {"model_type": "dinov2", "image_size": 40, "patch_size": 8}
CONVNEXT = _STAGES | {"model_type": "convnext", "layer_scale_init_value": 0.5}
RESNET = _STAGES | {"model_type": "resnet", "embedding_size": 8}

_TIMM = _WIDE | {"num_classes": 3}
TIMM_VIT = _TIMM | {
    "architecture": "vit_tiny_patch16_224",
    "model_args": {"embed_dim": 24, "depth": 2, "img_size": 32, "patch_size": 8},
}
TIMM_CONVNEXT = _TIMM | {
    "architecture": "convnext_tiny",
    "model_args": {"dims": [8, 16, 16, 24], "depths": [2, 1, 1, 1], "ls_init_value": 0.5},
}


def _with_heads(heads, **families):
    return {
        config["model_type"] + head: config | {"architectures": [name + suffix]} | options
        for name, config in families.items()
        for head, (suffix, options) in heads.items()
    }


TEXT = _with_heads(
    _TEXT_HEADS,
    Bert=BERT,
    DistilBert=DISTILBERT,
    Roberta=ROBERTA,
    XLMRoberta=XLM_ROBERTA,
    MPNet=MPNET,
)
IMAGES = _with_heads(_IMAGE_HEADS, ViT=VIT, Dinov2=DINOV2, ConvNext=CONVNEXT, ResNet=RESNET)
TIMM = {"timm-vit": TIMM_VIT, "timm-convnext": TIMM_CONVNEXT}
ALL = TEXT | IMAGES | TIMM
CLASSIFIERS = {name: c for name, c in ALL.items() if name.endswith(("-texts", "-images"))} | TIMM
del CLASSIFIERS["xlm-roberta-texts"]  # RoBERTa's under another name


def inputs(config, device=None):
    """The keywords of a call. Rows of text are whole, padded on the right and on the left."""
    if "vocab_size" not in config:
        return {"pixel_values": nove.randn(3, 3, 32, 32).to(device)}
    mask = padding()
    pad = 1 if config["model_type"] in ("roberta", "xlm-roberta", "mpnet") else 0
    ids = nove.randint(2, TOKENS, mask.shape).masked_fill(mask == 0, pad)
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}
