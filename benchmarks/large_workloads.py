"""The models that only a GPU can time, built with `lib` as those in workloads.py are."""

from typing import Any

from benchmarks.workloads import Workload, cnn, gpt, lstm, mlp, resnet18


def gpt2(lib: Any, width: int, heads: int, vocabulary: int, span: int, depth: int) -> Any:
    """GPT-2 as published: dropout of 0.1, approximate GELU, and its table of tokens as its head."""
    nn, F, dropout = lib.nn, lib.nn.functional, 0.1

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
            self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            layers = nn.LayerNorm(width), up, nn.GELU("tanh"), down, nn.Dropout(dropout)
            self.mlp = nn.Sequential(*layers)

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.norm(x)).split(width, dim=2)
            q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
            rate = dropout if self.training else 0.0
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class GPT2(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(span, width)
            for table in self.tokens, self.positions:
                nn.init.normal_(table.weight, std=0.02)
            blocks = [Block() for _ in range(depth)]
            self.body = nn.Sequential(nn.Dropout(dropout), *blocks, nn.LayerNorm(width))

        def forward(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(lib.arange(ids.shape[1], device=ids.device))
            return F.linear(self.body(x), self.tokens.weight)

    return GPT2()


def resnet50(lib: Any, width: int = 64, classes: int = 1000) -> Any:
    """ResNet-50, with the stride on each block's 3x3 convolution."""
    nn = lib.nn

    def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs: int, narrow: int, stride: int) -> None:
            super().__init__()
            self.branch = nn.Sequential(
                *(conv_norm(inputs, narrow, 1), nn.ReLU()),
                *(conv_norm(narrow, narrow, 3, stride), nn.ReLU()),
                conv_norm(narrow, 4 * narrow, 1),
            )
            same = inputs == 4 * narrow
            self.shortcut = nn.Identity() if same else conv_norm(inputs, 4 * narrow, 1, stride)

        def forward(self, x: Any) -> Any:
            return (self.branch(x) + self.shortcut(x)).relu()

    layers, inputs = [conv_norm(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
    for stage, count in enumerate((3, 4, 6, 3)):
        for index in range(count):
            layers.append(Block(inputs, width << stage, 2 if stage and not index else 1))
            inputs = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


LARGE = {
    "gpt2-small": Workload(lambda lib: gpt2(lib, 768, 12, 50257, 1024, 12), (8, 1024), 50257, True),
    "resnet50": Workload(resnet50, (128, 3, 224, 224), 1000),
}

MINIATURES = {
    "tiny": Workload(lambda lib: mlp(lib, 16, 32, 32, 4), (16, 16), 4),
    "mlp": Workload(lambda lib: mlp(lib, 30, 20, 12, 10), (6, 30), 10),
    "cnn": Workload(lambda lib: cnn(lib, 8, 3), (4, 1, 8, 8), 10),
    "resnet18": Workload(lambda lib: resnet18(lib, 2), (4, 3, 40, 40), 10),
    "gpt": Workload(lambda lib: gpt(lib, 16, 2, 50, 6, 2), (2, 6), 50, True),
    "lstm": Workload(lambda lib: lstm(lib, 20, 6, 8), (3, 5), 20, True),
    "gpt2-small": Workload(lambda lib: gpt2(lib, 16, 2, 50, 6, 2), (2, 6), 50, True),
    "resnet50": Workload(lambda lib: resnet50(lib, 2, 10), (4, 3, 40, 40), 10),
}
"""Every workload at a size that tests its code and times nothing."""

LLAMA = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
"""SmolLM2-135M's shape, for decoding."""
TINY_LLAMA = LLAMA | {"vocab_size": 300, "hidden_size": 72, "intermediate_size": 32}
TINY_LLAMA["num_hidden_layers"] = 2
