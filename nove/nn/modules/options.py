"""Checking and showing a layer's options. A one-element tensor or array may stand for a number."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from nove.autograd.tensor import Tensor
from nove.backend.arguments import flag, is_real, real_number, scalar, whole_number


def size(name: str, value: Any, least: float = 0) -> int:
    """A whole number, such as a count of features, heads or layers."""
    return whole_number(name, scalar(value), least)


def number(name: str, value: Any, least: float = -inf, most: float = inf) -> Any:
    """A real number. A tensor stays one, since it may be trained, and False is 0."""
    plain = scalar(value)
    if isinstance(plain, str):  # YAML reads 1e-5 as a string
        with suppress(ValueError):
            plain = float(plain)
    real_number(name, 0 if plain is False else plain, least, most)
    return value if isinstance(value, Tensor) else plain


def switch(name: str, value: Any) -> bool:
    """True or False."""
    return flag(name, scalar(value))


def in_place_switch(value: Any) -> bool:
    """`inplace`. Any number passes, since `nn.ReLU(0.2)` is a common and harmless slip."""
    return bool(value) if is_real(value) else switch("inplace", value)


def non_default(layer: object, **defaults: object) -> list[str]:
    """`name=value` for each of these attributes that does not have its default, for a `repr`."""
    values = {name: getattr(layer, name) for name in defaults}
    return [f"{name}={value}" for name, value in values.items() if value != defaults[name]]


def shown(layer: object, *names: str) -> str:
    """`name=value` for each of these attributes, for a `repr`."""
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)


def repeated(count: int, value: Any) -> tuple[Any, ...]:
    """A sequence as a tuple, or a single value `count` times."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def repeater(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """`repeated` for one count. PyTorch calls it `_ntuple`."""
    return partial(repeated, n)


single, pair, triple, quadruple = map(repeater, (1, 2, 3, 4))
