"""The benchmark's models. Each is written once and built with `lib`, which is nove or torch."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Batch = tuple[np.ndarray, ...]


def mlp(lib: Any, *widths: int) -> Any:
    """Linear layers of the given widths, with ReLU between them."""
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [lib.nn.Linear(inputs, outputs), lib.nn.ReLU()]
    return lib.nn.Sequential(*layers[:-1])


def cnn(lib: Any, side: int = 28, width: int = 32) -> Any:
    """Two 3x3 convolutions, each with pooling, and two linear layers."""
    nn = lib.nn
    return nn.Sequential(
        *(nn.Conv2d(1, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(width, 2 * width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(2 * width * (side // 4) ** 2, 128), nn.ReLU()),
        nn.Linear(128, 10),
    )


def resnet18(lib: Any, width: int = 64, classes: int = 10) -> Any:
    """ResNet-18."""
    nn = lib.nn

    def conv_norm(inputs: int, outputs: int, size: int, stride: int) -> Any:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.first = conv_norm(inputs, outputs, 3, stride)
            self.second = conv_norm(outputs, outputs, 3, 1)
            self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()

    layers = [conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stride in 1, 2, 2, 2:
        layers += [Block(width, width * stride, stride), Block(width * stride, width * stride, 1)]
        width *= stride
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def gpt(
    lib: Any,
    width: int = 256,
    heads: int = 4,
    vocabulary: int = 4096,
    span: int = 128,
    depth: int = 4,
) -> Any:
    """Pre-norm Transformer blocks with causal attention."""
    nn = lib.nn

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm = nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.norm(x)).split(width, dim=2)
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(span, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(depth)), nn.LayerNorm(width))
            self.head = nn.Linear(width, vocabulary)

        def forward(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(lib.arange(ids.shape[1], device=ids.device))
            return self.head(self.blocks(x))

    return GPT()


def lstm(lib: Any, vocabulary: int = 128, width: int = 128, hidden: int = 256) -> Any:
    """A language model of one LSTM layer."""
    nn = lib.nn

    class LanguageModel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(vocabulary, width)
            self.lstm = nn.LSTM(width, hidden, batch_first=True)
            self.head = nn.Linear(hidden, vocabulary)

        def forward(self, ids: Any) -> Any:
            return self.head(self.lstm(self.tokens(ids))[0])

    return LanguageModel()


class Workload(NamedTuple):
    """A model and the shape of its batches: floats with a label each, or tokens with one each.

    With a `vocabulary`, inputs are rows of tokens from it, with a label for each row.
    With `draw`, which makes a batch from the shape of its first array, the model takes the whole
    batch and returns its own loss.
    """

    build: Callable[[Any], Any]
    shape: Shape
    classes: int = 0
    tokens: bool = False
    vocabulary: int = 0
    dropout: bool = False
    inference: bool = False
    second_order: bool = False
    draw: Callable[[np.random.Generator, Shape], Batch] | None = None

    def batches(self, lib: Any, count: int, dtype: Any = None) -> list[tuple[Any, ...]]:
        """Random inputs and labels, the same for each library."""
        rng, batches = np.random.default_rng(0), []
        if self.draw:
            drawn = [map(lib.tensor, self.draw(rng, self.shape)) for _ in range(count)]
            return [
                tuple(x.to(dtype) if dtype and x.is_floating_point() else x for x in batch)
                for batch in drawn
            ]
        for _ in range(count):
            labels = rng.integers(self.classes, size=self.shape if self.tokens else self.shape[0])
            if self.tokens or self.vocabulary:
                inputs = lib.tensor(rng.integers(self.vocabulary or self.classes, size=self.shape))
            else:
                inputs = lib.tensor(rng.standard_normal(self.shape, np.float32), dtype=dtype)
            batches.append((inputs, lib.tensor(labels)))
        return batches


WORKLOADS = {
    "tiny": Workload(lambda lib: mlp(lib, 16, 32, 32, 4), (16, 16), 4),
    "mlp": Workload(lambda lib: mlp(lib, 784, 512, 256, 10), (128, 784), 10),
    "cnn": Workload(cnn, (64, 1, 28, 28), 10),
    "resnet18": Workload(resnet18, (8, 3, 224, 224), 10),
    "gpt": Workload(gpt, (16, 128), 4096, tokens=True),
    "lstm": Workload(lstm, (32, 64), 128, tokens=True),
}


def train_step(lib: Any, model: Any, optimizer: Any, inputs: Any, labels: Any) -> Any:
    """zero_grad, forward, cross-entropy, backward and the update. Returns the loss."""
    optimizer.zero_grad()
    loss = lib.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
    loss.backward()
    optimizer.step()
    return loss.detach()
