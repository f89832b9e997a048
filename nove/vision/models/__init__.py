"""Image classifiers with torchvision's children, names and initial weights."""

from nove.vision.models import mobilenetv2, resnet, vgg
from nove.vision.models.mobilenetv2 import *
from nove.vision.models.resnet import *
from nove.vision.models.vgg import *
from nove.vision.models.weights import (
    WeightsEnum,
    get_model,
    get_model_builder,
    get_model_weights,
    get_weight,
    list_models,
)

__all__ = [
    "WeightsEnum", "get_model", "get_model_builder", "get_model_weights", "get_weight",
    "list_models",
]  # fmt: skip
__all__ += mobilenetv2.__all__
__all__ += resnet.__all__
__all__ += vgg.__all__
