"""The settings of one generation, and their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, SupportsIndex, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from nove.backend.arguments import is_real, is_whole
from nove.errors import ArgumentError

Logits: TypeAlias = NDArray[np.float32]
SamplerFunction: TypeAlias = Callable[[Logits, np.random.Generator], SupportsIndex]

_MOST_STOPS, _LONGEST_STOP = 256, 4096
_LARGEST = 1e30  # far beyond any logit, and still a float32


class Settings(TypedDict, total=False):
    """The keywords of `generate`, `chat` and `stream`, which docs/text.md describes."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float | None
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    penalize_earlier: bool
    logit_bias: Mapping[int, float] | None
    sampler: SamplerFunction | None
    seed: int | None
    stop: str | Sequence[str] | None
    grammar: str | None
    json_schema: Mapping[str, Any] | str | None
    keep_last: int | None
    tools: Sequence[Mapping[str, Any]] | None
    template_options: Mapping[str, Any] | None


DEFAULTS = Settings(
    max_tokens=64,
    temperature=0.7,
    top_k=None,
    top_p=None,
    repetition_penalty=1.0,
    presence_penalty=0.0,
    frequency_penalty=0.0,
    penalize_earlier=False,
    logit_bias=None,
    sampler=None,
    seed=None,
    stop=None,
    grammar=None,
    json_schema=None,
    keep_last=None,
    tools=None,
    template_options=None,
)


def _is_number(value: Any, least: float = -_LARGEST, most: float = _LARGEST) -> bool:
    return is_real(value, least, most)


def _is_bias(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        is_whole(token, 0) and _is_number(bias, -math.inf) for token, bias in value.items()
    )


def _is_stops(value: object) -> bool:
    stops = [value] if isinstance(value, str) else value
    if not isinstance(stops, Sequence) or len(stops) > _MOST_STOPS:
        return False
    return all(isinstance(stop, str) and 0 < len(stop) <= _LONGEST_STOP for stop in stops)


def _is_tools(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(tool, Mapping) for tool in value)


def _is_keywords(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and name != "messages" for name in value
    )


_COUNT = (lambda x: is_whole(x, 1)), "a whole number from 1 up"
_FINITE = _is_number, "a finite number"
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "max_tokens": _COUNT,
    "temperature": (lambda x: _is_number(x, 0), "a finite number from 0 up"),
    "top_k": _COUNT,
    "top_p": (lambda x: _is_number(x, 0, 1) and x > 0, "above 0 and at most 1"),
    "repetition_penalty": (lambda x: _is_number(x, 1e-6, 1e6), "from 1e-6 to 1e6, with 1 for none"),
    "presence_penalty": _FINITE,
    "frequency_penalty": _FINITE,
    "penalize_earlier": (lambda x: isinstance(x, bool), "True or False"),
    "logit_bias": (_is_bias, "a mapping from token ids to finite numbers or -inf"),
    "sampler": (callable, "a function of the logits and a random generator"),
    "seed": (lambda x: is_whole(x, 0), "a whole number from 0 up"),
    "stop": (_is_stops, f"up to {_MOST_STOPS} strings of 1 to {_LONGEST_STOP} characters"),
    "grammar": (lambda x: isinstance(x, str), "a string"),
    "json_schema": (lambda x: isinstance(x, Mapping | str), "a mapping or JSON text"),
    "keep_last": _COUNT,
    "tools": (_is_tools, "a list of JSON schemas, as dicts"),
    "template_options": (_is_keywords, "a dict of the template's keywords, other than messages"),
}
_DRAWING = "temperature", "top_k", "top_p"
_CONSTRAINTS = "grammar", "json_schema"


def updated(base: Settings, changes: Settings) -> Settings:
    """`base` with checked changes. One way to draw, or one constraint, displaces the other."""
    for name, value in changes.items():
        _check(name, value)
    given = {name for name, value in changes.items() if value is not None}
    if "sampler" in given and given.intersection(_DRAWING):
        raise ArgumentError("A sampler takes the place of temperature, top_k and top_p.")
    if given.issuperset(_CONSTRAINTS):
        raise ArgumentError("Give a grammar or a json_schema, not both.")
    displaced = ["sampler"] if given.intersection(_DRAWING) else []
    displaced += _CONSTRAINTS if given.intersection(_CONSTRAINTS) else []
    return cast(Settings, {**base, **dict.fromkeys(displaced), **changes})


def _check(name: str, value: object) -> None:
    if name not in _RULES:
        near = get_close_matches(name, _RULES, 1)
        hint = f"Did you mean {near[0]}?" if near else f"They are: {', '.join(_RULES)}."
        raise ArgumentError(f"There is no setting {name}. {hint}")
    accepts, wanted = _RULES[name]
    optional = DEFAULTS.get(name) is None or name == "max_tokens"
    if not (optional if value is None else accepts(value)):
        raise ArgumentError(
            f"{name} must be {wanted}{', or None' if optional else ''}, not {value!r:.80}."
        )
