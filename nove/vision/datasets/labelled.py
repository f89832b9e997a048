"""What the readers of published image sets have in common."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nove.backend.dtypes import INT64, Array
from nove.vision.datasets.base import Transform, VisionDataset, transform_pair
from nove.vision.images import pillow


def first_file(candidates: Iterable[Path]) -> Path | None:
    """The first of these paths that is a file."""
    return next((path for path in candidates if path.is_file()), None)


class LabelledImages(VisionDataset):
    """Small images held in memory as uint8 `data`, with `targets`. A sample's is Pillow's."""

    classes: list[str]
    # torchvision keeps one set in tensors, and another in an array and a list.
    _hold_images: Any = staticmethod(np.asarray)
    _hold_labels: Any = staticmethod(np.ndarray.tolist)

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(Path(root).expanduser(), None, transform, target_transform)
        self.train = train
        images, labels = self._read(download)
        self.data = self._hold_images(images.copy())
        self.targets = self._hold_labels(labels.astype(INT64))

    def _read(self, download: bool) -> tuple[Array, Array]:
        """Return the images and the labels, and set `classes`."""
        raise NotImplementedError

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each class name."""
        return {name: label for label, name in enumerate(self.classes)}

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image, target = pillow().fromarray(np.asarray(self.data[index])), int(self.targets[index])
        return transform_pair(self.transform, self.target_transform, image, target)

    def __len__(self) -> int:
        return len(self.data)
