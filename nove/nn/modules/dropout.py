"""Dropout layers. In eval mode they do nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from nove.autograd.tensor import Tensor
from nove.nn import functional as F
from nove.nn.module import Module
from nove.nn.modules.options import in_place_switch, number
from nove.ops.dropout import check_probability


class _Dropout(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.p, self.inplace = number("p", p), in_place_switch(inplace)
        check_probability(type(self).__name__, self.p)

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p` and divides the rest by `1 - p`."""

    _function = F.dropout


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `(N, C, L)`."""

    _function = F.dropout1d


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `(N, C, H, W)`."""

    _function = F.dropout2d


class Dropout3d(_Dropout):
    """`Dropout` of whole channels of `(N, C, D, H, W)`."""

    _function = F.dropout3d


class AlphaDropout(_Dropout):
    """Dropout for `SELU`, which keeps a mean of 0 and a variance of 1."""

    _function = F.alpha_dropout


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of `(N, C, ...)`."""

    _function = F.feature_alpha_dropout
