"""`VisionDataset`: a folder, and what to do to each sample."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from nove.data.datasets import Dataset
from nove.errors import ArgumentError

Transform: TypeAlias = Callable[[Any], Any]


def transform_pair(
    transform: Transform | None, target_transform: Transform | None, image: Any, target: Any
) -> tuple[Any, Any]:
    """A sample after those of the two transforms that are given."""
    return (
        image if transform is None else transform(image),
        target if target_transform is None else target_transform(target),
    )


class VisionDataset(Dataset[tuple[Any, Any]]):
    """The base of image sets. `transforms` takes and gives an image and its target together."""

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ArgumentError("Give transforms, or transform and target_transform, not both.")
            transforms = partial(transform_pair, transform, target_transform)
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms = transforms
        self.transform = transform
        self.target_transform = target_transform

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples, root={str(self.root)!r})"
