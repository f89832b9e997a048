"""Beyond the six main workloads: fine-tuning and inference, and the six in other sizes."""

from typing import Any

from benchmarks.everyday_workloads import EVERYDAY
from benchmarks.finetune import FINETUNE, LORA, MINILM
from benchmarks.workloads import WORKLOADS, Workload, cnn, gpt, lstm, mlp, resnet18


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


FURTHER = {
    "separable": Workload(separable, (32, 3, 64, 64), 10),
    "minilm": MINILM,
    "lora": LORA,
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

SETS = {
    "main": WORKLOADS,
    "everyday": EVERYDAY,
    "further": FURTHER,
    "finetune": FINETUNE,
    "variants": VARIANTS,
}
ALL = WORKLOADS | EVERYDAY | FURTHER | FINETUNE | VARIANTS
