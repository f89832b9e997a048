"""A small config of each family, and inputs for it."""

import nove
from nove import models

TOKENS = 50
_TEXT = {"vocab_size": TOKENS, "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2}
_SIZES = _TEXT | {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
}
_STAGES = {"layers": [2, 1, 1, 1], "channels": [8, 8, 16, 16]}

BERT = _SIZES | {"model_type": "bert"}
GPT2 = _TEXT | {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 16}
LLAMA = _SIZES | {"model_type": "llama", "num_key_value_heads": 2, "tie_word_embeddings": True}
PHI = _SIZES | {"model_type": "phi"}
RESNET = {"architecture": "resnet18", "num_classes": 7, "model_args": _STAGES}
CLASSIFIER = BERT | {"architectures": ["BertForSequenceClassification"], "num_labels": 3}
TAGGER = BERT | {"architectures": ["BertForTokenClassification"], "num_labels": 3}

_WINDOWED = _SIZES | {"num_key_value_heads": 2, "sliding_window": 4}
MISTRAL = _WINDOWED | {"model_type": "mistral"}
QWEN2 = _WINDOWED | {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}
QWEN3 = _WINDOWED | {"model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True}
GEMMA3 = _WINDOWED | {
    "model_type": "gemma3_text",
    "head_dim": 16,
    "query_pre_attn_scalar": 24,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 20.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
PHI3 = _WINDOWED | {
    "model_type": "phi3",
    "pad_token_id": 0,
    "original_max_position_embeddings": 12,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.1, 1.3, 2.0],
        "long_factor": [2.0, 3.0, 5.0, 9.0],
    },
}
T5 = {
    "model_type": "t5",
    "vocab_size": TOKENS,
    "d_model": 32,
    "d_kv": 6,
    "d_ff": 40,
    "num_layers": 2,
    "num_heads": 4,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 7,
    "eos_token_id": 2,
}
FLAN_T5 = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}

NEWER_DECODERS = {
    "mistral": MISTRAL,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "gemma3": GEMMA3,
    "phi3": PHI3,
}
# Many suites run all of the following, and tests/golden has pickles of TEXT's models.
DECODERS = {"gpt2": GPT2, "llama": LLAMA, "phi": PHI}
TEXT = DECODERS | {"bert": BERT, "classifier": CLASSIFIER, "tagger": TAGGER}
RESNETS = {"basic": RESNET, "bottleneck": RESNET | {"architecture": "resnet50"}}
ALL = TEXT | RESNETS


def scrambled(config, **options):
    """A model in eval mode in which no bias is 0 and no scale is 1, so that a mix-up shows."""
    model = models.build(config, **options).eval()
    with nove.no_grad():
        for tensor in model.store.state_dict().values():
            if tensor.ndim == 1:
                tensor += 0.3 * nove.rand_like(tensor)
    return model


def example(config, device=None):
    if "architecture" in config:
        return nove.randn(3, 3, 40, 36).to(device)
    return nove.randint(TOKENS, (3, 9)).to(device)


def padding(length=9):
    """A mask whose rows are whole, padded on the right and padded on the left."""
    mask = nove.ones(3, length, dtype=nove.int64)
    mask[1, -3:] = 0
    mask[2, :4] = 0
    return mask


def error(ours, reference):
    """The largest difference, relative to the reference's largest value."""
    ours, reference = (x.detach().cpu().double().numpy() for x in (ours, reference))
    assert ours.shape == reference.shape
    return abs(ours - reference).max() / abs(reference).max()
