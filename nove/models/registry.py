"""The families, and making the one that a config describes."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, TypeVar

from nove.errors import ArgumentError
from nove.models import families
from nove.models.base import Model
from nove.models.config import ModelConfig, Options, Placement

M = TypeVar("M", bound=type[Model])

_BY_MODEL_TYPE: dict[str, type[Model]] = {}
_BY_TIMM_ARCHITECTURE: dict[str, type[Model]] = {}


def register(*model_types: str, timm: str | None = None) -> Callable[[M], M]:
    """Class decorator: the family for configs with one of these values of `model_type`.

    timm's configs have none. For those, `timm` is a regex for the whole `architecture`.
    """

    def add(family: M) -> M:
        _BY_MODEL_TYPE.update(dict.fromkeys(model_types, family))
        if timm is not None:
            _BY_TIMM_ARCHITECTURE[timm] = family
        return family

    return add


@cache
def _import_families() -> None:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)


def _family(options: Options) -> type[Model]:
    _import_families()
    kind = options.values.get("model_type")
    if kind in (None, "timm_wrapper") and "architecture" in options.values:
        for regex, family in _BY_TIMM_ARCHITECTURE.items():
            if re.fullmatch(regex, str(options.values["architecture"])):
                return family
        raise options.refusal("architecture", "nove does not have it")
    if kind == "resnet":
        raise options.refusal("model_type", "nove loads timm's ResNets, as timm/resnet50.a1_in1k")
    return _BY_MODEL_TYPE[options.choice("model_type", None, sorted(_BY_MODEL_TYPE))]


def create(
    config: Mapping[str, Any], label: str, placement: Placement, num_classes: int | None = None
) -> Model:
    """The model that `config` describes, with a copy of it. Errors call the config `label`."""
    if not isinstance(config, Mapping):
        raise ArgumentError(f"{label} must be a mapping of options, not {type(config).__name__}.")
    options = Options(config, label)
    family = _family(options)
    options.refuse("quantization_config")
    if num_classes is not None:
        config = family._with_classes(options, num_classes)
    return family._create(ModelConfig(deepcopy(dict(config)), label, placement))
