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


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _dims, _mode = 3, "constant"


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with the input's mirror image."""

    _dims, _mode = 3, "reflect"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions with copies of the edge."""

    _dims, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension with what is at the other end."""

    _dims, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions with what is at the other end."""

    _dims, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three dimensions with what is at the other end."""

    _dims, _mode = 3, "circular"


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _dims = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _dims = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _dims = 3
