"""From an image to tokens: a class token and the patches, each with a learned position."""

from __future__ import annotations

from typing import NamedTuple

from nove import nn
from nove.autograd.primitive import is_exporting
from nove.autograd.tensor import Tensor
from nove.errors import ShapeError
from nove.models.config import ModelConfig
from nove.nn import functional as F
from nove.ops.join import cat


class Patches(NamedTuple):
    """The height and width of the images that the positions were learned for, and of a patch."""

    image: tuple[int, int]
    patch: tuple[int, int]

    @property
    def grid(self) -> tuple[int, int]:
        """The number of patches down and across."""
        return self.image[0] // self.patch[0], self.image[1] // self.patch[1]

    def projection(self, config: ModelConfig, channels: int, width: int) -> nn.Conv2d:
        """The layer that embeds each patch."""
        return config.convolution(channels, width, self.patch, stride=self.patch)

    def positions(self, config: ModelConfig, width: int) -> nn.Parameter:
        """A vector for the class token, and one for each patch."""
        return config.normal(1, 1 + self.grid[0] * self.grid[1], width)

    def check(self, images: Tensor, any_size: bool) -> None:
        """Refuse images that have no positions."""
        height, width = images.shape[2:]
        if not any_size and (height, width) != self.image:
            raise ShapeError(
                f"The images are {height}x{width}, and the model's are {self.image[0]}x"
                f"{self.image[1]}. Resize them, or pass interpolate_pos_encoding=True."
            )

    def tokens(
        self, maps: Tensor, first: Tensor, table: Tensor, any_size: bool, antialias: bool = False
    ) -> Tensor:
        """`(batch, 1 + patches, width)` from `(batch, width, down, across)` embedded patches.

        `first` is the class token. With `any_size`, the `table` of positions is resized to fit.
        """
        grid = tuple(maps.shape[2:])
        if any_size and (grid != self.grid or is_exporting()):
            own = table[:, 1:].unflatten(1, self.grid).permute(0, 3, 1, 2)
            own = own.double() if own.element_size() > 4 else own.float()
            resized = F.interpolate(own, grid, mode="bicubic", antialias=antialias)
            table = cat([table[:, :1], resized.to(table.dtype).flatten(2).transpose(1, 2)], 1)
        first = first.expand(maps.shape[0], -1, -1)
        return cat([first, maps.flatten(2).transpose(1, 2)], 1) + table
