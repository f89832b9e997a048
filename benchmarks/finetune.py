"""Fine-tuning steps of published architectures, with random weights: nove's and transformers'.

Run them with `python -m benchmarks.steps finetune`.
"""

from typing import Any

import numpy as np

from benchmarks.workloads import Batch, Shape, Workload

_MINILM = {
    "model_type": "bert",
    "architectures": ["BertForSequenceClassification"],
    "vocab_size": 30522,
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
}
_SMOLLM2 = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000.0,
    "tie_word_embeddings": True,
    "use_cache": False,
}
# In both libraries, the defaults are the sizes of ViT-B/16 and of distilbert-base-uncased.
_VIT = {"model_type": "vit", "architectures": ["ViTForImageClassification"], "num_labels": 10}
_DISTILBERT = {
    "model_type": "distilbert",
    "architectures": ["DistilBertForSequenceClassification"],
    "num_labels": 77,
}


def _published(lib: Any, config: dict[str, Any], task: str) -> Any:
    if lib.__name__ == "nove":
        return lib.models.build(config)
    import transformers

    return getattr(transformers, task).from_config(transformers.AutoConfig.for_model(**config))


def _to_logits(lib: Any, model: Any, **inputs: Any) -> Any:
    class Logits(lib.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any) -> Any:
            result = self.model(x, **inputs)
            return getattr(result, "logits", result)

    return Logits()


def _text_classifier(config: dict[str, Any], shape: Shape) -> Workload:
    """With dropout, on texts that are a quarter to all of the padded length."""

    def build(lib: Any) -> Any:
        count, longest = shape
        lengths = np.linspace(longest // 4, longest, count).round()
        mask = lib.tensor((np.arange(longest) < lengths[:, None]).astype(np.int64))
        model = _published(lib, config, "AutoModelForSequenceClassification")
        return _to_logits(lib, model, attention_mask=mask)

    return Workload(build, shape, config.get("num_labels", 2), vocabulary=30522, dropout=True)


def vit(lib: Any) -> Any:
    """ViT-B/16 as a classifier, with every layer trained."""
    model = _published(lib, _VIT, "AutoModelForImageClassification")
    whole = _to_logits(lib, model)
    if lib.__name__ != "nove":  # the runner needs the published names, which transformers changes
        from transformers.core_model_loading import revert_weight_conversion

        named = revert_weight_conversion(model, model.state_dict())
        whole.state_dict = lambda: {f"model.{name}": x for name, x in named.items()}
    return whole


def _smollm2_with_lora(lib: Any) -> Any:
    """SmolLM2-135M, frozen, with adapters of rank 8 on its queries and values."""
    model = _published(lib, _SMOLLM2, "AutoModelForCausalLM")
    if lib.__name__ == "nove":
        lib.nn.lora.attach(model, ["*.q_proj", "*.v_proj"], rank=8, alpha=16)
        return model
    import peft

    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    return peft.inject_adapter_in_model(config, model)


def smollm2_with_its_loss(lib: Any) -> Any:
    """The adapted SmolLM2, which is given `labels` and computes its own loss."""

    class Loss(lib.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = _smollm2_with_lora(lib)

        def forward(self, ids: Any) -> Any:
            result = self.model(ids, labels=ids)
            return getattr(result, "loss", result)

    return Loss()


def _tokens(rng: np.random.Generator, shape: Shape) -> Batch:
    return (rng.integers(49152, size=shape),)


MINILM = _text_classifier(_MINILM, (16, 64))
LORA = Workload(lambda lib: _to_logits(lib, _smollm2_with_lora(lib)), (2, 128), 49152, tokens=True)
FINETUNE = {
    "vit-base": Workload(vit, (4, 3, 224, 224), 10),
    "distilbert": _text_classifier(_DISTILBERT, (16, 64)),
    "smollm2-lora": Workload(smollm2_with_its_loss, (2, 256), draw=_tokens),
}
