"""One vector for each text, as the files of sentence-transformers describe it."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nove.autograd.tensor import Tensor
from nove.errors import ArgumentError
from nove.models.config import Options
from nove.models.hub import CONFIG, WEIGHTS, Repository, parse_json
from nove.nn import functional as F
from nove.ops.creation import arange
from nove.ops.join import cat
from nove.store.files.nested import load

_MODULES = "modules.json"
_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""Each mode of pooling, and the flag by which older files choose it."""
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "torch.nn.modules.activation.Tanh": Tensor.tanh,
    "torch.nn.modules.activation.GELU": F.gelu,
    "torch.nn.modules.activation.ReLU": F.relu,
    "torch.nn.modules.activation.Sigmoid": Tensor.sigmoid,
    "torch.nn.modules.linear.Identity": lambda x: x,
}


class Dense(NamedTuple):
    """A fixed linear layer and the name of its activation."""

    weight: Tensor
    bias: Tensor | None
    activation: str


class Pooling(NamedTuple):
    """The modes whose results are joined, and the later steps, in which None is a normalisation."""

    modes: tuple[str, ...]
    steps: tuple[Dense | None, ...] = ()

    def __call__(self, hidden: Tensor, attention_mask: Tensor | None) -> Tensor:
        """`(batch, features)` from `(batch, length, width)` hidden states."""
        wide = hidden if hidden.element_size() >= 4 else hidden.float()
        real = wide.new_ones(1, wide.shape[1]) if attention_mask is None else attention_mask != 0
        x = cat([_pooled(mode, wide, real.to(wide.dtype)[..., None]) for mode in self.modes], 1)
        for step in self.steps:
            if step is None:
                x = F.normalize(x, dim=1)
            else:
                bias = None if step.bias is None else step.bias.to(x)
                x = _ACTIVATIONS[step.activation](F.linear(x, step.weight.to(x), bias))
        return x.to(hidden.dtype)


def _pooled(mode: str, hidden: Tensor, real: Tensor) -> Tensor:
    """`real` is `(batch, length, 1)`: 1 at a token, and 0 at padding on either side."""
    if mode == "max":
        return hidden.masked_fill(real == 0, -math.inf).amax(1)
    weights, counts = real, real.cumsum(1)
    if mode == "cls":
        weights = real * (counts == 1)
    elif mode == "lasttoken":
        weights = real * (counts == counts[:, -1:])
    elif mode == "weightedmean":
        places = arange(real.shape[1], device=real.device)[:, None] + 1
        weights = real * (places - (counts == 0).sum(1, keepdim=True))
    total = weights.sum(1).clamp(min=1e-9)
    return (hidden * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def chosen_pooling(mode: object) -> Pooling:
    """One mode, with no later step."""
    if not isinstance(mode, str) or mode not in _MODES:
        raise ArgumentError(f"pooling must be one of {', '.join(_MODES)}, not {mode!r}.")
    return Pooling((mode,))


def read_pooling(repository: Repository | None) -> Pooling:
    """What a model's modules.json puts after its encoder."""
    listed = None if repository is None else repository.read(_MODULES)
    if repository is None or listed is None:
        raise ArgumentError(
            f"The model came with no {_MODULES} of sentence-transformers, which would say how to "
            'pool its tokens. Choose a way, such as pooling="mean" or pooling="cls".'
        )
    file = repository.folder / _MODULES
    entries = parse_json(b'{"modules": %b}' % listed.removeprefix(b"\xef\xbb\xbf"), file)["modules"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ArgumentError(f"{file} must be a list of modules.")
    kinds = [_kind_of(Options(entry, f"A module in {file}")) for entry in entries]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise ArgumentError(
            f"{file} lists {', '.join(kinds)}. nove supports a Transformer and a Pooling, and then "
            "any Dense and Normalize."
        )
    modules = [_Module(repository, str(entry.get("path"))) for entry in entries]
    steps = (
        module.dense() if kind == "Dense" else None
        for kind, module in zip(kinds[2:], modules[2:], strict=True)
    )
    return Pooling(modules[1].modes(), tuple(steps))


def _kind_of(entry: Options) -> str:
    name, path = str(entry.values.get("type")), Path(str(entry.values.get("path")))
    if path.is_absolute() or ".." in path.parts:
        raise entry.refusal("path", "it must be a folder within the model's")
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


class _Module(NamedTuple):
    """The folder of one entry of modules.json."""

    repository: Repository
    path: str

    def _read(self, *names: str) -> bytes:
        for name in names:
            if (data := self.repository.read(f"{self.path}/{name}")) is not None:
                return data
        raise FileNotFoundError(
            f"{self.repository.folder} has no {self.path}/{names[0]}, which its {_MODULES} needs."
        )

    def _options(self) -> Options:
        file = self.repository.folder / self.path / CONFIG
        return Options(parse_json(self._read(CONFIG), file), str(file))

    def modes(self) -> tuple[str, ...]:
        options = self._options()
        if not options.flag("include_prompt", True):
            raise options.refusal("include_prompt", "nove pools over all tokens, a prompt's too")
        named = options.values.get("pooling_mode")
        if named is None:
            named = [mode for mode, flag in _MODES.items() if options.flag(flag, False)]
        return tuple(
            options.updated({"pooling_mode": mode}).choice("pooling_mode", None, _MODES)
            for mode in (named if isinstance(named, list) else [named]) or ["mean"]
        )

    def dense(self) -> Dense:
        options = self._options()
        options.refuse("use_residual")
        for name in "module_input_name", "module_output_name":
            options.choice(name, "sentence_embedding", ["sentence_embedding"])
        activation = options.choice("activation_function", next(iter(_ACTIVATIONS)), _ACTIVATIONS)
        tensors = load(io.BytesIO(self._read(WEIGHTS, "pytorch_model.bin")))
        names = ["linear.weight", *(["linear.bias"] if options.flag("bias", True) else [])]
        if set(tensors) != set(names):
            raise ArgumentError(f"The weights in {self.path} must be {' and '.join(names)}.")
        return Dense(tensors["linear.weight"], tensors.get("linear.bias"), activation)
