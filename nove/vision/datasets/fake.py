"""`FakeData`: noise in place of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from nove.backend.arguments import whole_number
from nove.errors import ArgumentError
from nove.vision.datasets.base import Transform, VisionDataset, transform_pair
from nove.vision.images import pillow


class FakeData(VisionDataset):
    """Pillow images of noise, with random labels. `index + random_offset` decides a sample."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        if len(image_size) != 3 or not 1 <= image_size[0] <= 4:
            raise ArgumentError(f"image_size is (1 to 4 channels, H, W), not {image_size}.")
        self.size = whole_number("size", size, 0)
        self.image_size = image_size
        self.num_classes = whole_number("num_classes", num_classes, 1)
        self.random_offset = random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        source = np.random.default_rng((range(self.size)[index] + self.random_offset) % 2**64)
        channels, *size = self.image_size
        pixels = source.integers(256, size=(*size, channels), dtype=np.uint8)
        image = pillow().fromarray(pixels[..., 0] if channels == 1 else pixels)
        target = int(source.integers(self.num_classes))
        return transform_pair(self.transform, self.target_transform, image, target)

    def __len__(self) -> int:
        return self.size
