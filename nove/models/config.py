"""Reading a config's options, each checked and named in its error, and making layers from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeAlias, TypedDict, TypeVar

from nove import nn
from nove.backend import dtypes
from nove.backend.devices import DeviceLike, get_default_device
from nove.errors import ArgumentError
from nove.nn import init
from nove.ops.creation import full

T = TypeVar("T")

Config: TypeAlias = dict[str, Any]
Option: TypeAlias = tuple[str, T]
"""An option's name in config.json, and its default."""
FIXED = ""
"""In place of the name of an option that a family's configs do not have."""

_MOST_LAYERS = 1000
_LARGEST_SIZE = 2**31 - 1
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_fast": partial(nn.GELU, "tanh"),
    "gelu_new": partial(nn.GELU, "tanh"),
    "gelu_python": nn.GELU,
    "gelu_pytorch_tanh": partial(nn.GELU, "tanh"),
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}


class Placement(TypedDict):
    """The keywords that every layer with parameters takes."""

    device: DeviceLike
    dtype: dtypes.dtype | None


class Options:
    """A config, or one section of it. An option that is absent or null has its default."""

    def __init__(self, values: Mapping[str, Any], label: str) -> None:
        self.values, self._label = values, label

    def refusal(self, name: str, why: str) -> ArgumentError:
        """The error for this option's value."""
        return ArgumentError(f"{self._label} has {name}={self.values.get(name)!r:.200}: {why}.")

    def _get(self, name: str, default: object) -> Any:
        value = self.values.get(name)
        if value is None and default is None:
            raise ArgumentError(f"{self._label} lacks {name}.")
        return default if value is None else value

    def size(
        self, name: str, default: int | None = None, least: int = 1, most: int = _LARGEST_SIZE
    ) -> int:
        """A whole number."""
        value = self._get(name, default)
        if type(value) is not int or not least <= value <= most:
            raise self.refusal(name, f"it must be a whole number from {least} to {most}")
        return value

    def depth(self, name: str, default: int) -> int:
        """A number of layers."""
        return self.size(name, default, most=_MOST_LAYERS)

    def divisor(self, name: str, default: int, of: int) -> int:
        """A number of equal parts of `of`."""
        value = self.size(name, default)
        if of % value:
            raise self.refusal(name, f"{value} does not divide {of}")
        return value

    def index(self, name: str, rows: int, default: int | None = None) -> int | None:
        """A row of a table, or None."""
        if self.values.get(name, default) is None:
            return None
        return self.size(name, default, least=-rows, most=rows - 1)

    def sizes(
        self, name: str, default: tuple[int, ...], count: int | None = None, most: int = 2**16
    ) -> tuple[int, ...]:
        """`count` positive whole numbers, such as one for each stage of a network."""
        value, counts = self._get(name, default), [count] if count else range(1, _MOST_LAYERS)
        fits = isinstance(value, list | tuple) and len(value) in counts
        if not fits or not all(type(size) is int and 1 <= size <= most for size in value):
            raise self.refusal(name, f"it must be {count or 'some'} whole numbers from 1 to {most}")
        return tuple(value)

    def pair(self, name: str, default: int) -> tuple[int, int]:
        """A height and a width, or one number for both."""
        if isinstance(self.values.get(name), list | tuple):
            height, width = self.sizes(name, (), 2)
            return height, width
        return self.size(name, default, most=2**16), self.size(name, default)

    def number(self, name: str, default: float) -> float:
        """A finite number."""
        value = self._get(name, default)
        if type(value) not in (int, float) or not -math.inf < value < math.inf:
            raise self.refusal(name, "it must be a number")
        return value

    def positive(self, name: str, default: float | None = None) -> float:
        """A finite number above 0."""
        value = self._get(name, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self.refusal(name, "it must be a positive number")
        return value

    def fraction(self, name: str, default: float) -> float:
        """A number from 0 to 1."""
        value = self._get(name, default)
        if type(value) not in (int, float) or not 0 <= value <= 1:
            raise self.refusal(name, "it must be a number from 0 to 1")
        return value

    def flag(self, name: str, default: bool) -> bool:
        """True or false."""
        value = self._get(name, default)
        if not isinstance(value, bool):
            raise self.refusal(name, "it must be true or false")
        return value

    def choice(self, name: str, default: str | None, choices: Collection[str]) -> str:
        """One of `choices`."""
        value = self._get(name, default)
        if not isinstance(value, str) or value not in choices:
            raise self.refusal(name, f"nove supports only {', '.join(choices)}")
        return value

    def dropout(self, name: str, default: float) -> nn.Dropout:
        """A dropout whose rate is the option `name`."""
        return nn.Dropout(self.fraction(name, default))

    def activation(self, name: str, default: str) -> nn.Module:
        """The activation that the option `name` spells."""
        return _ACTIVATIONS[self.choice(name, default, _ACTIVATIONS)]()

    def section(self, name: str) -> Options:
        """The options nested under `name`."""
        value = self._get(name, {})
        if not isinstance(value, Mapping):
            raise self.refusal(name, "it must be a mapping")
        return Options(value, f"{name} in {self._label}")

    def updated(self, changes: Mapping[str, Any]) -> Options:
        """The same options, with these values."""
        return Options({**self.values, **changes}, self._label)

    def refuse(self, *names: str) -> None:
        """Raise if any of these options is switched on."""
        for name in names:
            if self.values.get(name):
                raise self.refusal(name, "nove does not support it")

    def refuse_aliases(self, aliases: Mapping[str, str]) -> None:
        """Raise if an option's other name in transformers gives it another value."""
        for alias, name in aliases.items():
            if self.values.get(alias) not in (None, self.values.get(name)):
                raise self.refusal(alias, f"this family calls it {name}")

    def refuse_others(self, *known: str) -> None:
        """Raise for any option but these, in a section where all change the result."""
        for name, value in self.values.items():
            if name not in known and value is not None:
                raise self.refusal(name, "nove does not support it")

    def architecture(self, supported: Collection[str], advice: str = "") -> str | None:
        """The transformers class that the checkpoint was saved from, if it says."""
        match self.values.get("architectures"):
            case None | []:
                return None
            case [str(name), *_] if name in supported:
                return name
        raise self.refusal("architectures", f"nove supports only {', '.join(supported)}{advice}")


class ModelConfig(Options):
    """A whole config, and where the model's tensors go. It makes layers as transformers does."""

    def __init__(self, config: Config, label: str, placement: Placement) -> None:
        super().__init__(config, label)
        self.as_dict, where = config, placement["device"] or get_default_device()
        self.placement: Placement = {
            **placement,
            "device": where,
        }

    def on_meta(self) -> ModelConfig:
        """The same config, for layers that take no memory and make no draws."""
        return ModelConfig(self.as_dict, self._label, {**self.placement, "device": "meta"})

    def linear(self, inputs: int, outputs: int, bias: bool = True, gain: float = 1) -> nn.Linear:
        """A linear layer with normal weights and a zero bias."""
        layer = nn.utils.skip_init(nn.Linear, inputs, outputs, bias, **self.placement)
        init.normal_(layer.weight, std=gain * self.fraction("initializer_range", 0.02))
        if layer.bias is not None:
            init.zeros_(layer.bias)
        return layer

    def embedding(self, rows: int, width: int, padding: int | None = None) -> nn.Embedding:
        """A table of normal vectors."""
        layer = nn.utils.skip_init(nn.Embedding, rows, width, padding, **self.placement)
        init.normal_(layer.weight, std=self.fraction("initializer_range", 0.02))
        if padding is not None:
            init.zeros_(layer.weight.detach()[padding])
        return layer

    def convolution(self, inputs: int, outputs: int, size: Any, **options: Any) -> nn.Conv2d:
        """A convolution with normal weights and a zero bias."""
        layer = nn.utils.skip_init(nn.Conv2d, inputs, outputs, size, **options, **self.placement)
        init.normal_(layer.weight, std=self.fraction("initializer_range", 0.02))
        if layer.bias is not None:
            init.zeros_(layer.bias)
        return layer

    def constant(self, value: float, *shape: int) -> nn.Parameter:
        """A parameter with one value throughout."""
        return nn.Parameter(full(shape, float(value), **self.placement))

    def normal(self, *shape: int) -> nn.Parameter:
        """A parameter with normal values."""
        param = self.constant(0, *shape)
        init.normal_(param, std=self.fraction("initializer_range", 0.02))
        return param
