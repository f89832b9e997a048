"""MixUp and CutMix: each image of a batch mixed with the one before it, and the labels alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from nove.autograd.tensor import Tensor
from nove.backend.arguments import real_number, whole_number
from nove.backend.trees import leaves, map_leaves
from nove.errors import ArgumentError, DTypeError, ShapeError
from nove.ops.classification import one_hot
from nove.vision.images import is_pillow
from nove.vision.transforms.arguments import shared_size
from nove.vision.transforms.base import source
from nove.vision.transforms.v2.transform import Transform, which_images
from nove.vision.tv_tensors import Mask, wrap


def _default_labels(batch: Any) -> Any:
    """The second of a pair. In a mapping, "labels" or else the first key with "label" in it."""
    found = batch[1] if isinstance(batch, tuple | list) and len(batch) > 1 else batch
    if not isinstance(found, Mapping):
        return None if found is batch else found
    keys = [key for key in found if "label" in str(key).lower()]
    return found[min(keys, key=lambda key: str(key).lower() != "labels")] if keys else None


def _blended(batch: Tensor, share: float) -> Tensor:
    return batch.roll(1, 0) * (1 - share) + batch * share


class _Mixer(Transform):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: Callable[[Any], Tensor] | str = "default",
    ) -> None:
        super().__init__()
        if real_number("alpha", alpha) <= 0:
            raise ArgumentError(f"alpha must be above 0, not {alpha}.")
        if labels_getter != "default" and not callable(labels_getter):
            raise ArgumentError(f'labels_getter is "default" or a function, not {labels_getter!r}.')
        self.alpha = float(alpha)
        self.num_classes = (
            None if num_classes is None else whole_number("num_classes", num_classes, 1)
        )
        self.labels_getter = labels_getter

    def _probabilities(self, labels: Any) -> Tensor:
        name = type(self).__name__
        if not isinstance(labels, Tensor):
            raise DTypeError(f"{name} needs (images, labels) as tensors, or a labels_getter.")
        if labels.ndim == 1:
            if self.num_classes is None:
                raise ArgumentError(f"{name} needs num_classes for labels that are indices.")
            labels = one_hot(labels, self.num_classes)
        if labels.ndim != 2 or self.num_classes not in (None, labels.shape[1]):
            raise ShapeError(f"{name} needs labels of (N,) or (N, classes): {tuple(labels.shape)}.")
        return labels if labels.is_floating_point() else labels.float()

    def forward(self, *inputs: Any) -> Any:
        batch = inputs if len(inputs) > 1 else inputs[0]
        if any(isinstance(part, Mask) or is_pillow(part) for part in leaves(batch)):
            raise DTypeError(f"{type(self).__name__} takes neither Pillow images nor masks.")
        labels = (self.labels_getter if callable(self.labels_getter) else _default_labels)(batch)
        probabilities = self._probabilities(labels)
        parts = [part for part in leaves(batch) if isinstance(part, Tensor) and part is not labels]
        images = [part for part, chosen in zip(parts, which_images(parts), strict=True) if chosen]
        if not images or any(each.ndim != 4 or len(each) != len(labels) for each in images):
            raise ShapeError(
                f"{type(self).__name__} needs a batch of shape ({len(labels)}, C, H, W), not "
                f"{[tuple(each.shape) for each in images]}. Apply it after the loader."
            )
        params = self.make_params(images)
        mixed = {id(each): wrap(self.transform(each, params), like=each) for each in images}
        mixed[id(labels)] = _blended(probabilities, params["share"])
        return map_leaves(lambda part: mixed.get(id(part), part), batch)


class MixUp(_Mixer):
    """Blend a batch's images, by a share from Beta(alpha, alpha). Labels become probabilities.

    `images, labels = MixUp(num_classes=10)(images, labels)`
    """

    def make_params(self, flat_inputs: list[Any]) -> Any:
        return {"share": source().beta(self.alpha, self.alpha)}

    def transform(self, inpt: Any, params: Any) -> Any:
        if not inpt.is_floating_point():
            raise DTypeError(f"MixUp needs floats, not {inpt.dtype}. Put ToDtype first.")
        return _blended(inpt, params["share"])


class CutMix(_Mixer):
    """Like `MixUp`, but a rectangle is pasted, and the labels are mixed by its area."""

    def make_params(self, flat_inputs: list[Any]) -> Any:
        height, width = shared_size(flat_inputs)
        side = math.sqrt(1 - source().beta(self.alpha, self.alpha))

        def span(size: int) -> slice:
            middle, reach = int(source().integers(size)), int(side / 2 * size)
            return slice(max(middle - reach, 0), min(middle + reach, size))

        columns, rows = span(width), span(height)
        area = (rows.stop - rows.start) * (columns.stop - columns.start)
        return {"box": (..., rows, columns), "share": 1 - area / (height * width)}

    def transform(self, inpt: Any, params: Any) -> Any:
        result = inpt.clone()
        result[params["box"]] = inpt[params["box"]].roll(1, 0)
        return result
