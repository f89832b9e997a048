"""Padding layers. `padding` is one amount for all sides, or amounts as `F.pad` takes them."""

from __future__ import annotations

from typing import ClassVar

from nove.autograd.tensor import Tensor
from nove.nn import functional as F
from nove.nn.module import Module
from nove.ops.arguments import integers
from nove.ops.windows import Sizes


class _Pad(Module):
    _dims: ClassVar[int]
    _mode: ClassVar[str]

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        amounts = integers([padding])
        self.padding = amounts * (2 * self._dims) if len(amounts) == 1 else amounts

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _dims, _mode = 1, "constant"


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _dims, _mode = 2, "constant"


class ReflectionPad1d(_Pad):
    """Pads the last dimension with the input's mirror image."""

    _dims, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with the input's mirror image."""

    _dims, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension with copies of the edge."""

    _dims, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions with copies of the edge."""

    _dims, _mode = 2, "replicate"
