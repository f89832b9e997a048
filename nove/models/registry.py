"""The families, and making the one that a config describes."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from nove.errors import ArgumentError, DTypeError
from nove.models import families
from nove.models.base import Model
from nove.models.config import ModelConfig, Options, Placement

M = TypeVar("M", bound=type[Model])

_BY_MODEL_TYPE: dict[str, type[Model]] = {}
_BY_TIMM_ARCHITECTURE: dict[str, type[Model]] = {}
_OTHER_WAYS = (
    "To add a family, subclass a model and decorate it with models.register: see "
    "docs/new-family.md. Or run the model's own PyTorch definition with `nove run`, and fill it "
    "from the checkpoint with its store.transfer"
)


def register(*model_types: str, timm: str | None = None, replace: bool = False) -> Callable[[M], M]:
    """Class decorator: the family for configs with one of these values of `model_type`.

    timm's configs have none. For those, `timm` is a regex for the whole `architecture`, and the
    last one registered that matches decides. Taking another family's name needs `replace`.
    """
    given = [*model_types, *([] if timm is None else [timm])]
    if not given or not all(isinstance(name, str) and name for name in given):
        raise ArgumentError(
            f'register takes the names of a family, as in @models.register("my_model"), '
            f"not {given!r:.200}."
        )
    try:
        re.compile(timm or "")
    except re.error as error:
        raise ArgumentError(f"timm must be a regex, and {timm!r} is not: {error}.") from None
    entries = [(_BY_MODEL_TYPE, name) for name in model_types]
    entries += [] if timm is None else [(_BY_TIMM_ARCHITECTURE, timm)]

    def add(family: M) -> M:
        if not (isinstance(family, type) and issubclass(family, Model)):
            raise DTypeError(f"register is for a subclass of models.Model, not {family!r:.200}.")
        if not family.__module__.startswith(f"{families.__name__}."):
            _import_families()
        for table, name in entries:
            # A notebook's cell that runs again defines a new class of the same name.
            if not replace and _path(table.get(name, family)) != _path(family):
                raise ArgumentError(
                    f"{name!r} is already the family {table[name].__name__}. Choose another name, "
                    "or pass replace=True."
                )
        for table, name in entries:
            table[name] = family
        return family

    return add


def _path(family: type) -> tuple[str, str]:
    return family.__module__, family.__qualname__


@cache
def _import_families() -> None:
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        importlib.import_module(module.name)


def options_of(config: Mapping[str, Any], label: str) -> Options:
    """A config's options. Errors call the config `label`."""
    if not isinstance(config, Mapping):
        raise ArgumentError(f"{label} must be a mapping of options, not {type(config).__name__}.")
    return Options(config, label)


def family_of(options: Options) -> type[Model]:
    """The family that a config is of."""
    _import_families()
    kind = options.values.get("model_type")
    if kind in (None, "timm_wrapper") and "architecture" in options.values:
        for regex, family in reversed(_BY_TIMM_ARCHITECTURE.items()):
            if re.fullmatch(regex, str(options.values["architecture"])):
                return family
        known = ", ".join(sorted(_BY_TIMM_ARCHITECTURE))
        raise options.refusal("architecture", f"of timm's models nove has {known}. {_OTHER_WAYS}")
    if isinstance(kind, str) and kind in _BY_MODEL_TYPE:
        return _BY_MODEL_TYPE[kind]
    near = get_close_matches(str(kind)[:100].lower(), _BY_MODEL_TYPE, 3, 0.7)
    hint = f" The nearest in name: {', '.join(near)}." if kind and near else ""
    known = ", ".join(sorted(_BY_MODEL_TYPE))
    raise options.refusal("model_type", f"nove's families are {known}.{hint} {_OTHER_WAYS}")


def create(config: Mapping[str, Any], label: str, placement: Placement) -> Model:
    """The model that `config` describes, with a copy of it. Errors call the config `label`."""
    options = options_of(config, label)
    family = family_of(options)
    options.refuse("quantization_config")
    return family._create(ModelConfig(deepcopy(dict(config)), label, placement))
