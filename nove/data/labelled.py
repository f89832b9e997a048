"""What the readers of published image sets have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from nove.backend.dtypes import INT64, Array
from nove.backend.extras import require
from nove.data.datasets import Dataset
from nove.ops.protocols import from_numpy

Transform: TypeAlias = Callable[[Any], Any]


def first_file(candidates: Iterable[Path]) -> Path | None:
    """The first of these paths that is a file."""
    return next((path for path in candidates if path.is_file()), None)


class LabelledImages(Dataset[tuple[Any, Any]]):
    """Small images held in memory as uint8 `data`, with int64 `targets`."""

    classes: list[str]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        download: bool = False,
    ) -> None:
        self.root = Path(root).expanduser()
        self.train = train
        self.transform = transform
        self.target_transform = target_transform
        images, labels = self._read(download)
        self.data = from_numpy(images.copy())
        self.targets = from_numpy(labels.astype(INT64))

    def _read(self, download: bool) -> tuple[Array, Array]:
        """Return the images and the labels, and set `classes`."""
        raise NotImplementedError

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each class name."""
        return {name: label for label, name in enumerate(self.classes)}

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image, target = self.data[index], int(self.targets[index])
        if self.transform is None:
            image = image.clone()
        else:
            image = self.transform(require("PIL.Image", "vision").fromarray(image.numpy()))
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        return len(self.data)
