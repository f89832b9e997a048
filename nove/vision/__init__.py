"""torchvision's data sets, transforms and models. Each part loads on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["datasets", "io", "models", "ops", "transforms", "tv_tensors", "utils"]

if TYPE_CHECKING:
    from nove.vision import datasets, io, models, ops, transforms, tv_tensors, utils
else:

    def __getattr__(name):
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
