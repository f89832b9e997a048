"""Beyond the six main workloads: fine-tuning and inference, and the six in other sizes."""

from typing import Any

import numpy as np

from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.workloads import WORKLOADS, Workload, cnn, gpt, lstm, mlp, resnet18

MINILM = {
    "model_type": "bert",
    "architectures": ["BertForSequenceClassification"],
    "vocab_size": 30522,
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
}
SMOLLM2 = {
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
_TEXTS = 16, 64


def separable(lib: Any, width: int = 32) -> Any:
    """A small MobileNet: a stem, then six pairs of a depthwise and a pointwise convolution."""
    nn = lib.nn

    def unit(inputs: int, outputs: int, size: int, stride: int, groups: int) -> list[Any]:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = unit(3, width, 3, 2, 1)
    for stride, growth in (1, 2), (2, 2), (1, 1), (2, 2), (1, 1), (2, 2):
        layers += unit(width, width, 3, stride, width) + unit(width, width * growth, 1, 1, 1)
        width *= growth
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def _published(lib: Any, config: dict[str, Any], task: str) -> Any:
    """A published architecture with random weights: nove's own, or that of transformers."""
    if lib.__name__ == "nove":
        return lib.models.build(config)
    import transformers

    return getattr(transformers, task).from_config(transformers.AutoConfig.for_model(**config))


def _to_logits(lib: Any, model: Any, **inputs: Any) -> Any:
    class Logits(lib.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any) -> Any:
            result = self.model(ids, **inputs)
            return getattr(result, "logits", result)

    return Logits()


def minilm(lib: Any) -> Any:
    """MiniLM-L6 as a classifier of texts, which are a quarter to all of the padded length."""
    count, longest = _TEXTS
    lengths = np.linspace(longest // 4, longest, count).round()
    mask = lib.tensor((np.arange(longest) < lengths[:, None]).astype(np.int64))
    model = _published(lib, MINILM, "AutoModelForSequenceClassification")
    return _to_logits(lib, model, attention_mask=mask)


def smollm2_with_lora(lib: Any) -> Any:
    """SmolLM2-135M, frozen, with adapters of rank 8 on its queries and values."""
    model = _published(lib, SMOLLM2, "AutoModelForCausalLM")
    if lib.__name__ == "nove":
        lib.nn.lora.attach(model, ["*.q_proj", "*.v_proj"], rank=8, alpha=16)
    else:
        import peft

        config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
        model = peft.inject_adapter_in_model(config, model)
    return _to_logits(lib, model)


FURTHER = {
    "separable": Workload(separable, (32, 3, 64, 64), 10),
    "minilm": Workload(minilm, _TEXTS, 2, vocabulary=30522, dropout=True),
    "lora": Workload(smollm2_with_lora, (2, 128), 49152, tokens=True),
    "inference": Workload(
        lambda lib: resnet18(lib, classes=1000), (1, 3, 224, 224), 1000, inference=True
    ),
}

VARIANTS = {
    "tiny-odd": Workload(lambda lib: mlp(lib, 7, 19, 23, 3), (5, 7), 3),
    "mlp-odd": Workload(lambda lib: mlp(lib, 601, 333, 177, 13), (97, 601), 13),
    "mlp-wide": Workload(lambda lib: mlp(lib, 1024, 2048, 1024, 100), (512, 1024), 100),
    "mlp-batch-8": WORKLOADS["mlp"]._replace(shape=(8, 784)),
    "cnn-odd": Workload(lambda lib: cnn(lib, 37, 21), (23, 1, 37, 37), 10),
    "resnet18-small": Workload(lambda lib: resnet18(lib, 40), (32, 3, 50, 50), 10),
    "gpt-odd": Workload(lambda lib: gpt(lib, 150, 3, 1001, 77), (7, 77), 1001, tokens=True),
    "gpt-long": Workload(lambda lib: gpt(lib, 128, 2, 512, 1024), (1, 1024), 512, tokens=True),
    "lstm-odd": Workload(lambda lib: lstm(lib, 77, 50, 141), (11, 45), 77, tokens=True),
    "lstm-wide": Workload(lambda lib: lstm(lib, 128, 256, 768), (8, 32), 128, tokens=True),
}

SETS = {"main": WORKLOADS, "everyday": EVERYDAY, "further": FURTHER, "variants": VARIANTS}
ALL = WORKLOADS | EVERYDAY | FURTHER | VARIANTS
