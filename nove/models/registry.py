"""The families, and making the one that a config describes."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from nove.errors import ArgumentError
from nove.models.base import Model
from nove.models.config import ModelConfig, Options, Placement
from nove.models.families.bert import Bert
from nove.models.families.gpt2 import GPT2
from nove.models.families.llama import Llama
from nove.models.families.phi import Phi
from nove.models.families.resnet import ResNet
from nove.models.families.rwkv.detection import MODEL_TYPE
from nove.models.families.rwkv.model import RWKV

FAMILIES: dict[str, type[Model]] = {
    "bert": Bert,
    "gpt2": GPT2,
    "llama": Llama,
    "phi": Phi,
    MODEL_TYPE: RWKV,
}
"""By `model_type`. timm's configs have none, and name an `architecture`."""


def _family(options: Options) -> type[Model]:
    kind = options.values.get("model_type")
    if kind in (None, "timm_wrapper") and "architecture" in options.values:
        return ResNet
    if kind == "resnet":
        raise options.refusal("model_type", "nove loads timm's ResNets, as timm/resnet50.a1_in1k")
    return FAMILIES[options.choice("model_type", None, FAMILIES)]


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
